"""Writing files whole or not at all, and naming content by its hash."""

import hashlib
import json
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sentifuse.errors import SentifuseError

DIGEST_LENGTH = 32  # hex digits of SHA-256


def digest(value: Any) -> str:
    """The hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. DVC makes its outputs read-only, which on Windows forbids that."""
    if path.is_dir() and not path.is_symlink():
        for entry in list(path.iterdir()):
            remove(entry)
        path.rmdir()
    else:
        _as_writable(path, lambda: path.unlink(missing_ok=True))


def replace_file(source: Path, target: Path) -> Path:
    """Rename a file over another, which may be read-only."""
    _as_writable(target, lambda: source.replace(target))
    return target


def _as_writable(path: Path, change: Callable[[], object]) -> None:
    """Run `change`. If it is denied, make the file writable and try again.

    The mode is changed only when it has to be, since the copy in DVC's cache shares it.
    """
    try:
        change()
    except PermissionError:
        if not path.is_file():
            raise
        path.chmod(path.stat().st_mode | stat.S_IWUSR)
        change()


@contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """Yield a temporary path to write to and then rename. It is removed afterwards if it still exists."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        yield path
    finally:
        remove(path)


def write_file(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """Replace a file by renaming, which also leaves alone the copy in DVC's cache that it may be linked to."""
    with scratch_file(path.parent) as scratch:
        if mode is not None:  # before there is anything to read
            scratch.touch(0o600)
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
        if mode is not None:
            scratch.chmod(mode)
        replace_file(scratch, path)


def link(source: Path, target: Path) -> None:
    """Make a hard link, or a copy where the disk has no hard links."""
    with scratch_file(target.parent) as scratch:
        try:
            os.link(source, scratch)
        except OSError:
            shutil.copyfile(source, scratch)
        replace_file(scratch, target)


def write_json(path: Path, value: Any) -> None:
    write_file(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def check_format(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise SentifuseError(f"{path} has format {version}, which is newer than this sentifuse. Upgrade sentifuse.")
