"""Standardising features and labels, with statistics from training rows only."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sentifuse.cache.shards import Array

CLIP_AT = 6.0  # standard deviations
ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Scaling:
    mean: Array
    std: Array  # infinite for a column that never varies in training, which therefore scales to 0

    @classmethod
    def of_features(cls, rows: Iterable[Array], width: int) -> "Scaling":
        """Fit the mean and std in one pass, a few rows at a time. Each row is (steps, width), with NaN for no value."""
        rows, (count, mean, squares) = iter(rows), np.zeros((3, width))
        while some := list(islice(rows, ROWS_AT_ONCE)):
            steps = np.concatenate(some, dtype=np.float64)
            absent = np.isnan(steps)
            steps -= mean
            steps[absent] = 0
            count += len(steps) - absent.sum(axis=0)
            shift = steps.sum(axis=0) / np.maximum(count, 1)
            squares += np.einsum("ij,ij->j", steps, steps) - count * shift**2  # all about the new mean
            mean += shift
        std = np.sqrt(np.maximum(squares, 0) / np.maximum(count, 1))
        return cls(mean.astype(np.float32), np.where(std > 1e-6 * np.abs(mean), std, np.inf).astype(np.float32))

    def apply(self, values: Array) -> Array:
        scaled: Array = values - self.mean
        scaled /= self.std
        return scaled.clip(-CLIP_AT, CLIP_AT, out=scaled)

    def undo(self, scaled: Array) -> Array:
        return scaled * self.std + self.mean
