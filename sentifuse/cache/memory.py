"""Rows in memory that read like a `Store`, for features that are used once and not kept."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import Array, Views


class AnyRows(Protocol):
    recipe: Recipe
    width: int

    def __getitem__(self, id_: str, /) -> Array: ...
    def __contains__(self, id_: object, /) -> bool: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def length(self, id_: str) -> int: ...


class AnyStore(Protocol):
    """What training and predicting need of a `Store`."""

    @property
    def index(self) -> Index: ...
    def rows(self, view: str, joined: int = 0) -> AnyRows: ...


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
