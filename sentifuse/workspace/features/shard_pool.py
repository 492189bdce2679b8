"""The shard pool: every shard of a recipe that this machine has.

DVC deletes a stage's outputs before it runs the stage, so shards are kept here and linked into `cache/<feature>`.
"""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import DamagedFile, Shard, assign
from sentifuse.cache.store import INDEX_FILE
from sentifuse.files import remove, replace_file
from sentifuse.workspace.dvc_outputs import DvcOutputs, drop_damaged_from_dvc
from sentifuse.workspace.features.requests import without_rows
from sentifuse.workspace.git import versions_in_git
from sentifuse.workspace.paths import Workspace


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock a recipe's folder against other processes, so that two experiments never encode the same row."""
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Waiting for another extraction with the same recipe.", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class ShardPool:
    def __init__(self, workspace: Workspace, recipe: Recipe) -> None:
        self.workspace, self.recipe = workspace, recipe
        self.folder = workspace.pools / recipe.id
        self._shards: dict[Path, Shard] = {}

    def answer(self, request: Index) -> tuple[Index, set[Path]]:
        """The request's index with the rows that the pool lacks marked as missing, and the shards of the others."""
        self._open_new_shards()
        keys = request.all_keys()
        owners = assign(self._shards.values(), keys)
        # Where two shards give a reason for a missing row, that of today's reader counts.
        latest = assign([shard for shard in self._shards.values() if shard.reader == request.reader], keys)
        owners |= {key: shard for key, shard in latest.items() if key in owners[key].missing}
        reasons = dict.fromkeys(keys - owners.keys(), "not encoded yet")
        reasons |= {key: shard.missing[key] for key, shard in owners.items() if key in shard.missing}
        return without_rows(request, reasons), {shard.path for shard in owners.values()}

    def lacking(self, keys: set[str], reader: str | None = None) -> set[str]:
        """The keys that have neither values nor a reason. With `reader`, only that reader's reasons count."""
        self._open_new_shards()
        shards = self._shards.values()
        return keys.difference(*(s.keys for s in shards), *(s.missing for s in shards if reader in (None, s.reader)))

    def fetch_recorded(self, feature: str, request: Index) -> None:
        """Fetch lacking rows from the outputs in dvc.lock, then from those of recent commits on any branch."""
        recorded, output = DvcOutputs(self.workspace), self.workspace.cache(feature)
        lacking = self.lacking(request.all_keys(), request.reader)
        if lacking and (index := self._of_this_recipe(recorded.read(output / INDEX_FILE))):
            self._fetch(recorded, output, index, request)
            lacking = self.lacking(lacking, request.reader)
        for commit, asked in versions_in_git(self.workspace, self.workspace.request(feature)) if lacking else ():
            recorded = DvcOutputs(self.workspace, commit)
            # A request does not know its adapter, and so not the keys either.
            content = recorded.read(output / INDEX_FILE) if lacking and "adapter" in self.recipe.settings else asked
            if (index := self._of_this_recipe(content)) and index.all_keys() & lacking:
                self._fetch(recorded, output, index, request)
                lacking = self.lacking(lacking)

    def _of_this_recipe(self, content: bytes | None) -> Index | None:
        index = index_of(self.workspace, content)
        return index if index and index.recipe == self.recipe else None

    def _fetch(self, recorded: DvcOutputs, output: Path, theirs: Index, request: Index) -> None:
        if theirs.withdrawn == request.withdrawn:
            recorded.fetch(output, "*.h5", self.folder)
            if not self._open_new_shards():  # the damaged copy in DVC's cache is gone now, so this asks the remote
                recorded.fetch(output, "*.h5", self.folder)
            return
        # These are from before a withdrawal, so only the rows that are needed may enter the pool.
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".", suffix=".tmp") as scratch:
            recorded.fetch(output, "*.h5", Path(scratch))
            wanted = request.all_keys()
            for shard in open_shards(Path(scratch).glob("*.h5"))[0]:
                if path := shard.cut_to(wanted):
                    replace_file(path, self.folder / path.name)

    def _open_new_shards(self) -> bool:
        """Open the shards that are new in the folder, and remove damaged ones. Return whether all were intact."""
        intact, damaged = open_shards(set(self.folder.glob("*.h5")) - set(self._shards))
        self._shards |= {shard.path: shard for shard in intact}
        for path in damaged:
            print(f"{path} is damaged. Its rows will be fetched or encoded again.", file=sys.stderr)
            remove(path)
        if damaged:
            drop_damaged_from_dvc(self.workspace)
        return not damaged


def open_shards(paths: Iterable[Path]) -> tuple[list[Shard], list[Path]]:
    """Return the intact shards, and the paths of the damaged ones."""
    intact, damaged = [], []
    for path in sorted(paths):
        try:
            intact.append(Shard(path))
        except DamagedFile:
            damaged.append(path)
    return intact, damaged


def index_of(workspace: Workspace, content: bytes | None) -> Index | None:
    """Parse an index that DVC or git returned. None if it is absent or damaged."""
    try:
        return Index.parse(content, workspace.caches) if content else None
    except DamagedFile:
        drop_damaged_from_dvc(workspace)
        return None
