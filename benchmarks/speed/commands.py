"""Commands that have nothing to do."""

import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.speed.bench import Bench
from benchmarks.timing import whole_process

PAIRS = 7


def idle(bench: Bench) -> Iterator[str]:
    runs = {name: run | {"seeds": 1, "epochs": 1} for name, run in bench.mosi_section("runs").items()}
    whole_process(workspace := bench.mosi_with(runs=runs), "dvc", "repro")
    shutil.copytree(workspace, empty := bench.new_folder() / "workspace", symlinks=True)
    (empty / "dvc.yaml").write_text(re.sub("cmd: .*", "cmd: 'true'", (workspace / "dvc.yaml").read_text()))
    whole_process(empty, "dvc", "commit", "--force")

    ours, theirs = _in_turn((workspace, "dvc", "repro"), (empty, "dvc", "repro"))
    yield f"\ndvc repro with nothing to do: {ours:.2f} s, {ours / theirs:.2f} times that with empty commands"
    ours, theirs = _in_turn((workspace, "sentifuse", "--help"), (workspace, sys.executable, "-c", ""))
    yield f"sentifuse --help: {ours:.2f} s; bare Python {theirs:.2f} s"


def _in_turn(*commands: tuple[Path | str, ...]) -> list[float]:
    rounds = [[whole_process(*command).seconds for command in commands] for _ in range(PAIRS)]
    return [median(seconds) for seconds in zip(*rounds, strict=True)]
