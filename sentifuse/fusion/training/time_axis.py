"""Arranging a stream's rows along a head's time axis. NaN stands for 'no value' until the masks are made."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sentifuse.cache.shards import Array

NOTHING = -1


@dataclass(frozen=True)
class TimeAxis:
    """Utterance i's step t is `values[index[i, t]]`, so a turn that serves as context is held only once.

    The last row stays empty, for NOTHING.
    """

    values: Array  # (any, width)
    index: NDArray[np.int64]  # (utterances, T)

    @classmethod
    def empty(cls, rows: int, width: int, index: NDArray[np.int64]) -> "TimeAxis":
        return cls(np.full((rows + 1, width), np.nan, dtype=np.float32), index)


def with_steps(counts: NDArray[np.intp], width: int, longest: int) -> TimeAxis:
    """Each utterance's steps, then padding."""
    starts, slots = np.cumsum(counts) - counts, np.arange(longest)
    return TimeAxis.empty(counts.sum(), width, np.where(slots < counts[:, None], starts[:, None] + slots, NOTHING))


def resample(steps: Array, length: int) -> Array:
    """Linear interpolation, widened when shrinking so that every step counts.

    A new step has no value where less than half of its weight falls on steps that have one.
    """
    if len(steps) == length:
        return steps
    weights, present = _weights(len(steps), length), ~np.isnan(steps)
    if present.all():
        return weights @ steps
    share = weights @ present
    # However few values there are, the steps nearest to them keep one.
    enough = (share >= np.minimum(0.5, share.max(axis=0))) & (share > 0)
    return np.where(enough, weights @ np.nan_to_num(steps) / np.maximum(share, 1e-6), np.nan).astype(np.float32)


@lru_cache(maxsize=4096)
def _weights(before: int, after: int) -> Array:
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    weights = np.maximum(0, 1 - np.abs(np.arange(before) - centres[:, None]) / max(1, before / after))
    normalised: Array = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return normalised
