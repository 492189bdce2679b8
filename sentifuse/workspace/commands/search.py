"""`sentifuse search`: searching a run's settings with Optuna, on validation data."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ruamel.yaml import YAML, YAMLError

from sentifuse.errors import SentifuseError
from sentifuse.files import read_json, write_file, write_json
from sentifuse.fusion.evaluation.validation import validate
from sentifuse.fusion.heads.settings import NetworkSettings
from sentifuse.fusion.settings import Perturbation, RunSettings
from sentifuse.fusion.training.losses import Diverged
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.report.scores import format_number, metric_title
from sentifuse.targets.base import Target
from sentifuse.workspace.config.editing import edited, one_line
from sentifuse.workspace.config.params import changed_run, vary
from sentifuse.workspace.config.schema import lookup
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.refresh import current_planner
from sentifuse.workspace.runs.plans import Planner

USUAL = ("lr=0.0002:0.003", "input_decay=1:100")
USUAL_FOR_NETWORKS = ("model.dropout=0.0:0.5", "model.input_dropout=0.0:0.6")
RANDOM_FIRST = 5  # trials, before those that follow from the results so far
# These say what is searched, and how a trial is scored.
FIXED = ("head", "seeds", "folds", "group", "tuned", "test", "targets")


def search_run(
    workspace: Workspace, name: str, ranges: Sequence[str], trials: int, scoring: dict[str, int], apply: bool
) -> Iterator[str]:
    """Run the search, and yield the lines to print. `scoring` replaces the run's seeds and folds.

    The first trial is the run as it is. Each score is remembered, so a longer search goes on from a shorter one.
    """
    params = (planner := current_planner(workspace)).params
    run, written = (
        lookup(params.runs, name, "The run"),
        YAML(typ="safe", pure=True).load(workspace.params)["runs"][name],
    )
    if run.model.closed_form and not ranges:
        raise SentifuseError(
            f"{name} is a linear head, which chooses its own penalty. Name what to search with --vary."
        )
    target = planner.manifest.target(run.targets[0]) if run.targets else planner.manifest.targets[0]
    usual = [*USUAL, *([f"loss={','.join(target.losses)}"] if target.losses else [])]
    usual += USUAL_FOR_NETWORKS if isinstance(run.model, NetworkSettings) else ()
    metric = target.main_metric

    def shown(badness: float) -> str:
        return f"{metric_title(metric)} {format_number(metric, target.badness(badness))}"

    space = dict(map(_parse_range, ranges or usual))

    def settings_of(values: dict[str, Any]) -> RunSettings:
        return vary(_nested(values) | scoring | {"tuned": False}, f"runs.{name}", written, params.features).settings

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=RANDOM_FIRST))
    results: list[tuple[float, dict[str, Any]]] = [
        (_score(planner, settings_of({}), target, f"trial 1 of {trials}"), {})
    ]
    yield f"{shown(results[0][0])}  as it is"
    for number in range(2, trials + 1):
        trial = study.ask(space)
        drawn = trial.params.items()
        values = {key: float(f"{x:.2g}") if isinstance(space[key], FloatDistribution) else x for key, x in drawn}
        results.append((badness := _score(planner, settings_of(values), target, f"trial {number} of {trials}"), values))
        study.tell(trial, badness)
        yield f"{shown(badness)}  {_shown(values)}"

    results.sort(key=lambda result: result[0])
    rows = ([target.badness(badness), *(values.get(key, "") for key in space)] for badness, values in results)
    write_file(workspace.root / "searches" / f"{name}.csv", format_csv([metric, *space], rows))
    yield f"The best: {_shown(best := results[0][1]) or 'the run as it is'}. All are in searches/{name}.csv"
    if apply and len(results) > 1:
        with edited(workspace.params) as document:
            changed = changed_run(_nested(best), f"runs.{name}", written)
            document["runs"][name].update({key: one_line(changed[key]) for key in _nested(best)})
            document["runs"][name]["tuned"] = True
        yield "Written to params.yaml, with `tuned: true`: only test scores are held out now. Next: dvc repro"


def _score(planner: Planner, settings: RunSettings, target: Target, title: str) -> float:
    """How bad these settings' validation score is. It is remembered from an earlier search if possible."""
    memo = planner.workspace.local / "searches" / f"{planner.key(settings, Perturbation())}.json"
    if not memo.exists():
        try:
            scores = validate(planner.manifest, partial(planner.stores, settings), settings, target, title)
        except Diverged:
            return math.inf
        write_json(memo, scores[target.main_metric].mean)
    return math.inf if (score := read_json(memo)) is None else target.badness(score)


def _parse_range(option: str) -> tuple[str, BaseDistribution]:
    """Parse `key=a,b,c` or `key=low:high`. A range that spans over a factor of five gets a log scale."""
    key, _, text = option.partition("=")
    try:
        values = YAML(typ="safe", pure=True).load(f"[{text if ',' in text else text.replace(':', ', ')}]")
    except YAMLError:
        values = []
    if key in FIXED or len(values) < 2 or any(isinstance(value, dict | list) for value in values):
        raise SentifuseError(
            f"--vary {option}: name a setting and its values, as lr=0.0001:0.01 or model.layers=1,2,3."
        )
    if "," in text:
        return key, CategoricalDistribution(values)
    if len(values) > 2 or not all(isinstance(value, int | float) for value in values) or values[0] >= values[1]:
        raise SentifuseError(f"--vary {option}: a range is two numbers, the lower one first.")
    kind = IntDistribution if all(isinstance(value, int) for value in values) else FloatDistribution
    return key, kind(*values, log=0 < 5 * values[0] < values[1])


def _nested(values: dict[str, Any]) -> dict[str, Any]:
    """Turn {'model.layers': 1} into {'model': {'layers': 1}}."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        *parents, last = key.split(".")
        reduce(lambda inner, parent: inner.setdefault(parent, {}), parents, nested)[last] = value
    return nested


def _shown(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())
