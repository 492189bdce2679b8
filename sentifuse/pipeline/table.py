"""Ready-made features, stored like any others."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentifuse.cache.shards import Array, Views
from sentifuse.cache.store import Rows, Store
from sentifuse.pipeline.pooling import pool
from sentifuse.pipeline.settings import TableSettings, Unreadable


class TableRows:
    def __init__(self, settings: TableSettings) -> None:
        self.settings = settings

    def read(self, turns: Sequence[Any]) -> Array:
        steps = np.concatenate(turns)
        if np.isnan(steps).all():
            raise Unreadable("every cell of its row is empty")
        if np.nanmax(np.abs(steps)) > np.finfo(np.float32).max:
            raise Unreadable("its row holds a number too large for 32 bits")
        return steps.astype(np.float32)

    def encode(self, inputs: Sequence[Array]) -> list[Views]:
        return [pool(steps, self.settings.pooling) for steps in inputs]


class ImportedRows(TableRows):
    def __init__(self, settings: TableSettings) -> None:
        super().__init__(settings)
        self._stores: dict[Path, Rows] = {}

    def read(self, turns: Sequence[Any]) -> Array:
        """Each turn is a store's folder and an id in it."""
        for folder in {folder for folder, _ in turns} - self._stores.keys():
            self._stores[folder] = Store(folder).rows("sequence")
        return super().read([self._stores[folder][id_] for folder, id_ in turns])
