"""Whether two runs differ by more than noise: a paired bootstrap over groups of rows, such as dialogues, and seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sentifuse.fusion.evaluation.predictions import Prediction, scored_rows
from sentifuse.targets.base import Label, Matrix, Scores, Target

RESAMPLES = 2000
RESAMPLES_AT_ONCE = 250
COVERAGE = 0.95
FEWEST_GROUPS = 5  # with fewer, resampling them says nothing about others


class Difference(NamedTuple):
    """A run's score minus the base run's, with its bootstrap interval. With too few groups there is no interval."""

    value: float | None
    low: float | None
    high: float | None

    @property
    def beyond_noise(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def compare(
    run: Sequence[Prediction], base: Sequence[Prediction], split: str, target: Target, groups: Mapping[str, str]
) -> dict[str, Difference]:
    """Compare every score of two runs by a paired bootstrap.

    `groups` gives each id's group. A group's rows are not independent, so they are resampled together.
    """
    labels = {row.id: row.label for row in scored_rows(base, split, target)}
    truth = target.encode(list(labels.values()))
    sides = [list(map(target.encode, _by_seed(scored_rows(rows, split, target), list(labels)))) for rows in (run, base)]
    names, group_of = np.unique([groups[id_] for id_ in labels], return_inverse=True)

    rng = np.random.default_rng(0)

    def draws(count: int) -> NDArray[np.float64]:
        """How often each of `count` items is drawn in each resample. Row 0 is the original sample."""
        return np.vstack([np.ones(count), rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)])

    group_counts = draws(len(names))
    seed_counts = {count: draws(count) for count in sorted({len(side) for side in sides})}  # paired where they match

    def resampled(side: list[Matrix]) -> Scores:
        parts = defaultdict(list)
        for start in range(0, len(group_counts), RESAMPLES_AT_ONCE):
            these = slice(start, start + RESAMPLES_AT_ONCE)
            weights, shares = group_counts[these][:, group_of], seed_counts[len(side)][these] / len(side)
            seeds = [target.metrics(truth, values, weights) for values in side]
            for metric in seeds[0]:
                parts[metric].append((np.stack([seed[metric] for seed in seeds], axis=1) * shares).sum(axis=1))
        return {metric: np.concatenate(values) for metric, values in parts.items()}

    ours, theirs = map(resampled, sides)
    return {metric: _interval(ours[metric] - theirs[metric], len(names)) for metric in ours}


def _by_seed(predictions: Sequence[Prediction], ids: list[str]) -> list[list[Label]]:
    seeds: dict[str, dict[str, Label]] = defaultdict(dict)
    for row in predictions:
        seeds[row.seed][row.id] = row.prediction
    return [[values[id_] for id_ in ids] for values in seeds.values()]


def _interval(differences: NDArray[np.float64], groups: int) -> Difference:
    observed, resampled = differences[0].item(), differences[1:][~np.isnan(differences[1:])]
    if np.isnan(observed):
        return Difference(None, None, None)
    if groups < FEWEST_GROUPS or not len(resampled):
        return Difference(observed, None, None)
    return Difference(observed, *np.quantile(resampled, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]).tolist())
