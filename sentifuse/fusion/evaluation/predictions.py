"""A run's predictions, and their scores over seeds."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sentifuse.targets.base import DEFAULT_NAME, Label, Target

CROSS_VALIDATED = "cv"  # in the split column: a training or validation row, predicted while its fold was held out


class Prediction(NamedTuple):
    """What one seed predicts for one utterance and one target."""

    id: str
    split: str
    seed: str
    label: Label | None
    prediction: Label
    target: str = DEFAULT_NAME
    probabilities: tuple[float, ...] = ()  # of the target's `names`
    fold: str = ""


class MeanStd(NamedTuple):
    """A score's mean and standard deviation over seeds. Both are None if it is undefined, and `std` for one seed."""

    mean: float | None
    std: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "MeanStd":
        if any(map(math.isnan, values)):
            return cls(None, None)
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)


def scored_rows(predictions: Iterable[Prediction], split: str, target: Target) -> list[Prediction]:
    """A target's labelled rows in a split."""
    return [row for row in predictions if row.split == split and row.target == target.name and row.label is not None]


def summarise(predictions: Iterable[Prediction], split: str, target: Target) -> dict[str, MeanStd]:
    """Each score's mean and std over the seeds, on a split's labelled rows. Empty if there is no such row."""
    by_seed = defaultdict(list)
    for row in scored_rows(predictions, split, target):
        by_seed[row.seed].append(row)
    scores = [target.score([row.label for row in own], [row.prediction for row in own]) for own in by_seed.values()]
    return {name: MeanStd.of([seed[name] for seed in scores]) for name in (scores[0] if scores else ())}


def count_zeros(predictions: Iterable[Prediction], split: str, target: Target) -> int:
    """Count the split's utterances whose label is the neutral point."""
    zeros = Counter(row.seed for row in scored_rows(predictions, split, target) if target.is_neutral(row.label))
    return max(zeros.values(), default=0)


def ensembled(predictions: Iterable[Prediction], targets: Sequence[Target]) -> list[Prediction]:
    """Join the seeds' predictions for each utterance and target. A row with no id is kept as it is."""
    by_name = {target.name: target for target in targets}
    seeds: dict[object, list[Prediction]] = defaultdict(list)
    for number, row in enumerate(predictions):
        seeds[row.id or number, row.split, row.target].append(row)

    def joined(rows: list[Prediction]) -> Prediction:
        means = tuple(map(fmean, zip(*(row.probabilities for row in rows), strict=True)))
        prediction = by_name[rows[0].target].ensemble([row.prediction for row in rows], means)
        return rows[0]._replace(seed="", prediction=prediction, probabilities=means)

    return list(map(joined, seeds.values()))
