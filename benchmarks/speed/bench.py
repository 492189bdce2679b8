"""What every part shares: workspaces, the baselines' processes, and the lines that are printed."""

import csv
import json
import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.timing import whole_process
from sentifuse.manifests.utterances import Manifest
from sentifuse.workspace.config.presets import fit_preset

ROOT = Path(__file__).parents[2]
BASELINES = [sys.executable, "-m", "benchmarks.speed.baselines"]


@dataclass(frozen=True)
class Cost:
    """Of a job, in seconds."""

    start_up: float
    steady: float
    flops: float = 0.0  # in its matrix products and convolutions, where they were counted
    gigabytes: float = 0.0

    @classmethod
    def through(cls, small: tuple[float, float], large: tuple[float, float], gigabytes: float = 0.0) -> "Cost":
        """From two whole processes, each as its share of the job and its seconds."""
        steady = (large[1] - small[1]) / (large[0] - small[0])
        return cls(small[1] - small[0] * steady, steady, gigabytes=gigabytes)

    def at(self, share: float) -> float:
        return self.start_up + share * self.steady


def preset_features(preset: str, *names: str, **changes: object) -> dict[str, dict]:
    features = fit_preset(preset, [], "en", {}, {}, Manifest([])).features
    return {n: {k: v for k, v in features[n].items() if k not in ("about", "stream")} | changes for n in names}


def evenly_spaced(rows: Sequence, count: int) -> list:
    return [rows[i * len(rows) // count] for i in range(count)] if count < len(rows) else list(rows)


def write_rows(path: Path, rows: Sequence[dict]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def set_params(workspace: Path, **sections: dict) -> None:
    YAML().dump(YAML(typ="safe").load(workspace / "params.yaml") | sections, workspace / "params.yaml")


class Bench:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        (pool := options.folder / "pool").mkdir(parents=True, exist_ok=True)
        self.pool, self._scratch = pool, tempfile.TemporaryDirectory(dir=options.folder)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch.name))

    def rows(self, labels: Path, most: int | None = None) -> list[dict]:
        with labels.open(encoding="utf-8-sig", newline="") as file:
            return evenly_spaced(list(csv.DictReader(file)), min(most or self.options.rows, self.options.rows))

    def workspace(self, rows: Sequence[dict], features: dict, media: Path | None = None, timed: bool = False) -> Path:
        """One that is not to be timed has its features extracted, from the rows of earlier ones where it can."""
        labels = write_rows((folder := self.new_folder()) / "label.csv", rows)
        more = ["--media", media] if media else []
        whole_process(folder, "sentifuse", "init", "workspace", "--labels", labels, "--language", "en", *more)
        runs = {"ridge": {"head": "ridge", "streams": {"text": list(features)}}}
        set_params(workspace := folder / "workspace", features=features, runs=runs)
        if not timed:
            self._extract_pooled(workspace)
        return workspace

    @cached_property
    def mosi(self) -> Path:
        """With the `best` preset's gcmn and mcaf, ready to train."""
        labels = write_rows((folder := self.new_folder()) / "label.csv", self.rows(self.options.mosi))
        tables = [word for table in self.options.table for word in ("--table", table)]
        command = ["sentifuse", "init", workspace := folder / "workspace", "--labels", labels, *tables]
        whole_process(Path.cwd(), *command, "--dataset", "mosi", "--preset", "best")
        params = YAML(typ="safe").load(workspace / "params.yaml")
        features = {name: f for name, f in params["features"].items() if name in ("roberta", "bert") or "file" in f}
        set_params(workspace, features=features, runs={name: params["runs"][name] for name in ("gcmn", "mcaf")})
        self._extract_pooled(workspace)
        return workspace

    def mosi_with(self, **sections: dict) -> Path:
        shutil.copytree(self.mosi, copy := self.new_folder() / "workspace", symlinks=True)
        set_params(copy, **sections)
        return copy

    def mosi_section(self, name: str) -> dict:
        return YAML(typ="safe").load(self.mosi / "params.yaml")[name]

    def _extract_pooled(self, workspace: Path) -> None:
        (workspace / ".sentifuse").mkdir()
        (workspace / ".sentifuse" / "pool").symlink_to(self.pool)
        whole_process(workspace, "dvc", "repro", "extract")

    def keep(self, workspace: Path) -> None:
        shutil.copytree(workspace / ".sentifuse" / "pool", self.pool, dirs_exist_ok=True)

    def baseline(self, name: str, /, **job: object) -> Cost:
        """One of baselines.py, in a process of its own. Its exit is not counted."""
        found = self.script(BASELINES, name, seconds=self.options.seconds, **job)
        return Cost(found["start_up"], found["steady"], found["flops"])

    def script(self, command: list, name: str, environment: dict[str, str] | None = None, /, **job: object) -> dict:
        """It is given a name and a JSON file of arguments, and writes its findings over that file."""
        (path := self.new_folder() / "job.json").write_text(json.dumps(job, default=str))
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        finished = whole_process(path.parent, *command, name, path, PYTHONPATH=paths, **environment or {})
        return json.loads(path.read_text()) | {"whole": finished.seconds}

    def peer(self, name: str, environment: dict[str, str] | None = None, **job: object) -> dict:
        return self.script([self.options.peers, "-m", "benchmarks.speed.peers"], name, environment, **job)

    @cached_property
    def peak(self) -> float:
        """Operations a second in large matrix products, on all cores, in bf16 where the CPU has it and else in fp32."""
        return self.script(BASELINES, "peak")["flops"]

    def ours(self, title: str, cost: Cost, small: float, flops: float = 0.0) -> str:
        times = f"small {cost.at(small):6.1f} s  large {cost.at(1):7.1f} s  steady {cost.steady:7.1f} s"
        ceiling = f"  {flops / self.peak / cost.steady:.0%} of {self.peak / 1e9:.0f} GFLOP/s" if flops else ""
        return f"\n{title}\n  {'sentifuse':52}{times}  {cost.gigabytes:.1f} GB{ceiling}"


def beside(title: str, theirs: Cost, ours: Cost, small: float) -> str:
    ratios = theirs.at(small) / ours.at(small), theirs.at(1) / ours.at(1), theirs.steady / ours.steady
    return (
        f"  {title:52}"
        + "small {:6.1f} x  large {:7.1f} x  steady {:7.1f} x".format(*ratios)
        + f"  {theirs.at(1):,.0f} s"
    )
