"""Batches of rows with similar lengths, so that little work goes into padding."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Result = TypeVar("Result")
Indices = NDArray[np.intp]

BATCHES_PER_BUCKET = 8


def map_by_length(
    encode: Callable[[list[Item]], Sequence[Result]],
    groups: Sequence[Sequence[Item]],
    length: Callable[[Item], int],
    budget: int,
) -> list[list[Result]]:
    """Encode the items of all groups, longest first, in batches whose padded size stays within `budget`.

    A group is one row's pieces, such as the windows of a long clip. The results come back grouped and ordered alike.
    """
    items = [item for group in groups for item in group]
    order = sorted(range(len(items)), key=lambda i: -length(items[i]))
    results: dict[int, Result] = {}
    while len(results) < len(items):
        start = len(results)
        batch = order[start : start + max(1, budget // length(items[order[start]]))]
        results.update(zip(batch, encode([items[i] for i in batch]), strict=True))
    in_order = (results[i] for i in range(len(items)))
    return [[next(in_order) for _ in group] for group in groups]


def shuffled_batches(lengths: Indices, size: int, rng: np.random.Generator, balanced: bool) -> list[Indices]:
    """One epoch of length-bucketed batches, as indices into `lengths`.

    The rows are shuffled and cut into buckets. Each bucket is sorted by length and cut into batches, and the batches
    are shuffled again. With `balanced`, the last bucket's batches have equal sizes instead of one short batch.
    """
    rows, batches = rng.permutation(len(lengths)), []
    for start in range(0, len(rows), size * BATCHES_PER_BUCKET):
        bucket = rows[start : start + size * BATCHES_PER_BUCKET]
        bucket = bucket[np.argsort(lengths[bucket], kind="stable")]
        batches += np.array_split(bucket, math.ceil(len(bucket) / size) if balanced else range(size, len(bucket), size))
    return [batches[i] for i in rng.permutation(len(batches))]
