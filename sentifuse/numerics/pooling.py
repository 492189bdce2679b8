"""Pooling a sequence of steps into the views that are stored. NaN marks a step, or a cell, with no value."""

import itertools
import warnings
from collections.abc import Callable, Iterable

import numpy as np

from sentifuse.cache.shards import Array, Views


def pool_steps(steps: Array, poolings: Iterable[str], length: int | None = None) -> Views:
    """Pool `steps`, (steps, width), in each of these ways. `length` limits the `sequence` view, by averaging."""
    methods: dict[str, Callable[[Array], Array]] = {
        "mean": lambda steps: mean_of_steps(steps).copy(),  # a single step may be a slice of a whole batch
        "std": lambda steps: _reduce(steps, np.std, np.nanstd),
        "first": lambda steps: steps[:1].copy(),
        "sequence": lambda steps: steps if length is None else _shorten(steps, length),
    }
    return {pooling: methods[pooling](steps) for pooling in poolings}


def mean_of_steps(steps: Array) -> Array:
    """Average (steps, width) to (1, width). A column with no value in any step stays NaN."""
    return steps if len(steps) == 1 else _reduce(steps, np.mean, np.nanmean)


def _reduce(steps: Array, plain: Callable[..., Array], skipping_nan: Callable[..., Array]) -> Array:
    if not np.isnan(steps).any():
        return plain(steps, axis=0, keepdims=True)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return skipping_nan(steps, axis=0, keepdims=True)


def _shorten(steps: Array, length: int) -> Array:
    edges = np.linspace(0, len(steps), min(max(length, 1), len(steps)) + 1).round().astype(int)
    return np.stack([steps[start:end].mean(axis=0) for start, end in itertools.pairwise(edges)])
