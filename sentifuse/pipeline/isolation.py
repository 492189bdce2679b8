"""Running a row that took its worker down in a process of its own, to see how that process ends.

Dask only says that a worker is gone. A row that crashes a decoder is the content's fault, and is masked.
A process that is killed, as for want of memory, says nothing about the content.
"""

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.pipeline.tasks import Job, Outcome, run_task

CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGILL, -signal.SIGFPE}
OUT_OF_MEMORY = re.compile("alloc|memory", re.IGNORECASE)  # C++ and Rust abort when they can't allocate, and say so
KILLED = "its worker was killed, most likely for want of memory"


def run_isolated(settings: FeatureSettings, jobs: list[Job]) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        (exchange := Path(folder, "task")).write_bytes(pickle.dumps((settings, jobs)))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-m", __name__, str(exchange)]
        child = subprocess.run(command, env=environment, stderr=subprocess.PIPE)
        if child.returncode == 0:
            outcome: Outcome = pickle.loads(exchange.read_bytes())
            return outcome
    last_words = child.stderr.decode(errors="replace").strip().splitlines()[-3:]
    if child.returncode in CRASHES and not any(map(OUT_OF_MEMORY.search, last_words)):
        return Outcome(crashed=[job.key for job in jobs])
    reason = last_words[-1] if child.returncode > 0 and last_words else KILLED
    return Outcome(failed={job.key: reason for job in jobs})


if __name__ == "__main__":
    file = Path(sys.argv[1])
    task = pickle.loads(file.read_bytes())
    # What stands if the extractor ends the process as if all were well.
    file.write_bytes(pickle.dumps(Outcome(failed={job.key: "its worker exited" for job in task[1]})))
    file.write_bytes(pickle.dumps(run_task(*task)))
