"""Timing whole processes."""

import os
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Finished(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of its largest process
    output: str
    total_gigabytes: float  # the peak of all its processes together, looked at once a second


def whole_process(folder: Path, *command: object, **environment: str) -> Finished:
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(map(str, command), cwd=folder, stdout=log, stderr=log, env=os.environ | environment)
        threading.Thread(target=_watch, args=(process.pid, totals := [0]), daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read().decode()
    assert status == 0, output
    return Finished(seconds, usage.ru_maxrss / 2**20, output, max(totals) / 2**30)


def _watch(pid: int, totals: list[int]) -> None:
    """Pages that several processes share are counted once."""
    import psutil  # here, since a bare GPU machine may lack it

    while psutil.pid_exists(pid):
        with suppress(psutil.Error):
            main = psutil.Process(pid)
            totals.append(sum(own.memory_full_info().pss for own in (main, *main.children(recursive=True))))
        time.sleep(1)
