"""The outputs that a dvc.lock records, from DVC's cache or its remote, for a clone that has not pulled them."""

import logging
import subprocess
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

from sentifuse.errors import SentifuseError
from sentifuse.files import scratch_file
from sentifuse.workspace.paths import Workspace

MOST_COMMITS = 30
EVERY_COMMIT = ("--full-history", "--all", "--ignore-missing", "MERGE_HEAD")  # a merge under way may have no branch


class Recorded:
    """Those of a commit, or else of the working copy. What was never recorded, or never pushed, is not there."""

    def __init__(self, workspace: Workspace, commit: str | None = None) -> None:
        self.workspace, self.commit = workspace, commit

    def read(self, path: Path) -> bytes | None:
        content: bytes | None = self._ask("read_bytes", path)
        return content

    def fetch(self, folder: Path, pattern: str, target: Path) -> None:
        """Copy the folder's matching files into `target`, but for those that it has already."""
        for found in self._ask("glob", folder / pattern) or []:
            self.fetch_file(folder / PurePosixPath(found).name, target / PurePosixPath(found).name)

    def fetch_file(self, path: Path, target: Path) -> None:
        if not target.exists():
            with scratch_file(target.parent) as scratch:
                self._ask("get_file", path, str(scratch))
                with suppress(FileNotFoundError):
                    scratch.replace(target)

    def _ask(self, method: str, path: Path, *arguments: str) -> Any:
        if not self.commit and not (self.workspace.root / "dvc.lock").exists():
            return None
        # Imported here, since DVC is slow to import.
        from dvc.exceptions import DvcException
        from dvc_data.index import DataIndexDirError

        try:
            with suppress(FileNotFoundError, DataIndexDirError):
                return getattr(self._files, method)(f"/{path.relative_to(self.workspace.root).as_posix()}", *arguments)
        except DvcException as error:
            raise SentifuseError(f"Can't ask DVC for {path}. See that `dvc pull` works.\n{error}") from None

    @cached_property
    def _files(self) -> Any:
        from dvc.api import DVCFileSystem
        from dvc.config import Config

        logging.getLogger("dvc").setLevel(logging.CRITICAL)
        if not self.commit:
            return DVCFileSystem(str(self.workspace.root))
        today = Config(str(self.workspace.home / ".dvc"))  # the commit may be older than the remote
        return DVCFileSystem(str(self.workspace.home), self.commit, config={s: today[s] for s in ("core", "remote")})


def git(workspace: Workspace, *arguments: str) -> bytes:
    """What the command prints. Nothing, if it fails."""
    return subprocess.run(["git", "-C", workspace.home, *arguments], capture_output=True).stdout


def versions_in_git(workspace: Workspace, path: Path) -> list[tuple[str, bytes]]:
    """A tracked file's content in the latest commits, on any branch, that recorded outputs. Each content once."""

    ask = partial(git, workspace)
    latest = ask("rev-list", *EVERY_COMMIT, f"--max-count={MOST_COMMITS}", "--", "dvc.lock").decode().split()
    name = path.relative_to(workspace.root).as_posix()
    blobs = {
        ask("rev-parse", "--verify", "--quiet", f"{commit}:./{name}").strip(): commit for commit in reversed(latest)
    }
    return [(commit, ask("cat-file", "blob", blob.decode())) for blob, commit in reversed(blobs.items()) if blob]
