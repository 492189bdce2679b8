"""Removing withdrawn rows from all that was made from them: stores, the pool, runs, reports and DVC's cache.

An old row can't be traced to its speaker, since its key is a hash. So only the rows that the corpus needs now are kept.
Outputs carry the mark of the withdrawals that they were made after, and one with today's mark is left alone.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from sentifuse.cache.index import Index
from sentifuse.cache.shards import DamagedFile, Shard
from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.files import file_digest, link, remove
from sentifuse.pipeline.extractors.clip_checks import CheckSettings
from sentifuse.workspace.config.params import Params
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.features.adapters import ADAPTER_FILE, as_requested
from sentifuse.workspace.features.freshness import request_of
from sentifuse.workspace.features.requests import corpus_request, keys_by_recipe
from sentifuse.workspace.features.shard_pool import ShardPool, locked, open_shards
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.runs.folder import RunFolder
from sentifuse.workspace.withdrawal.dvc_cache import DvcCache


def unmarked_outputs(workspace: Workspace, mark: str) -> list[Path]:
    """The stores, runs, ablations, cached results and report that are from before a withdrawal."""

    def folders(parent: Path) -> Iterator[Path]:
        return filter(Path.is_dir, sorted(parent.glob("[!.]*")))

    report = workspace.report_mark
    return [
        *(folder for folder in folders(workspace.caches) if _mark_of(folder) != mark),
        *(
            folder
            for parent in (workspace.runs, workspace.ablations, workspace.result_cache)
            for folder in folders(parent)
            if {run.withdrawn for run in RunFolder.all_under(folder)} != {mark}
        ),
        *([report.parent] if report.parent.exists() and not (report.exists() and report.read_text() == mark) else []),
    ]


def remove_from_outputs(workspace: Workspace, params: Params) -> None:
    corpus = Corpus(workspace, params.dataset, to_train=False)
    requests = {name: request_of(corpus, name, settings) for name, settings in params.features.items()}
    audit = [corpus_request(corpus, CheckSettings()).index] if corpus.clips else []
    wanted = keys_by_recipe([*requests.values(), *audit])

    unmarked = unmarked_outputs(workspace, corpus.withdrawals.mark)
    stores = [folder for folder in unmarked if folder.parent == workspace.caches]
    old_objects = (dvc := DvcCache(workspace)).objects_except_of(unmarked)
    # A machine with no clips may have a row nowhere else.
    for path, name in (*old_objects.items(), *((file, file.name) for store in stores for file in store.iterdir())):
        _save_to_pool(workspace, path, name, wanted, requests.values())
    _cut_pools(workspace, wanted, requests.values(), stores)

    for path in (*unmarked, *workspace.result_cache.glob(".*"), workspace.root / "dvc_plots"):
        remove(path)
    for store in (store for store in stores if store.name in requests):
        _publish_what_is_left(workspace, store, requests[store.name])
    dvc.remove(old_objects)


def _mark_of(store: Path) -> str | None:
    with suppress(SentifuseError):
        return Store(store).index.withdrawn
    return None


def _save_to_pool(
    workspace: Workspace, path: Path, name: str, wanted: Collection[str], requests: Collection[Index]
) -> None:
    """Keep a shard or an adapter in the pool if it is still needed. `name` is the file's name in a store."""
    if name == ADAPTER_FILE:
        for recipe in (index.recipe for index in requests if "adapter" in index.recipe.settings):
            if file_digest(path) == (adapter := recipe.settings["adapter"]):
                link(path, workspace.pools / as_requested(recipe).id / f"{adapter}.safetensors")
    elif name.endswith(".h5") and not any(workspace.pools.glob(f"*/{name}")):
        link(path, named := workspace.pools / "incoming" / name)  # a shard is checked against its name
        with suppress(DamagedFile):
            if (recipe := Shard(named).recipe).id in wanted:
                link(named, workspace.pools / recipe.id / name)
        remove(named)


def _cut_pools(
    workspace: Workspace, wanted: dict[str, set[str]], requests: Collection[Index], unmarked: Collection[Path]
) -> None:
    adapters = {as_requested(index.recipe).id for index in requests if "adapter" in index.recipe.settings}
    clean = {path.name for path in workspace.caches.glob("*/*.h5") if path.parent not in unmarked}
    for folder in sorted(filter(Path.is_dir, workspace.pools.glob("*"))):
        with locked(folder):
            if folder.name not in wanted and folder.name not in adapters:
                remove(folder)
                continue
            intact, damaged = open_shards(path for path in folder.glob("*.h5") if path.name not in clean)
            for shard in intact:
                shard.cut_to(wanted.get(folder.name, set()))
            for path in (*damaged, *folder.glob(".*.tmp")):
                remove(path)


def _publish_what_is_left(workspace: Workspace, folder: Path, request: Index) -> None:
    """Keep the other rows readable. Those with a new context, or a new adapter, wait for the next `dvc repro`."""
    index, shards = ShardPool(workspace, request.recipe).answer(request)
    if not shards:
        return
    if adapter := request.recipe.settings.get("adapter"):
        link(workspace.pools / as_requested(request.recipe).id / f"{adapter}.safetensors", folder / ADAPTER_FILE)
    Store.publish(folder, index, shards)
