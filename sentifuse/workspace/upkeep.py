"""Looking after a workspace's features: listing, verifying, and freeing what it no longer uses."""

import json
import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from sentifuse.cache.index import Index
from sentifuse.cache.shards import Shard, assign, write_shard
from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.pipeline.settings import CheckSettings, TextSettings
from sentifuse.workspace.adapters import as_requested, pooled_adapters, stored_adapter
from sentifuse.workspace.corpus import Corpus
from sentifuse.workspace.params import read_params
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.pool import Pool, locked, open_shards
from sentifuse.workspace.requests import recipe_of
from sentifuse.workspace.revisions import Revisions
from sentifuse.workspace.stages import manifest


def store_folders(given: Path | None) -> list[Path]:
    """A store, the stores in a folder, or else those of the workspace."""
    folder = given or Workspace.enter().caches
    stores = [folder] if (folder / INDEX_FILE).exists() else sorted(path for path in folder.glob("*") if path.is_dir())
    if not stores:
        raise SentifuseError(f"{folder} holds no features. Run `dvc pull` or `dvc repro`.")
    return stores


def describe(store: Store) -> str:
    index = store.index
    counts = f"{len(index.rows)} rows, {len(index.missing)} missing, {megabytes(size_of(store.folder))}"
    settings = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in index.recipe.settings.items())
    return f"{store.folder.name}: {counts}\n  {index.recipe.extractor} v{index.recipe.version} {' '.join(settings)}"


def faults_of(folder: Path) -> list[str]:
    try:
        stored_adapter(store := Store(folder))
        return store.verify()
    except SentifuseError as error:
        return [str(error)]


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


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
    manifest.run(workspace)  # so that the requests are those of the corpus and settings as they stand
    params = read_params(workspace.params)
    requests = _requests(workspace)
    stores = {
        name: Store(folder) for name in params.features if ((folder := workspace.cache(name)) / INDEX_FILE).exists()
    }
    wanted = _keys_by_recipe([*requests.values(), *(store.index for store in stores.values())])
    linked = {name for store in stores.values() for name in store.index.shards}

    # The audit's facts and the adapters are small, and slow to make again.
    kept = {as_requested(index.recipe).id for index, _ in wanted.values() if "adapt" in index.recipe.settings}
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
            owners = {shard.path for shard in assign(intact, wanted[folder.name][1]).values()}
            spare = (shard.path for shard in intact if shard.path not in owners and shard.path.name not in linked)
            unused |= dict.fromkeys(spare, "rows that are no longer needed")
    for folder in sorted(workspace.caches.glob("*")):
        if (folder / INDEX_FILE).exists() and folder.name not in params.features:
            unused[folder] = "a feature that is not in params.yaml"
    in_tables = {path.name for name in params.ablations for path in workspace.ablation(name).glob("trials/*")}
    for folder in sorted(workspace.trials.glob("[!.]*")):
        if folder.name not in in_tables:
            unused[folder] = "a variant that is in no table"

    to_rewrite = {}
    for name, request in requests.items() if rewrite else ():
        if name not in stores or not _answers(stores[name].index, request):
            raise SentifuseError(f"cache/{name} is behind the corpus or its settings. Run `dvc repro extract` first.")
        stored = {key for shard in stores[name].index.shards for key in _all_keys(Shard(stores[name].folder / shard))}
        if departed := stored - wanted[request.recipe.id][1]:
            to_rewrite[name] = len(departed)
    return Garbage(unused, to_rewrite)


def collect(workspace: Workspace, garbage: Garbage) -> None:
    for path in garbage.unused:
        pool = next((folder for folder in (path, path.parent) if folder.parent == workspace.pools), None)
        with locked(pool) if pool else nullcontext():
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    if not garbage.to_rewrite:
        return
    wanted = _keys_by_recipe(list(_requests(workspace).values()))
    for name in garbage.to_rewrite:
        store = Store(workspace.cache(name))
        _rewrite(workspace, store, wanted[store.index.recipe.id][1])

    from dvc.repo import Repo  # here, since DVC is slow to import

    with Repo(str(workspace.root)) as repo:
        # DVC remembers what each stage made before, and would check the old shards out again.
        shutil.rmtree(repo.stage_cache.cache_dir, ignore_errors=True)
        for name in garbage.to_rewrite:
            repo.commit(f"extract@{name}", force=True)


def _rewrite(workspace: Workspace, store: Store, keys: set[str]) -> None:
    folder, recipe = Pool(workspace, store.index.recipe).folder, store.index.recipe
    with locked(folder):
        shards = [Shard(store.folder / name) for name in store.index.shards]
        kept = [shard.path for shard in shards if _all_keys(shard) <= keys]
        cut = [shard for shard in shards if shard.path not in kept]
        for shard in cut:
            missing = {key: reason for key, reason in shard.missing.items() if key in keys}
            kept.append(write_shard(folder, recipe, shard.rows(keys), missing))
        Store.publish(store.folder, store.index, kept)
        for shard in cut:
            (folder / shard.path.name).unlink(missing_ok=True)


def _requests(workspace: Workspace) -> dict[str, Index]:
    """Each feature's. That of an adapted one names its adapter, once there is one: the stored one, or else any."""
    params, requests = read_params(workspace.params), {}
    for name, settings in params.features.items():
        requests[name] = Index.read(workspace.request(name))
        adapters = [path.stem for path in pooled_adapters(workspace, requests[name].recipe)]
        if (workspace.cache(name) / INDEX_FILE).exists() and isinstance(settings, TextSettings) and settings.adapt:
            stored = Store(workspace.cache(name)).index.recipe
            adapters[:0] = [stored.settings["adapter"]] if as_requested(stored) == requests[name].recipe else []
        if adapters and isinstance(pinned := Revisions(workspace).pin(settings), TextSettings):
            requests[name] = Corpus(workspace, params.dataset).request(replace(pinned, adapter=adapters[0])).index
    return requests


def _keys_by_recipe(indexes: list[Index]) -> dict[str, tuple[Index, set[str]]]:
    """Two features may share a recipe, and so its shards."""
    wanted: dict[str, tuple[Index, set[str]]] = {}
    for index in indexes:
        wanted.setdefault(index.recipe.id, (index, set()))[1].update(index.all_keys())
    return wanted


def _all_keys(shard: Shard) -> set[str]:
    return {*shard.keys, *shard.missing}


def _answers(stored: Index, request: Index) -> bool:
    same_utterances = {*stored.rows, *stored.missing} == {*request.rows, *request.missing}
    return same_utterances and stored.recipe == request.recipe and stored.all_keys() <= request.all_keys()
