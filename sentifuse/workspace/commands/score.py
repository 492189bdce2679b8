"""`sentifuse score`: scoring the test rows of any table of predictions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from sentifuse.errors import SentifuseError
from sentifuse.fusion.evaluation.prediction_files import read_predictions
from sentifuse.fusion.evaluation.predictions import CROSS_VALIDATED, Prediction, ensembled, scored_rows, summarise
from sentifuse.manifests.benchmarks import BENCHMARKS
from sentifuse.report.scores import titled_scores
from sentifuse.targets.base import Target
from sentifuse.workspace.runs.folder import RunFolder


def score_file(
    path: Path, protocol: str | None, split: str | None, ignore: Sequence[str], ensemble: bool, as_json: bool
) -> str:
    """Return the text to print. A run's own predictions are scored as the run was, unless options say otherwise."""
    rows, targets = read_predictions(path, RunFolder(path.parent).targets if RunFolder.holds(path) else ())
    rows = ensembled(rows, targets) if ensemble else rows
    split = split or ("test" if any(scored_rows(rows, "test", target) for target in targets) else CROSS_VALIDATED)
    bounds = BENCHMARKS["mosi"].label_range if protocol == "mosi" else None
    options = ({"protocol": protocol, "range": bounds} if protocol else {}) | (
        {"ignore": tuple(ignore)} if ignore else {}
    )
    scored = [_with_options(target, options, rows) for target in targets if scored_rows(rows, split, target)]
    if not scored:
        wanted = "test" if split == CROSS_VALIDATED else split
        raise SentifuseError(
            f"{path} has no labelled {wanted} row. Write '{wanted}' in the split column of those to score."
        )
    if as_json:
        means = {t.name: {metric: x.mean for metric, x in summarise(rows, split, t).items()} for t in scored}
        return json.dumps(means if len(targets) > 1 else means[scored[0].name])
    lines = []
    for target in scored:
        titled = titled_scores(rows, split, target)
        lines += [f"{target.name}:"] if len(targets) > 1 else []
        lines += [f"{title:{max(map(len, titled)) + 2}}{value}" for title, value in titled.items()]
    return "\n".join(lines)


def _with_options(target: Target, options: Mapping[str, Any], rows: Sequence[Prediction]) -> Target:
    """Apply the options that this target has settings for."""
    if not (own := {f.name: options[f.name] for f in fields(target) if f.name in options}):
        return target
    labels = {row.label for row in rows if row.target == target.name and row.label is not None}
    return replace(target, **own).for_labels(labels | set(target.names))
