"""Erasing frames of a stored feature at random, to test a trained run on missing data.

An erased frame becomes the training mean, which a head sees as 0. As in LNLN (Zhang et al., 2024), it is not masked.
"""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sentifuse.cache.index import Index
from sentifuse.cache.keys import AT_LAYER
from sentifuse.cache.memory import AnyStore
from sentifuse.cache.shards import Array
from sentifuse.fusion.training.inputs import SEQUENCE
from sentifuse.fusion.training.scaling import Scaling
from sentifuse.numerics.pooling import pool_steps


@dataclass(frozen=True)
class ErasedStore:
    """The frames are the steps of the store's sequence. If it has none, an utterance is a single frame."""

    whole: AnyStore
    stream: str  # features of one stream with equally many frames lose the same ones
    rate: float
    training: Sequence[str]  # ids

    @property
    def index(self) -> Index:
        return self.whole.index

    def rows(self, view: str, joined: int = 0) -> "ErasedRows":
        return ErasedRows(self, view, joined)


class ErasedRows(Mapping[str, Array]):
    def __init__(self, store: ErasedStore, view: str, joined: int) -> None:
        self._pooling, at, layer = view.partition(AT_LAYER)
        frames = sequence if (sequence := SEQUENCE + at + layer) in store.index.views else view
        self._store, self._is_pooled = store, frames != view
        self._rows, self._frames = store.whole.rows(view, joined), store.whole.rows(frames, joined)
        self.recipe, self.width = self._rows.recipe, self._rows.width
        training = (self._frames[id_] for id_ in store.training if id_ in self._frames)
        self._mean = Scaling.of_features(training, self._frames.width).mean

    def __getitem__(self, id_: str) -> Array:
        """The draws are the same for every seed, and a higher rate erases all that a lower one does."""
        frames, rng = self._frames[id_], np.random.default_rng(zlib.crc32(f"{self._store.stream}/{id_}".encode()))
        erased = np.where((rng.random((len(frames), 1)) < self._store.rate) & ~np.isnan(frames), self._mean, frames)
        if not self._is_pooled:
            return erased
        # A stored sequence may be coarser than the frames that were pooled, so only the change is taken from it.
        after, before = (pool_steps(x, [self._pooling])[self._pooling] for x in (erased, frames))
        return self._rows[id_] + (after - before)

    def __contains__(self, id_: object) -> bool:
        return id_ in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def length(self, id_: str) -> int:
        return self._rows.length(id_)
