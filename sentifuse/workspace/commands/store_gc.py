"""`sentifuse store gc`: finding and removing what a workspace no longer uses."""

import itertools
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from sentifuse.cache.index import Index
from sentifuse.cache.shards import Shard, assign
from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.files import link, remove
from sentifuse.pipeline.extractors.clip_checks import CheckSettings
from sentifuse.workspace.commands.store_ls import megabytes, size_of
from sentifuse.workspace.config.params import Params, read_params
from sentifuse.workspace.features.adapters import as_requested
from sentifuse.workspace.features.freshness import current_requests, current_stores
from sentifuse.workspace.features.requests import keys_by_recipe, recipe_of
from sentifuse.workspace.features.shard_pool import ShardPool, locked, open_shards
from sentifuse.workspace.paths import Workspace, feature_of
from sentifuse.workspace.refresh import refresh_manifests
from sentifuse.workspace.runs.folder import RunFolder


@dataclass(frozen=True)
class Garbage:
    unused: dict[Path, str]  # file or folder -> what it is
    to_rewrite: dict[str, int]  # feature -> rows in its shards that have left the corpus

    def lines(self, workspace: Workspace) -> Iterator[str]:
        for path, what in self.unused.items():
            yield f"{megabytes(size_of(path)):>12}  {path.relative_to(workspace.home)} ({what})"
        for feature, rows in self.to_rewrite.items():
            yield f"{f'{rows} rows':>12}  of {feature} have left the corpus, and will be cut from its shards"


def find_garbage(workspace: Workspace, rewrite: bool) -> Garbage:
    refresh_manifests(workspace)  # so that the requests are those of the corpus and settings as they stand
    params = read_params(workspace.params)
    requests = _requests(workspace, params)
    stores = {name: Store(folder) for name in requests if ((folder := workspace.cache(name)) / INDEX_FILE).exists()}
    wanted = keys_by_recipe([*requests.values(), *(store.index for store in stores.values())])
    linked = {name for store in stores.values() for name in store.index.shards}

    # The audit's facts and the adapters are small, and slow to make again.
    recipes = (index.recipe for index in (*requests.values(), *(store.index for store in stores.values())))
    kept = {as_requested(recipe).id for recipe in recipes if recipe.saw_training_labels}
    pins = [pin for feature in params.features.values() if (pin := getattr(feature, "adapter", ""))]
    kept |= {path.parent.name for pin in pins for path in workspace.pools.glob(f"*/{pin}.safetensors")}
    kept |= set() if rewrite else {recipe_of(CheckSettings()).id}

    unused = {}
    for folder in sorted(path for path in workspace.pools.glob("*") if path.is_dir() and path.name not in kept):
        if folder.name not in wanted:
            unused[folder] = "a recipe that no feature has"
            continue
        with locked(folder):
            unused |= dict.fromkeys(folder.glob(".*.tmp"), "left by an interrupted run")
            # An extraction that is not finished has shards that are in no output yet.
            intact, _ = open_shards(folder.glob("*.h5"))  # the next extraction mends the others
            owners = {shard.path for shard in assign(intact, wanted[folder.name]).values()}
            spare = (shard.path for shard in intact if shard.path not in owners and shard.path.name not in linked)
            unused |= dict.fromkeys(spare, "rows that are no longer needed")
    for folder in sorted(workspace.caches.glob("*")):
        if (folder / INDEX_FILE).exists() and folder.name not in params.features:
            unused[folder] = "a feature that is not in params.yaml"

    to_rewrite = {}
    current = (current_stores(workspace, params, name).items() for name in (params.features if rewrite else ()))
    for name, store in itertools.chain(*current):
        stored = {key for shard in store.index.shards for key in Shard(store.folder / shard).all_keys()}
        if departed := stored - wanted[store.index.recipe.id]:
            to_rewrite[name] = len(departed)
    tables = [workspace.report.parent, *map(workspace.ablation, params.ablations)]
    in_tables = set() if to_rewrite else {run.key for folder in tables for run in RunFolder.all_under(folder)}
    for folder in sorted(workspace.result_cache.glob("[!.]*")):
        if folder.name not in in_tables:
            unused[folder] = "a variant from before the rewrite" if to_rewrite else "a variant that is in no table"
    return Garbage(unused, to_rewrite)


def collect(workspace: Workspace, garbage: Garbage) -> None:
    for path in garbage.unused:
        pool = next((folder for folder in (path, path.parent) if folder.parent == workspace.pools), None)
        with locked(pool) if pool else nullcontext():
            remove(path)
    if not garbage.to_rewrite:
        return
    wanted = keys_by_recipe(_requests(workspace, read_params(workspace.params)).values())
    for name in garbage.to_rewrite:
        store = Store(workspace.cache(name))
        _rewrite(workspace, store, wanted[store.index.recipe.id])

    from dvc.repo import Repo  # here, since DVC is slow to import

    with Repo(str(workspace.root)) as repo:
        # DVC remembers what each stage made before, and would check the old shards out again.
        remove(Path(repo.stage_cache.cache_dir))
        for name in sorted(set(map(feature_of, garbage.to_rewrite))):
            repo.commit(f"extract@{name}", force=True)


def _rewrite(workspace: Workspace, store: Store, keys: set[str]) -> None:
    with locked(folder := ShardPool(workspace, store.index.recipe).folder):
        for name in store.index.shards:
            link(store.folder / name, folder / name)
        kept = [path for name in store.index.shards if (path := Shard(folder / name).cut_to(keys))]
        Store.publish(store.folder, store.index, kept)


def _requests(workspace: Workspace, params: Params) -> dict[str, Index]:
    return {
        name: index
        for feature in params.features
        for name, index in current_requests(workspace, params, feature).items()
    }
