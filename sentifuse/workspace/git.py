"""Asking git about a workspace's history."""

import subprocess
from functools import partial
from pathlib import Path

from sentifuse.workspace.paths import Workspace

MOST_COMMITS = 30
EVERY_COMMIT = ("--full-history", "--all", "--ignore-missing", "MERGE_HEAD")  # a merge under way may have no branch


def git(workspace: Workspace, *arguments: str) -> bytes:
    """Run git in the workspace, and return what it prints. A failure gives no output."""
    return subprocess.run(["git", "-C", workspace.home, *arguments], capture_output=True).stdout


def versions_in_git(workspace: Workspace, path: Path) -> list[tuple[str, bytes]]:
    """Each distinct version of a tracked file, with its commit, among the latest commits that changed dvc.lock."""

    ask = partial(git, workspace)
    latest = ask("rev-list", *EVERY_COMMIT, f"--max-count={MOST_COMMITS}", "--", "dvc.lock").decode().split()
    name = path.relative_to(workspace.root).as_posix()
    blobs = {
        ask("rev-parse", "--verify", "--quiet", f"{commit}:./{name}").strip(): commit for commit in reversed(latest)
    }
    return [(commit, ask("cat-file", "blob", blob.decode())) for blob, commit in reversed(blobs.items()) if blob]
