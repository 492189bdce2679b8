"""Bringing features that were made elsewhere into a workspace: MMSA's pickles, and OpenFace's or py-feat's tables.

An import is a store under data/imported. Git holds its index, and like the clips its shards stay on this machine:
a teammate gets the feature that is made of it through DVC.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import Array, Views, write_shard
from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import remove, write_file
from sentifuse.manifests.face_tables import FaceTable
from sentifuse.manifests.ids import match_names
from sentifuse.manifests.media import MediaFolder, without_media_suffix
from sentifuse.manifests.mmsa import STREAMS, MMSAPickle
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.extraction import SHARD_BYTES
from sentifuse.workspace.corpus import Corpus
from sentifuse.workspace.editing import add_entry, edited
from sentifuse.workspace.params import NAME, read_params
from sentifuse.workspace.paths import Workspace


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
        """Returns the ids."""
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
    """A stream that is 0 throughout is MMSA's way to say that there is none."""
    imports = []
    for key, stream in STREAMS.items():
        if pickle.has(key) and (with_text or key != "text") and next(pickle.sequences(key), None):
            columns = [f"column {number}" for number in range(pickle.width(key))]
            imports.append(Import(f"{name}_{key}", stream, columns, pickle.sequences(key)))
    return imports


def import_features(workspace: Workspace, source: Path, name: str | None) -> list[str]:
    """Returns the lines to tell the user. Importing under a name again replaces that import."""
    params = read_params(workspace.params)
    manifest = Corpus(workspace, params.dataset).manifest
    if name is not None and not NAME.fullmatch(name):
        raise SentifuseError(f"'{name}' can't be a feature's name. Start with a letter, then add digits, - or _.")
    if source.is_dir():
        imports = [_face_import(source, name, manifest)]
    elif not (imports := pickle_imports(MMSAPickle(source), name or "mmsa", with_text=True)):
        raise SentifuseError(f"{source} holds no text, audio or vision features.")

    notes = []
    workspace.local.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.local) as scratch, edited(workspace.params) as document:
        for one in imports:
            if (
                getattr(params.features.get(one.name), "file", None) != one.feature["file"]
                and one.name in params.features
            ):
                raise SentifuseError(f"params.yaml has another feature called {one.name}. Choose a name with --name.")
            ids = one.write(Path(scratch, one.name))
            if 2 * len(matched := match_names([u.id for u in manifest], ids, source)) < len(manifest):
                raise SentifuseError(
                    f"{source} has {one.name} for only {len(matched)} of the {len(manifest)} utterances: it has "
                    f"{next(iter(ids), 'none')}, where the labels have {manifest.utterances[0].id}. Write ids alike."
                )
            add_entry(document["features"], one.name, one.feature)
            notes.append(
                f"{one.name} has {len(one.columns)} columns for {len(matched)} of the {len(manifest)} utterances. "
                f"To use it, name it in a run, as `streams: {{{one.stream}: [{one.name}]}}`."
            )
        for one in imports:
            remove(target := workspace.root / one.feature["file"])
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(scratch, one.name), target)
    return notes


def _face_import(folder: Path, name: str | None, manifest: Manifest) -> Import:
    """The tables are named as the clips are, with .csv in place of their suffix."""
    finder = MediaFolder(folder, suffixes=(".csv",))
    renamed = [replace(u, media=without_media_suffix(u.media)) for u in manifest]
    if not (tables := finder.find_all(renamed) or finder.find_all(replace(u, media="") for u in manifest)):
        raise SentifuseError(finder.nothing_found(renamed))
    first = next(iter(tables.values()))
    read = lru_cache(maxsize=1)(FaceTable)  # the utterances of one recording come one after the other
    columns = read(first.path).columns

    def rows() -> Iterator[tuple[str, Array]]:
        for id_, table in tables.items():
            if read(table.path).columns != columns:
                raise SentifuseError(f"{table.path} has other columns than {first.path}. Make both in the same way.")
            if not np.isnan(steps := read(table.path).steps(table.start, table.end, table.side)).all():
                yield id_, steps

    return Import(name or read(first.path).tool, "face", columns, rows())
