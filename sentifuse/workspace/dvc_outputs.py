"""Reading the outputs that a dvc.lock records from DVC's cache or remote, without a `dvc pull`."""

import hashlib
import logging
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from sentifuse.errors import SentifuseError
from sentifuse.files import remove, replace_file, scratch_file
from sentifuse.workspace.paths import Workspace


class DvcOutputs:
    """Reads the outputs of a commit, or of the working copy. A file that was never recorded or pushed is absent."""

    def __init__(self, workspace: Workspace, commit: str | None = None) -> None:
        self.workspace, self.commit = workspace, commit

    def read(self, path: Path) -> bytes | None:
        content: bytes | None = self._ask("read_bytes", path)
        return content

    def fetch(self, folder: Path, pattern: str, target: Path) -> None:
        """Copy the folder's matching files into `target`, skipping those that are there already."""
        for found in self._ask("glob", folder / pattern) or []:
            self.fetch_file(folder / PurePosixPath(found).name, target / PurePosixPath(found).name)

    def fetch_file(self, path: Path, target: Path) -> None:
        if not target.exists():
            with scratch_file(target.parent) as scratch:
                self._ask("get_file", path, str(scratch))
                with suppress(FileNotFoundError):
                    replace_file(scratch, target)

    def _ask(self, method: str, path: Path, *arguments: str) -> Any:
        if not self.commit and not self._may_have(path):
            return None
        # Imported here, since DVC is slow to import.
        from dvc.exceptions import DvcException
        from dvc_data.index import DataIndexDirError

        try:
            with suppress(FileNotFoundError, DataIndexDirError):
                return getattr(self._files, method)(f"/{path.relative_to(self.workspace.root).as_posix()}", *arguments)
        except DvcException as error:
            raise SentifuseError(f"Can't ask DVC for {path}. See that `dvc pull` works.\n{error}") from None

    def _may_have(self, path: Path) -> bool:
        """Whether the path is there, or dvc.lock names a folder above it. This is far quicker than asking DVC."""
        if not (lock := self.workspace.root / "dvc.lock").exists():
            return False
        words, above = set(lock.read_bytes().split()), path.relative_to(self.workspace.root).parents
        return path.exists() or any(folder.as_posix().encode() in words for folder in above)

    @cached_property
    def _files(self) -> Any:
        from dvc.api import DVCFileSystem
        from dvc.config import Config

        logging.getLogger("dvc").setLevel(logging.CRITICAL)
        if not self.commit:
            return DVCFileSystem(str(self.workspace.root))
        today = Config(str(self.workspace.home / ".dvc"))  # the commit may be older than the remote
        return DVCFileSystem(str(self.workspace.home), self.commit, config={s: today[s] for s in ("core", "remote")})


def drop_damaged_from_dvc(workspace: Workspace) -> None:
    """Remove the damaged files from DVC's cache.

    Outputs are hard links to that cache, so damage reaches it, and DVC would restore the damaged copy over a mended
    file.
    """
    from dvc.repo import Repo  # here, since DVC is slow to import

    with Repo(str(workspace.root)) as repo:
        cache = Path(repo.cache.local.path)
    for path in cache.glob("??/" + "?" * 30):
        with path.open("rb") as file:
            md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if md5 != path.parent.name + path.name:
            remove(path)
