"""Shards: immutable HDF5 files of rows, each named by the hash of its bytes. docs/store.md gives the layout."""

import io
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from sentifuse.cache.keys import Recipe
from sentifuse.errors import SentifuseError
from sentifuse.files import DIGEST_LENGTH, check_format, file_digest, remove, replace_file, scratch_file

FORMAT_VERSION = 1

Array = NDArray[np.float32]
Views = dict[str, Array]  # one row: (steps, width) for each pooling. A pooled vector is one step.


class DamagedFile(SentifuseError):
    """A shard, or an index, whose bytes are not those that were written."""

    @classmethod
    def at(cls, path: Path) -> "DamagedFile":
        return cls(
            f"{path} is {'damaged' if path.exists() else 'missing'}. In its workspace, run "
            f"`dvc repro --force extract@{path.parent.name}` to fetch or encode its rows again."
        )


def write_shard(
    folder: Path, recipe: Recipe, rows: Mapping[str, Views], missing: Mapping[str, str], reader: str = ""
) -> Path:
    """Store rows by key, and the reasons of those that could not be extracted. `reader` names the code that tried."""
    keys, missing_keys = sorted(rows), sorted(missing)
    # Built in memory: HDF5 does not recover from a write that fails, as on a full disk.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["recipe"] = json.dumps(asdict(recipe), sort_keys=True)
        if missing and reader:
            file.attrs["reader"] = reader
        file["keys"] = np.array(keys, dtype=f"S{DIGEST_LENGTH}")
        file["missing/keys"] = np.array(missing_keys, dtype=f"S{DIGEST_LENGTH}")
        file.create_dataset("missing/reasons", data=[missing[key] for key in missing_keys], dtype=h5py.string_dtype())
        views = file.create_group("views")
        for view in rows[keys[0]] if keys else ():
            steps = [rows[key][view] for key in keys]
            views[f"{view}/values"] = np.concatenate(steps, dtype=np.float32)
            views[f"{view}/offsets"] = np.cumsum([0, *map(len, steps)], dtype=np.int64)
    with scratch_file(folder) as scratch:
        with scratch.open("wb") as file:
            file.write(image.getbuffer())
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name with no bytes behind it
        return replace_file(scratch, folder / f"{file_digest(scratch)}.h5")


def checksum(path: Path) -> str:
    """The file's size and the sum of its 64-bit words. It catches a cut or any flipped bit, at the speed of memory."""
    size = path.stat().st_size
    data = np.memmap(path, np.uint8, "r") if size else np.zeros(0, np.uint8)
    total = int(data[: size - size % 8].view("<u8").sum()) + int.from_bytes(data[size - size % 8 :], "little")
    return f"{size}-{total % 2**64:016x}"


@dataclass(frozen=True)
class Block:
    """Where one view's values lie in a shard. They are contiguous, so a row is one plain read."""

    path: Path
    start: int  # in bytes
    width: int
    offsets: list[int]  # row i is the steps from offsets[i] to offsets[i + 1]

    def steps(self, first: int, end: int) -> Array:
        values = np.empty((end - first, self.width), dtype="<f4")
        with self.path.open("rb") as file:
            file.seek(self.start + 4 * self.width * first)
            if file.readinto(values.data) != values.nbytes:
                raise DamagedFile.at(self.path)
        return values

    def row(self, number: int) -> Array:
        return self.steps(self.offsets[number], self.offsets[number + 1])


class Shard:
    """An intact shard. Opening one checks all its bytes: against `known_checksum`, or else against its name."""

    def __init__(self, path: Path, known_checksum: str | None = None) -> None:
        self.path = path
        if not path.exists() or (
            checksum(path) != known_checksum if known_checksum else file_digest(path) != path.stem
        ):
            raise DamagedFile.at(path)
        with h5py.File(path, "r", locking=False) as file:  # network disks often have no locks
            check_format(path, int(file.attrs["format_version"]), FORMAT_VERSION)
            self.recipe = Recipe(**json.loads(file.attrs["recipe"]))
            self.reader: str = file.attrs.get("reader", "")
            self.keys = _strings(file["keys"])
            self.missing = dict(zip(_strings(file["missing/keys"]), _strings(file["missing/reasons"]), strict=True))
            self.blocks = {
                view: Block(
                    path, group["values"].id.get_offset(), group["values"].shape[1], group["offsets"][:].tolist()
                )
                for view, group in file["views"].items()
            }

    def all_keys(self) -> set[str]:
        return {*self.keys, *self.missing}

    def cut_to(self, wanted: set[str]) -> Path | None:
        """Replace this shard by one that holds only these keys, and give its path. None if it has none of them."""
        if self.all_keys() <= wanted:
            return self.path
        missing = {key: reason for key, reason in self.missing.items() if key in wanted}
        rows = self.rows(wanted)
        path = write_shard(self.path.parent, self.recipe, rows, missing, self.reader) if rows or missing else None
        remove(self.path)
        return path

    def rows(self, wanted: Collection[str]) -> dict[str, Views]:
        numbers = {key: number for number, key in enumerate(self.keys) if key in wanted}
        return {
            key: {view: block.row(number) for view, block in self.blocks.items()} for key, number in numbers.items()
        }


def _strings(dataset: h5py.Dataset) -> list[str]:
    return list(map(bytes.decode, dataset[:].tolist()))


def assign(shards: Collection[Shard], keys: Collection[str]) -> dict[str, Shard]:
    """Choose a shard for each key.

    A shard with the row's values wins over one that only says why the row is missing. Ties go to the first by name.
    """
    in_order = sorted(shards, key=lambda shard: shard.path.name, reverse=True)
    owners = {key: shard for shard in in_order for key in shard.missing}
    owners |= {key: shard for shard in in_order for key in shard.keys}
    return {key: owners[key] for key in keys if key in owners}
