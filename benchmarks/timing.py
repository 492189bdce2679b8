"""Timing whole processes."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Finished(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of its largest process
    output: str


def whole_process(folder: Path, *command: object, **environment: str) -> Finished:
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(map(str, command), cwd=folder, stdout=log, stderr=log, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read().decode()
    assert status == 0, output
    return Finished(seconds, usage.ru_maxrss / 2**20, output)
