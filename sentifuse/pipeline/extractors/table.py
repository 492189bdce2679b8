"""Ready-made features, stored like any others."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sentifuse.cache.shards import Array, Views
from sentifuse.cache.store import Rows, Store
from sentifuse.numerics.pooling import pool_steps
from sentifuse.pipeline.settings import FeatureSettings, Pooling, Unreadable


@dataclass(frozen=True, kw_only=True)
class TableSettings(FeatureSettings):
    name = "table"
    reads = "table"
    uses_torch = False
    rows_per_task = 4096
    outside_recipe = ("context", "file")

    pooling: tuple[Pooling, ...] = ("mean",)
    file: str

    def needs_cluster(self, size: int) -> bool:
        return False  # there is nothing to compute

    def load(self) -> "TableExtractor":
        return TableExtractor(self)


@dataclass(frozen=True, kw_only=True)
class ImportedSettings(TableSettings):
    """Sequences that `sentifuse store import` brought in. `file` is the folder that it wrote."""

    name = "imported"
    rows_per_task = 64

    def load(self) -> "ImportedExtractor":
        return ImportedExtractor(self)


class TableExtractor:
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
        return [pool_steps(steps, self.settings.pooling) for steps in inputs]


class ImportedExtractor(TableExtractor):
    def __init__(self, settings: TableSettings) -> None:
        super().__init__(settings)
        self._stores: dict[Path, Rows] = {}

    def read(self, turns: Sequence[Any]) -> Array:
        """Read a row. Each turn is an import's folder and an id in it."""
        for folder in {folder for folder, _ in turns} - self._stores.keys():
            self._stores[folder] = Store(folder).rows("sequence")
        return super().read([self._stores[folder][id_] for folder, id_ in turns])
