"""`sentifuse score`: scoring the test rows of any table of predictions."""

import json
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.fusion.evaluation.metrics import fitting_protocol
from sentifuse.fusion.evaluation.predictions import averaged, read_predictions, summarise
from sentifuse.manifests.benchmarks import BENCHMARKS
from sentifuse.report.scores import titled_scores


def score_file(path: Path, protocol: str | None, ensemble: bool, as_json: bool) -> str:
    """Return the text to print. With no `protocol`, the labels decide it."""
    rows = read_predictions(path)
    bounds = BENCHMARKS["mosi"].label_range if protocol == "mosi" else None
    fitting = fitting_protocol([row.label for row in rows], protocol or "mosi", bounds)
    rows = averaged(rows) if ensemble else rows
    if not (scores := summarise(rows, "test", fitting)):
        raise SentifuseError(f"{path} has no labelled test row. Write 'test' in the split column of those to score.")
    if as_json:
        return json.dumps({metric: score.mean for metric, score in scores.items()})
    titled = titled_scores(rows, "test", fitting)
    return "\n".join(f"{title:{max(map(len, titled)) + 2}}{value}" for title, value in titled.items())
