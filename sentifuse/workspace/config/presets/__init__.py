"""The presets, and fitting one to the data at hand.

A preset is the `features` and `runs` of a params.yaml, with a comment (`about`) and a `stream` for each feature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

from sentifuse.errors import SentifuseError
from sentifuse.fusion.settings import FeatureView
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.extractors import EXTRACTORS

SMALL_BELOW, MEDIUM_FROM, LARGE_FROM = 500, 1000, 8000  # training rows
NOTHING_TO_TUNE_ON = {"unlabelled", "few_transcripts"}  # sections

Entries = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class FittedPreset:
    features: Entries
    runs: Entries
    left_out: dict[str, str]  # feature or run -> why


def fit_preset(
    name: str, sections: Sequence[str], language: str, lacking: Mapping[str, str], tables: Entries, manifest: Manifest
) -> FittedPreset:
    """Fit a preset to the data. Those of `sections` that the preset has change its runs.

    `lacking` maps a kind of content, or an extractor, to the reason why it is unavailable. `tables` are ready-made
    features, which join their streams.
    """
    preset, rows = _load(name), len(manifest.expected_training)
    by_size = preset.get("small" if rows < SMALL_BELOW else "large" if rows >= LARGE_FROM else "", {})
    sections = ["medium", *sections] if MEDIUM_FROM <= rows < LARGE_FROM else sections
    has_context = any(manifest.context(position, 1) for position in range(len(manifest)))
    replacements = {} if language == "en" else preset["chinese" if language == "zh" else "multilingual"]
    features, names, left_out = {}, {}, {}
    planned = {
        name: run for name, run in reduce(_merge, (preset.get(s, {}) for s in sections), preset["runs"]).items() if run
    }
    fitting = {"prompt": preset.get("prompts", {}).get(manifest.targets[0].kind), "adapt": by_size.get("adapt")}
    entries = (entry for run in planned.values() for own in run["streams"].values() for entry in own)
    read = {FeatureView.parse(entry).feature for entry in entries}
    for original, feature in ((name, feature) for name, feature in preset["features"].items() if name in read):
        changes = replacements.get(original, {})
        extractor = feature["extractor"]
        if reason := lacking.get(EXTRACTORS[extractor].reads) or lacking.get(extractor):
            left_out[original] = reason
        elif changes is None:
            left_out[original] = "it reads only English"
        else:
            names[original] = changes.pop("name", original)
            fitted = {key: value for key, value in fitting.items() if value and key in feature}
            features[names[original]] = feature | fitted | changes
            if NOTHING_TO_TUNE_ON.intersection(sections):
                features[names[original]].pop("adapt", None)
    if taken := [table for table in tables if table in features]:
        raise SentifuseError(f"The {name} preset has a feature called '{taken[0]}'. Give the table another name.")
    features |= tables

    runs = {}
    for run_name, run in planned.items():
        run = {key: value for key, value in run.items() if has_context or key not in ("context", "window")}
        streams = {
            stream: [str(FeatureView(names[f], view)) for f, view in map(FeatureView.parse, listed) if f in names]
            + [table for table, settings in tables.items() if settings["stream"] == stream]
            for stream, listed in run["streams"].items()
        }
        if any(streams.values()):
            runs[run_name] = _with_streams(run, streams) | by_size.get(run["head"], {})
        else:
            left_out[f"the run {run_name}"] = "it has no feature to read"
    if "text" in runs.get("gcmn", {}).get("streams", {}):
        alone = _with_streams(runs["gcmn"], {"text": runs["gcmn"]["streams"]["text"]})
        runs["text"] = alone | {"about": "text alone, which fusion has to beat"}
    else:
        left_out["the run text"] = "there is no text feature"
    _request_joined_context(features, runs)
    return FittedPreset(features, runs, left_out)


def _load(name: str) -> dict[str | None, Any]:
    preset: dict[str | None, Any] = YAML(typ="safe", pure=True).load((files(__name__) / f"{name}.yaml").read_bytes())
    return _merge(_load(preset["extends"]), preset) if "extends" in preset else preset


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _with_streams(run: dict[str, Any], streams: dict[str, list[str]]) -> dict[str, Any]:
    run = run | {"streams": {stream: listed for stream, listed in streams.items() if listed}}
    if "window" in run:
        run["window"] = {stream: turns for stream, turns in run["window"].items() if stream in run["streams"]}
    return run


def _request_joined_context(features: Entries, runs: Entries) -> None:
    for run in runs.values():
        for stream, turns in run["window"].items() if run.get("context") == "joined" else ():
            for feature in run["streams"][stream] if turns > 1 else ():
                features[feature]["context"] = turns
