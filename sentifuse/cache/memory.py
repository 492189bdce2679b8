"""Rows in memory that read like a `Store`, for features that are used once and not kept."""

from collections.abc import Mapping
from dataclasses import dataclass

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import Array, Views
from sentifuse.cache.store import Store


class MemoryRows(dict[str, Array]):
    """Each utterance's (steps, width) array, with the interface of `Rows`."""

    def __init__(self, recipe: Recipe, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self.recipe = recipe
        self.width: int = next((array.shape[1] for array in arrays.values()), 0)

    def length(self, id_: str) -> int:
        return len(self.get(id_, ()))


@dataclass(frozen=True)
class MemoryStore:
    index: Index
    values: Mapping[str, Views]  # by key

    def rows(self, view: str, joined: int = 0) -> MemoryRows:
        keys = self.index.joined[joined] if joined else self.index.rows
        return MemoryRows(self.index.recipe, {id_: self.values[key][view] for id_, key in keys.items()})


AnyStore = Store | MemoryStore
