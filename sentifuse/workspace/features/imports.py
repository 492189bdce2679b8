"""Features that were made elsewhere.

An import is a store under data/imported. Git holds its index, and like the clips its shards stay on this machine:
a teammate gets the feature that is made of it through DVC.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import Array, Views, write_shard
from sentifuse.cache.store import Store
from sentifuse.files import write_file
from sentifuse.manifests.formats.mmsa import MMSA_STREAMS, MMSAPickle
from sentifuse.pipeline.extraction import SHARD_BYTES


@dataclass(frozen=True)
class Import:
    name: str
    stream: str
    columns: list[str]
    rows: Iterable[tuple[str, Array]]  # read once

    @property
    def feature(self) -> dict[str, Any]:
        file, pooling = f"data/imported/{self.name}", ["mean", "std", "sequence"]
        return {"stream": self.stream, "extractor": "imported", "file": file, "pooling": pooling}

    def write(self, folder: Path) -> list[str]:
        """Write the rows as a store, and return their ids."""
        recipe, keys, shards, size = Recipe("import", 1, {"columns": self.columns}), {}, set(), 0
        pending: dict[str, Views] = {}
        for id_, steps in self.rows:
            keys[id_] = recipe.key([hashlib.sha256(steps.tobytes()).hexdigest()])
            pending[keys[id_]] = {"sequence": steps}
            if (size := size + steps.nbytes) > SHARD_BYTES:
                shards.add(write_shard(folder, recipe, pending, {}))
                pending, size = {}, 0
        shards.add(write_shard(folder, recipe, pending, {}))
        Store.publish(folder, Index(recipe, ["sequence"], keys, {}, {}), shards)
        write_file(folder / ".gitignore", "*.h5\n")
        write_file(folder / ".gitattributes", "index.json -text\n")
        return list(keys)


def pickle_imports(pickle: MMSAPickle, name: str, with_text: bool) -> list[Import]:
    """An import for each stream of the pickle. A stream that is all 0 is skipped: MMSA marks an absent one that way."""
    imports = []
    for key, stream in MMSA_STREAMS.items():
        if pickle.has(key) and (with_text or key != "text") and next(pickle.sequences(key), None):
            columns = [f"column {number}" for number in range(pickle.width(key))]
            imports.append(Import(f"{name}_{key}", stream, columns, pickle.sequences(key)))
    return imports
