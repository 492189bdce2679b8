"""A run's predictions as a table, and their scores over seeds."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sentifuse.files import write_file
from sentifuse.fusion.evaluation.metrics import score
from sentifuse.manifests.formats.reader import read_table
from sentifuse.manifests.formats.tables import format_csv
from sentifuse.manifests.splits import split_of

CROSS_VALIDATED = "cv"  # in the split column: a training or validation row, predicted while its fold was held out
NEEDS = "A table of predictions needs the columns label and prediction; id, split and seed are optional."


class Prediction(NamedTuple):
    id: str
    split: str
    seed: str
    label: float | None
    prediction: float


class MeanStd(NamedTuple):
    """A score's mean and standard deviation over seeds. Both are None if it is undefined, and `std` for one seed."""

    mean: float | None
    std: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "MeanStd":
        if any(map(math.isnan, values)):
            return cls(None, None)
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)


def write_predictions(path: Path, predictions: Iterable[Prediction]) -> None:
    # str() of a float32 is the shortest text that reads back as the same number.
    rows = ([*row[:-1], str(np.float32(row.prediction))] for row in predictions)
    write_file(path, format_csv(Prediction._fields, rows))


def read_predictions(path: Path) -> list[Prediction]:
    """Read a table of predictions. If it has no split column, every row is a test row."""
    table = read_table(path, lambda header: {"label", "prediction"} <= set(header), NEEDS)
    columns = {name: table.header.index(name) for name in Prediction._fields if name in table.header}
    predictions = []
    lines: dict[tuple[str, str, str], int] = {}
    for row in table.rows:
        id_, seed = (row.cells[columns[n]] if n in columns else "" for n in ("id", "seed"))
        label, value = (table.number(row, columns[name]) for name in ("label", "prediction"))
        if not math.isfinite(value) or math.isinf(label):
            raise table.error(row, "the prediction or the label is not a finite number. Correct it, or remove the row.")
        split = row.cells[columns["split"]] if "split" in columns else "test"
        split = split if split in ("test", CROSS_VALIDATED) else split_of(table, row, columns["split"])
        if id_ and lines.setdefault((id_, split, seed), row.line) != row.line:
            raise table.error(row, f"{id_} is also on line {lines[id_, split, seed]}. Remove one, or give its seed.")
        predictions.append(Prediction(id_, split, seed, None if math.isnan(label) else label, value))
    return predictions


def summarise(predictions: Iterable[Prediction], split: str, protocol: str) -> dict[str, MeanStd]:
    """Each score's mean and std over the seeds, on a split's labelled rows. Empty if there is no such row."""
    by_seed: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for row in predictions:
        if row.split == split and row.label is not None:
            by_seed[row.seed].append((row.label, row.prediction))
    scores = [
        score([label for label, _ in pairs], [value for _, value in pairs], protocol) for pairs in by_seed.values()
    ]
    return {name: MeanStd.of([seed[name] for seed in scores]) for name in (scores[0] if scores else ())}


def count_zeros(predictions: Iterable[Prediction], split: str) -> int:
    """Count the split's utterances that are labelled 0."""
    return max(Counter(row.seed for row in predictions if row.split == split and row.label == 0).values(), default=0)


def averaged(predictions: Iterable[Prediction]) -> list[Prediction]:
    """Average the seeds' predictions for each utterance. A row with no id is kept as it is."""
    seeds: dict[object, list[Prediction]] = defaultdict(list)
    for number, row in enumerate(predictions):
        seeds[row.id or number, row.split].append(row)
    return [rows[0]._replace(seed="", prediction=fmean(row.prediction for row in rows)) for rows in seeds.values()]
