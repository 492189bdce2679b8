"""Reading and checking params.yaml."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ruamel.yaml import YAML, YAMLError

from sentifuse.errors import SYNONYMS, SentifuseError, require
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.heads.settings import CustomHeadSettings, HeadSettings
from sentifuse.fusion.settings import STREAMS, WHOLE_DIALOGUE, FeatureView, Perturbation, RunSettings
from sentifuse.manifests.columns import USUAL_NAMES
from sentifuse.manifests.folds import BY_SPEAKER, FEWEST_FOLDS
from sentifuse.manifests.grouping import Tie
from sentifuse.manifests.labels import CHANNELS
from sentifuse.pipeline.extractors import EXTRACTORS
from sentifuse.pipeline.extractors.custom import CustomSettings
from sentifuse.pipeline.extractors.text import Adaptation, TextSettings
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.plugins import is_plugin, plugin_file
from sentifuse.report.titles import CONSTANT, twin_title
from sentifuse.targets import KINDS
from sentifuse.targets.base import DEFAULT_NAME, Target
from sentifuse.targets.score import Score
from sentifuse.workspace.config.schema import as_list, build, lookup, mapping

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")  # it goes into paths and into the stages' commands
RUN_KEYS = ["head", *(f.name for f in fields(RunSettings))]


@dataclass(frozen=True, kw_only=True)
class DatasetSettings:
    labels: str
    media: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # role -> column, for those with an unusual name
    targets: dict[str, Any] = field(default_factory=dict)  # as written. With none, the role `label` is a score
    folds: int | str | None = None  # a count, `speaker`, or a column: every run is then cross-validated
    range: tuple[float, float] | None = None  # of the first target. A label outside it is an error
    split_seed: int | None = None  # draws the splits that the table does not give
    group_by: tuple[Tie, ...] | None = None  # rows that share any of these stay on one side
    channel: int | str = "mixed"
    side: Literal["largest", "left", "right"] = "largest"
    protocol: Literal["mosi", "sims", "plain"] = "mosi"
    title: str = "Results"  # of the report
    latex_names: dict[str, str] = field(default_factory=dict)  # a row's name -> raw LaTeX, for every .tex table

    def __post_init__(self) -> None:
        require(str(self.channel) in CHANNELS, "channel must be mixed, left, right or a number from 1")
        require(self.range is None or self.range[0] < self.range[1], "range must be the lowest label, then the highest")
        require(not isinstance(self.folds, int) or self.folds >= FEWEST_FOLDS, f"folds must be {FEWEST_FOLDS} or more")

    @property
    def roles(self) -> dict[str, str]:
        """`columns`, with the column of the folds if `folds` names one."""
        names_column = isinstance(self.folds, str) and self.folds != BY_SPEAKER
        return self.columns | ({"fold": str(self.folds)} if names_column else {})

    @cached_property
    def all_targets(self) -> list[Target]:
        """`range` and `protocol` go to the first, if its kind has such settings and it does not set its own."""
        targets: list[Target] = []
        for name, raw in (_named({"targets": self.targets}, "targets") or {DEFAULT_NAME: {}}).items():
            given = mapping(raw or {}, place := f"dataset.targets.{name}")
            kind = lookup(KINDS, given.pop("kind", Score.kind), f"{place}.kind")
            shared = {"range": self.range and list(self.range)} | (
                {} if "neutral" in given else {"protocol": self.protocol}
            )
            inherited = {} if targets else {f.name: shared[f.name] for f in fields(kind) if f.name in shared}
            targets.append(replace(build(kind, inherited | given, place), name=name))
        return targets


class Variant(NamedTuple):
    settings: RunSettings
    test: Perturbation


@dataclass(frozen=True, kw_only=True)
class Ablation:
    base: str
    variants: dict[str, Variant]  # by title. One of them is the base run, with only `common` changed
    base_title: str
    about: str = ""
    common: dict[str, Any] = field(default_factory=dict)  # changes to the base run for every row, its own too
    tsne: bool = False  # draw each variant's fused vectors
    costs: bool = False  # show each variant's parameters, operations and time

    @property
    def curves(self) -> dict[str, dict[float, str]]:
        """For each set of streams that variants only erase, at one rate: their titles by rate, from the base's at 0."""
        curves: dict[str, dict[float, str]] = {}
        for title, (settings, test) in self.variants.items():
            only_erases = (settings, Perturbation(erase=test.erase)) == (self.variants[self.base_title].settings, test)
            if only_erases and len(rates := set(test.erase.values())) == 1:
                curves.setdefault(" + ".join(test.erase), {0: self.base_title})[rates.pop()] = title
        return curves


@dataclass(frozen=True)
class Params:
    dataset: DatasetSettings
    features: dict[str, FeatureSettings]
    runs: dict[str, RunSettings]
    ablations: dict[str, Ablation]

    @property
    def runs_and_variants(self) -> dict[str, RunSettings]:
        """Everything that is trained, by its place in params.yaml."""
        return {f"runs.{name}": run for name, run in self.runs.items()} | {
            f"ablations.{name}.variants.{title}": variant.settings
            for name, ablation in self.ablations.items()
            for title, variant in ablation.variants.items()
        }

    @property
    def heads(self) -> list[HeadSettings]:
        return [run.model for run in self.runs_and_variants.values()]


def read_params(path: Path) -> Params:
    try:
        return parse_params(YAML(typ="safe", pure=True).load(path))
    except YAMLError as error:
        raise SentifuseError(f"{path.name} is not valid YAML. Correct it where this says:\n{error}") from None
    except SentifuseError as error:
        raise SentifuseError(f"{path.name}: {error}") from None


def parse_params(raw: Any) -> Params:
    top = mapping(raw, "the top level", ["dataset", "features", "runs", "ablations"])
    dataset = build(DatasetSettings, top.get("dataset"), "dataset")
    mapping(dataset.columns, "dataset.columns", USUAL_NAMES)
    written = _named(top, "features")
    features = {name: _feature(_with_original(written, name), f"features.{name}") for name in written}
    for name, feature in features.items():
        if feature.reads in ("audio", "video") and not dataset.media:
            raise SentifuseError(f"features.{name} reads clips. Set dataset.media to their folder.")
    runs = {name: _run(raw, f"runs.{name}", features) for name, raw in _named(top, "runs").items()}
    if not runs:
        raise SentifuseError("runs is empty. Add at least one.")
    ablations = {
        name: _ablation(raw, f"ablations.{name}", top["runs"], features)
        for name, raw in _named({"ablations": {}} | top, "ablations").items()
    }
    variants = (title for ablation in ablations.values() for title in ablation.variants)
    mapping(dataset.latex_names, "dataset.latex_names", [*runs, *map(twin_title, runs), CONSTANT, *variants])
    params = Params(dataset, features, runs, ablations)
    for place, run in params.runs_and_variants.items():
        _check_against_dataset(run, place, params)
    return params


def _check_against_dataset(run: RunSettings, place: str, params: Params) -> None:
    targets = {target.name: target for target in params.dataset.all_targets}
    for name in run.targets:
        lookup(targets, name, f"A target of {place}")
    for name in (name for name in run.features if params.features[name].is_adapted):
        if run.folds:
            raise SentifuseError(
                f"{place} has folds of its own, but {name} is adapted on every training label, the held-out ones too. "
                "Set `folds: 0` there. With dataset.folds in its place, an adapter is tuned for each fold."
            )
        if params.dataset.folds and getattr(params.features[name], "adapter", ""):
            raise SentifuseError(
                f"features.{name} pins one adapter, but each of dataset.folds needs its own. Remove `adapter`."
            )


def _with_original(features: Mapping[str, Any], name: str) -> Any:
    """An erased copy has the settings of the feature that it names."""
    if "copy_of" not in (given := mapping(features[name], place := f"features.{name}")):
        return given
    originals = {n: raw for n, raw in features.items() if mapping(raw, f"features.{n}").get("extractor") == "text"}
    return lookup(originals, given["copy_of"], f"{place}.copy_of") | mapping(given, place, ["copy_of", "erase"])


def erased_name(feature: str, rate: float) -> str:
    return f"{feature}_erased_{100 * rate:g}".replace(".", "_")


def erased_copies(features: Mapping[str, FeatureSettings], run: RunSettings, test: Perturbation) -> dict[str, str]:
    """For each text encoder whose tokens the test erases: the feature that is encoded from those, or ''."""
    texts = {name: own for name, own in features.items() if isinstance(own, TextSettings)}
    return {
        name: next((copy for copy, own in texts.items() if (own.copy_of, own.erase) == (name, rate)), "")
        for stream, rate in test.erase.items()
        for name in run.features_of(stream)
        if name in texts
    }


def _feature(raw: Any, place: str) -> FeatureSettings:
    given = mapping(raw, place)
    if "extractor" not in given:  # perhaps misspelt
        mapping(given, place, {"extractor", *(f.name for kind in EXTRACTORS.values() for f in fields(kind))})
    if is_plugin(extractor := given.pop("extractor", None)):
        return build(CustomSettings, given | {"code": _existing(extractor, f"{place}.extractor")}, place)
    if "adapt" in given:
        adapt = {} if given["adapt"] is True else given["adapt"]
        given["adapt"] = None if adapt is False else build(Adaptation, adapt, f"{place}.adapt")
    return build(lookup(EXTRACTORS, extractor, f"{place}.extractor"), given, place)


def _head(head: Any, raw: Any, place: str) -> HeadSettings:
    model = mapping(raw or {}, f"{place}.model")
    if not is_plugin(head):
        kind = lookup(HEADS, head, f"{place}.head")
        for key in model.keys() - {f.name for f in fields(kind)}:
            if ours := next((name for name in RUN_KEYS if key in (name, *SYNONYMS.get(name, ()))), None):
                raise SentifuseError(f"{place}.model has '{key}', which belongs to the run. Write {place}.{ours}.")
        return build(kind, model, f"{place}.model")
    given = {"code": _existing(head, f"{place}.head"), "axis": model.pop("axis", "turns"), "options": model}
    return build(CustomHeadSettings, given, f"{place}.model")


def _existing(plugin: str, place: str) -> str:
    if not plugin_file(plugin).is_file():
        raise SentifuseError(
            f"{place} names {plugin_file(plugin)}, which is no file. Give its path from the workspace."
        )
    return plugin


def _window(run: Mapping[str, Any], place: str) -> dict[str, Any]:
    window = run.get("window") or {}
    if isinstance(window, int) or window == "all":
        window = dict.fromkeys(STREAMS, window)
    return {
        s: WHOLE_DIALOGUE if turns == "all" else turns
        for s, turns in mapping(window, f"{place}.window", STREAMS).items()
    }


def _run(raw: Any, place: str, features: Mapping[str, FeatureSettings]) -> RunSettings:
    given = mapping(raw, place, RUN_KEYS)
    given["model"] = _head(given.pop("head", None), given.get("model"), place)
    streams = mapping(given.get("streams"), f"{place}.streams", STREAMS)
    given["streams"] = {stream: as_list(streams[stream]) for stream in STREAMS if stream in streams}
    # Only what has an effect is kept, so that two ways to write the same run are trained once.
    given["window"] = {stream: turns for stream, turns in _window(given, place).items() if turns and stream in streams}
    if not given["window"]:
        given.pop("context", None)
    if not given["window"] and not given.get("future"):
        given.pop("speakers", None)
    run = build(RunSettings, given, place)

    for stream, sources in run.streams.items():
        for source in sources:
            name, view = FeatureView.parse(source)
            feature = lookup(features, name, f"A feature of {place}.streams.{stream}")
            if view:
                lookup(dict.fromkeys(feature.views), view, f"The pooling of {name} in {place}.streams.{stream}")
            if (turns := run.joined_turns(stream)) and turns != feature.context:
                raise SentifuseError(
                    f"{place} needs {turns} turns of {name} encoded together. "
                    f"Set `context: {turns}` in features.{name}, or `context: pooled` in the run."
                )
    return run


def _ablation(raw: Any, place: str, runs: Mapping[str, Any], features: Mapping[str, FeatureSettings]) -> Ablation:
    given = mapping(raw, place, [f.name for f in fields(Ablation) if f.name != "base_title"])
    base = lookup(runs, given.get("base"), f"{place}.base")
    base = changed_run(mapping(given.get("common", {}), f"{place}.common", RUN_KEYS), f"{place}.common", base)
    variants = {
        str(title): vary(changes or {}, f"{place}.variants.{title}", base, features)
        for title, changes in mapping(given.get("variants"), f"{place}.variants").items()
    }
    unchanged = vary({}, place, base, features)
    if (base_title := next((title for title, variant in variants.items() if variant == unchanged), None)) is None:
        base_title = given["base"] if given["base"] not in variants else f"{given['base']}, unchanged"
        variants = {base_title: unchanged} | variants
    return build(Ablation, given | {"variants": variants, "base_title": base_title}, place)


def changed_run(changes: dict[str, Any], place: str, base: dict[str, Any]) -> dict[str, Any]:
    """Apply changes to a run. `model` and `window` are merged key by key, but another head starts from its defaults."""
    run = base | changes
    own_model = mapping(changes.get("model") or {}, f"{place}.model")
    run["model"] = (base.get("model") or {}) | own_model if run["head"] == base["head"] else own_model
    if isinstance(changes.get("window"), dict):
        run["window"] = _window(base, place) | changes["window"]
    elif "window" not in changes and _head(run["head"], run["model"], place).axis != "turns":
        run |= {"window": 0, "future": changes.get("future", 0)}
    if not isinstance(run["streams"], dict):  # some of the base run's streams, by name
        run["streams"] = {s: lookup(base["streams"], s, f"A stream of {place}") for s in as_list(run["streams"])}
    return run


def vary(raw: Any, place: str, base: dict[str, Any], features: Mapping[str, FeatureSettings]) -> Variant:
    changes = mapping(raw, place, [*RUN_KEYS, "test"])
    test = build(Perturbation, changes.pop("test", {}), f"{place}.test")
    settings = _run(changed_run(changes, place, base), place, features)
    for stream in (*test.drop, *test.noise, *test.erase):
        lookup({str(name): name for name in settings.streams}, stream, f"A stream of {place}.test")
    for name in (name for name, copy in erased_copies(features, settings, test).items() if not copy):
        rate = next(rate for stream, rate in test.erase.items() if name in settings.features_of(stream))
        raise SentifuseError(
            f"{place} erases tokens, which {name} has to encode again. "
            f"Add `{erased_name(name, rate)}: {{copy_of: {name}, erase: {rate}}}` to features."
        )
    return Variant(settings, test)


def _named(top: Mapping[str, Any], section: str) -> dict[str, Any]:
    entries = mapping(top.get(section), section)
    for name in entries:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise SentifuseError(
                f"'{name}' can't be a name under {section}. Start with a letter, then add digits, - or _."
            )
    return entries
