"""`sentifuse store ls`: each feature's recipe, rows and size."""

import json
from pathlib import Path

from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.errors import SentifuseError
from sentifuse.workspace.paths import FOLD_PREFIX, Workspace


def store_folders(given: Path | None) -> list[Path]:
    """The stores to look at: the given one, those in the given folder, or by default the workspace's."""
    folder = given or Workspace.enter().caches
    stores = [folder] if (folder / INDEX_FILE).exists() else sorted(path for path in folder.glob("*") if path.is_dir())
    if not stores:
        raise SentifuseError(f"{folder} holds no features. Run `dvc pull` or `dvc repro`.")
    return [own for store in stores for own in (store, *sorted(filter(Path.is_dir, store.glob(f"{FOLD_PREFIX}*"))))]


def store_name(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}" if (folder.parent / INDEX_FILE).exists() else folder.name


def describe(store: Store) -> str:
    index = store.index
    counts = f"{len(index.rows)} rows, {len(index.missing)} missing, {megabytes(size_of(store.folder))}"
    settings = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in index.recipe.settings.items())
    return (
        f"{store_name(store.folder)}: {counts}\n  {index.recipe.extractor} v{index.recipe.version} {' '.join(settings)}"
    )


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
