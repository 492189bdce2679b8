"""Finding an adapted feature's LoRA adapter on this machine or through DVC, and tuning one if there is none.

A request can't name the adapter, which may not exist yet, unless the user has pinned one.
The stored recipe adds the adapter's hash, so the rows of two adapters that were tuned separately are never mixed.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import safe_open

from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import DamagedFile
from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.files import DIGEST_LENGTH, digest, file_digest, remove, replace_file, scratch_file
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.progress import progress_bar
from sentifuse.targets.objective import Objective
from sentifuse.workspace.corpus.contents import histories_of
from sentifuse.workspace.corpus.corpus import Corpus
from sentifuse.workspace.dvc_outputs import DvcOutputs, drop_damaged_from_dvc
from sentifuse.workspace.features.requests import recipe_of
from sentifuse.workspace.features.shard_pool import index_of, locked
from sentifuse.workspace.git import versions_in_git
from sentifuse.workspace.paths import Workspace

ADAPTER_FILE = "adapter.safetensors"  # in a store. In the pool, an adapter is named by its hash
NOTE = "tuned_on"  # in an adapter's metadata
UNPIN = "Take `adapter` out of that feature in params.yaml to tune a new one."


def as_requested(recipe: Recipe) -> Recipe:
    return replace(recipe, settings={name: value for name, value in recipe.settings.items() if name != "adapter"})


def adapter_in(model: Path, feature: str) -> Path:
    return model / f"adapter-{feature}.safetensors"


def stored_adapter(store: Store) -> Path | None:
    """Return the path of the store's adapter, if it has one. Raise if the file is damaged."""
    if not (known := store.index.recipe.settings.get("adapter")):
        return None
    if not (path := store.folder / ADAPTER_FILE).exists() or file_digest(path) != known:
        raise DamagedFile.at(path)
    return path


def pooled_adapters(workspace: Workspace, requested: Recipe) -> list[Path]:
    return sorted((workspace.pools / requested.id).glob("?" * DIGEST_LENGTH + ".safetensors"))


def with_adapter(corpus: Corpus, feature: str, settings: TextSettings) -> TextSettings:
    """Add the feature's adapter to its settings. If none can be found, tune one."""
    if settings.adapter:
        return _pinned(corpus, feature, settings)
    workspace, requested = corpus.workspace, recipe_of(settings)
    with locked(workspace.pools / requested.id):
        pooled = partial(pooled_adapters, workspace, requested)
        found = _intact(workspace, _candidates(workspace, feature, lambda r: as_requested(r) == requested, pooled))
        path = next(found, None) or _tune(feature, settings, corpus, workspace.pools / requested.id)
    return replace(settings, adapter=path.stem, adapter_file=str(path))


def with_local_adapter(corpus: Corpus, feature: str, settings: TextSettings) -> TextSettings:
    """Like `with_adapter`, but never fetch or tune. The settings are unchanged if this machine has no such adapter."""
    workspace = corpus.workspace
    if (workspace.cache(feature) / INDEX_FILE).exists():
        store = Store(workspace.cache(feature))
        adapter = store.index.recipe.settings.get("adapter", "")
        stored = replace(settings, adapter=adapter)
        if adapter and adapter == settings.adapter and (path := stored_adapter(store)):
            stored = replace(stored, trained_on=_tuned_on(path, feature, corpus))
        if adapter and settings.adapter in ("", adapter) and recipe_of(stored) == store.index.recipe:
            return stored
    pooled = [] if settings.adapter else pooled_adapters(workspace, recipe_of(settings))
    return replace(settings, adapter=pooled[0].stem) if pooled else settings


def _pinned(corpus: Corpus, feature: str, settings: TextSettings) -> TextSettings:
    """Find a pinned adapter, and return the settings that it was tuned with, so that its rows keep their keys."""
    workspace = corpus.workspace
    pooled = partial(workspace.pools.glob, f"*/{settings.adapter}.safetensors")
    candidates = _candidates(workspace, feature, lambda r: r.settings["adapter"] == settings.adapter, pooled)
    fault = "is not on this machine, nor in the latest commits' outputs"
    for path in _intact(workspace, candidates):
        pinned = replace(settings, trained_on=_tuned_on(path, feature, corpus), adapter_file=str(path))
        if as_requested(recipe_of(pinned)).id == path.parent.name:
            return pinned
        fault = "was tuned with other settings, or by release 0.3.0 on other training rows"
    raise SentifuseError(f"The adapter that is pinned for {feature} {fault}. {UNPIN}")


def _tuned_on(path: Path, feature: str, corpus: Corpus) -> str:
    """Return the hash of the rows that a pinned adapter was tuned on. Raise if one is no longer a training row."""
    with safe_open(path, "np") as file:
        note = (file.metadata() or {}).get(NOTE)
    if note is None:  # release 0.3.0 noted nothing, and hashed only this, so it fits only the same rows and labels
        return digest([[u.id, u.label] for u in corpus.adapter_rows])
    seen = json.loads(note)
    left = set(seen["ids"]) - {u.id for u in corpus.adapter_rows}
    left |= set(seen.get("history", ())) - {u.id for u in corpus.manifest if u.split == "train"}
    if left:
        raise SentifuseError(
            f"The adapter that is pinned for {feature} was tuned on {min(left)}, which is no longer a "
            f"{'labelled ' if min(left) in seen['ids'] else ''}training row. {UNPIN}"
        )
    return str(seen["hash"])


def _intact(workspace: Workspace, paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if file_digest(path) == path.stem:
            yield path
        else:
            remove(path)
            drop_damaged_from_dvc(workspace)


def _candidates(
    workspace: Workspace, feature: str, fits: Callable[[Recipe], bool], pooled: Callable[[], Iterable[Path]]
) -> Iterator[Path]:
    """Yield adapters that may fit: first dvc.lock's, so that a team keeps to one, then this machine's, then git's."""

    def recorded_in(commit: str | None) -> Iterator[Path]:
        recorded, output = DvcOutputs(workspace, commit), workspace.cache(feature)
        index = index_of(workspace, recorded.read(output / INDEX_FILE))
        if index and "adapter" in index.recipe.settings and fits(index.recipe):
            path = workspace.pools / as_requested(index.recipe).id / f"{index.recipe.settings['adapter']}.safetensors"
            for _ in range(2):  # a damaged copy is dropped from DVC's cache, and then this asks the remote
                recorded.fetch_file(output / ADAPTER_FILE, path)
                yield from filter(Path.exists, [path])

    yield from recorded_in(None)
    yield from pooled()
    for commit, request in versions_in_git(workspace, workspace.request(feature)):
        if (index := index_of(workspace, request)) and index.recipe.saw_training_labels:
            yield from recorded_in(commit)


def _tune(feature: str, settings: TextSettings, corpus: Corpus, folder: Path) -> Path:
    from sentifuse.pipeline.lora import Labels, adapt  # here, since only tuning needs torch in this process

    rows, contents = corpus.adapter_rows, corpus.contents(settings)[0]
    texts = [contents[u.id].value for u in rows]
    labels = Labels(
        np.hstack([target.encode(rows.labels(target.name)) for target in rows.targets]), Objective(rows.targets)
    )
    seen = {"hash": settings.trained_on, "ids": [u.id for u in rows]}
    if histories := histories_of(corpus.manifest, settings):
        seen["history"] = sorted({turn.id for u in rows for turn in histories[u.id]})
    with progress_bar() as progress, scratch_file(folder) as scratch:
        bar = progress.add_task(f"{feature}, tuning", total=None, count="")

        def show(done: int, total: int, unit: str) -> None:
            progress.update(bar, completed=done, total=total, count=f"{done}/{total} {unit}")

        adapt(settings, texts, labels, scratch, show, {NOTE: json.dumps(seen)})
        path = replace_file(scratch, folder / f"{file_digest(scratch)}.safetensors")
    print(f"{feature}: tuned on {len(rows)} training utterances, as the adapter {path.stem}")
    return path
