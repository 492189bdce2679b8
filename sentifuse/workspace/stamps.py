"""Telling from a file's size and times that it has not changed, without reading it."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sentifuse.files import file_digest, read_json, write_json

CLOCK_TICK_NS = 20_000_000  # a file's times may lag the clock by this much
IF_GONE = "If they are gone for good, `sentifuse forget-missing` lets this machine go on with the cached features."


def stamp(path: Path | str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path costs more than the call, and there may be 100,000
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def changed_since(file_stamp: str, time_ns: int) -> bool:
    return bool(file_stamp) and int(file_stamp.split()[2]) > time_ns - CLOCK_TICK_NS


def hash_files(paths: Iterable[Path], memo: Path) -> dict[Path, str]:
    """Each file's content hash. `memo` remembers them, so that only new and changed files are read."""
    known = read_json(memo) if memo.exists() else {}
    stamps = {path: stamp(path) for path in paths}
    if changed := [path for path, now in stamps.items() if known.get(str(path), [None])[0] != now]:
        with ThreadPoolExecutor() as threads:
            for path, content in zip(changed, threads.map(file_digest, changed), strict=True):
                known[str(path)] = [stamps[path], content]
        write_json(memo, known)
    return {path: known[str(path)][1] for path in stamps}


def remember(memo: Path, folder: Path, content: str) -> None:
    """Note a folder's hash beside those of its files."""
    known = read_json(memo) if memo.exists() else {}
    if known.get(str(folder)) != ["", content]:
        write_json(memo, known | {str(folder): ["", content]})


def forget_files(memo: Path, unwanted: Callable[[Path], bool]) -> None:
    if memo.exists():
        write_json(memo, {name: known for name, known in read_json(memo).items() if not unwanted(Path(name))})


def files_seen(memo: Path) -> dict[str, str]:
    """The latest hash at each path that this machine has read."""
    return {path: content for path, (_, content) in read_json(memo).items()} if memo.exists() else {}
