"""An adapted feature's adapter: found wherever it is, and tuned only if it is nowhere.

A request can't name the adapter, which does not exist yet. The stored recipe adds its hash, so the rows of two
adapters that were tuned apart are never mixed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import DamagedFile
from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.files import DIGEST_LENGTH, file_digest, scratch_file
from sentifuse.manifests.utterances import Utterance
from sentifuse.pipeline.extraction import progress_bar
from sentifuse.pipeline.settings import TextSettings
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.pool import drop_damaged_from_dvc, index_of, locked
from sentifuse.workspace.recorded import Recorded, versions_in_git
from sentifuse.workspace.requests import recipe_of

ADAPTER_FILE = "adapter.safetensors"  # in a store. In the pool, an adapter is named by its hash


def as_requested(recipe: Recipe) -> Recipe:
    return replace(recipe, settings={name: value for name, value in recipe.settings.items() if name != "adapter"})


def adapter_in(model: Path, feature: str) -> Path:
    return model / f"adapter-{feature}.safetensors"


def stored_adapter(store: Store) -> Path | None:
    """The store's adapter, if it has one, once it is seen to be intact."""
    if not (known := store.index.recipe.settings.get("adapter")):
        return None
    if not (path := store.folder / ADAPTER_FILE).exists() or file_digest(path) != known:
        raise DamagedFile.at(path)
    return path


def pooled_adapters(workspace: Workspace, requested: Recipe) -> list[Path]:
    return sorted((workspace.pools / requested.id).glob("?" * DIGEST_LENGTH + ".safetensors"))


def with_adapter(workspace: Workspace, feature: str, settings: TextSettings, rows: Sequence[Utterance]) -> TextSettings:
    requested = recipe_of(settings)
    with locked(workspace.pools / requested.id):
        for path in _candidates(workspace, feature, requested):
            if file_digest(path) == path.stem:
                break
            path.unlink()
            drop_damaged_from_dvc(workspace)
        else:
            path = _tune(feature, settings, rows, workspace.pools / requested.id)
    return replace(settings, adapter=path.stem, adapter_file=str(path))


def _candidates(workspace: Workspace, feature: str, requested: Recipe) -> Iterator[Path]:
    """The one that dvc.lock records comes first, so that a team keeps to one. Then this machine's, then git's."""

    def recorded_in(commit: str | None) -> Iterator[Path]:
        recorded, output = Recorded(workspace, commit), workspace.cache(feature)
        if (index := index_of(workspace, recorded.read(output / INDEX_FILE))) and as_requested(
            index.recipe
        ) == requested:
            path = workspace.pools / requested.id / f"{index.recipe.settings['adapter']}.safetensors"
            for _ in range(2):  # a damaged copy is dropped from DVC's cache, and then this asks the remote
                recorded.fetch_file(output / ADAPTER_FILE, path)
                yield from filter(Path.exists, [path])

    yield from recorded_in(None)
    yield from pooled_adapters(workspace, requested)
    for commit, request in versions_in_git(workspace, workspace.request(feature)):
        if (index := index_of(workspace, request)) and index.recipe == requested:
            yield from recorded_in(commit)


def _tune(feature: str, settings: TextSettings, rows: Sequence[Utterance], folder: Path) -> Path:
    from sentifuse.pipeline.adapting import adapt  # here, since only tuning needs torch in this process

    texts, labels = [u.text for u in rows], [u.label for u in rows if u.label is not None]
    with progress_bar() as progress, scratch_file(folder) as scratch:
        bar = progress.add_task(f"{feature}, tuning", total=None, count="")

        def show(done: int, total: int) -> None:
            progress.update(bar, completed=done, total=total, count=f"{done}/{total} steps")

        adapt(settings, texts, labels, scratch, show)
        path = scratch.replace(folder / f"{file_digest(scratch)}.safetensors")
    print(f"{feature}: tuned on {len(rows)} training utterances")
    return path
