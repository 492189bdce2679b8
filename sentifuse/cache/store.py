"""Reading one feature's rows by utterance id."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import Array, Block, DamagedFile, Shard, Views, checksum
from sentifuse.errors import SentifuseError, suggest
from sentifuse.files import link, remove

INDEX_FILE = "index.json"


class Rows(Mapping[str, Array]):
    """Each utterance's (steps, width) array, read from disk when it is asked for. It can be sent to other processes."""

    def __init__(
        self, recipe: Recipe, keys: Mapping[str, str], numbers: Mapping[str, int], blocks: list[Block]
    ) -> None:
        self.recipe = recipe
        self._keys, self._numbers, self._blocks = keys, numbers, blocks  # a row's number counts on through the blocks
        self._starts = np.cumsum([0, *(len(block.offsets) - 1 for block in blocks)])
        self.width = blocks[0].width if blocks else 0

    def __getitem__(self, id_: str) -> Array:
        block, number = self._place(id_)
        return block.row(number)

    def __contains__(self, id_: object) -> bool:
        return id_ in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def length(self, id_: str) -> int:
        """An utterance's count of steps, or 0 if it is missing. This reads nothing."""
        if id_ not in self._keys:
            return 0
        block, number = self._place(id_)
        return block.offsets[number + 1] - block.offsets[number]

    def load(self) -> dict[str, Array]:
        """Read every row, with one read for each shard."""
        rows: list[Array] = []
        for block in self._blocks:
            values = block.steps(0, block.offsets[-1])
            pooled = len(values) == len(block.offsets) - 1
            rows += list(values[:, None]) if pooled else [values[a:b] for a, b in pairwise(block.offsets)]
        return dict(
            zip(self._keys, map(rows.__getitem__, map(self._numbers.__getitem__, self._keys.values())), strict=True)
        )

    def _place(self, id_: str) -> tuple[Block, int]:
        number = self._numbers[self._keys[id_]]
        block = self._starts.searchsorted(number, side="right") - 1
        return self._blocks[block], number - self._starts[block]


class Store:
    """A folder of shards with their index, such as `cache/roberta`. It can be copied anywhere."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).absolute()
        if not (self.folder / INDEX_FILE).is_file():
            raise SentifuseError(f"{self.folder} holds no features. Run `dvc pull` or `dvc repro`.")
        self.index = Index.read(self.folder / INDEX_FILE)

    @classmethod
    def publish(cls, folder: Path, index: Index, shards: Collection[Path]) -> "Store":
        """Make `folder` hold these shards, which must be intact, and no others."""
        for shard in shards:
            link(shard, folder / shard.name)
        checksums = {shard.name: checksum(shard) for shard in sorted(shards)}
        replace(index, shards=checksums, reader="").write(folder / INDEX_FILE)
        for stale in {path.name for path in folder.glob("*.h5")} - {path.name for path in shards}:
            remove(folder / stale)
        return cls(folder)

    def read(self, view: str, joined: int = 0) -> dict[str, Array]:
        """A (steps, width) array for each utterance that has one. A step of NaN is masked, as a frame with no face.

        With `joined`, the row is that of so many preceding turns encoded together, not the utterance's own.
        """
        return self.rows(view, joined).load()

    def rows(self, view: str, joined: int = 0) -> Rows:
        """Like `read`, but each row stays on disk until it is asked for."""
        if view not in self.index.views:
            raise SentifuseError(f"{self.folder} has no pooling '{view}'. {suggest(view, self.index.views)}")
        if joined and joined not in self.index.joined:
            raise SentifuseError(
                f"{self.folder} has no joined context of {joined} turns. Set `context: {joined}` on it."
            )
        shards, numbers = self._contents
        keys = self.index.joined[joined] if joined else self.index.rows
        return Rows(self.index.recipe, keys, numbers, [shard.blocks[view] for shard in shards])

    def find(self, keys: Collection[str]) -> Iterator[dict[str, Views]]:
        """Yield the rows that the store has for these keys, one shard at a time."""
        return filter(None, (shard.rows(keys) for shard in self._contents[0]))

    def reasons(self) -> dict[str, str]:
        """For each row that could not be extracted, the reason, by key."""
        return {key: reason for shard in self._shards for key, reason in shard.missing.items()}

    def verify(self) -> list[str]:
        """Check the full hash of every shard, and return the faults that were found."""
        faults, keys = [], set()
        for name, known in self.index.shards.items():
            try:
                keys.update(Shard(self.folder / name).keys)
                Shard(self.folder / name, known)
            except SentifuseError as error:
                faults.append(str(error))
        if not faults and not self.index.all_keys() <= keys:
            faults.append(str(DamagedFile.at(self.folder / INDEX_FILE)))
        return faults

    @cached_property
    def _shards(self) -> list[Shard]:
        return [Shard(self.folder / name, known) for name, known in sorted(self.index.shards.items())]

    @cached_property
    def _contents(self) -> tuple[list[Shard], dict[str, int]]:
        """The shards that hold values, and each key's row number across them. The first shard by name wins a tie."""
        shards = [shard for shard in reversed(self._shards) if shard.keys]
        keys = [key for shard in shards for key in shard.keys]
        return shards, dict(zip(keys, range(len(keys)), strict=True))
