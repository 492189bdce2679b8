"""`sentifuse store import`: adding MMSA's pickles, or OpenFace's or py-feat's tables, to a workspace."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from sentifuse.cache.shards import Array
from sentifuse.errors import SentifuseError
from sentifuse.files import remove
from sentifuse.manifests.formats.face_tables import FaceTable
from sentifuse.manifests.formats.mmsa import MMSAPickle
from sentifuse.manifests.ids import match_names
from sentifuse.manifests.media import MediaFolder, without_media_suffix
from sentifuse.manifests.utterances import Manifest
from sentifuse.workspace.config.editing import add_entry, edited
from sentifuse.workspace.config.params import NAME, read_params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.imports import Import, pickle_imports
from sentifuse.workspace.paths import Workspace


def import_features(workspace: Workspace, source: Path, name: str | None) -> list[str]:
    """Import features, replacing an earlier import of the same name. Return the lines to print."""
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
    """Read a folder of face tables, which are named like the clips but end in .csv."""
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
