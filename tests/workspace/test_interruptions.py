"""Extractions that are cut short, and clusters that lose workers."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

from sentifuse.cache.shards import Shard
from sentifuse.cache.store import Store
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.settings import RunSettings
from sentifuse.manifests.utterances import Manifest
from sentifuse.workspace.commands.init import init_workspace
from sentifuse.workspace.runs.cluster_training import Round, fit_on_cluster
from tests.workspace.driver import Driver, wait_for, write_rows

ROWS = 160
# It notes who is at work, holds the last rows back while there is a file `hold`, fails while there is `trouble`,
# and takes its process down, as a decoder can, while there is `crash`. While there is `memory`, it is killed.
EXTRACTOR = """
import os, pathlib, time
import numpy as np
from sentifuse.pipeline.extractors.text import TextSettings

HERE = pathlib.Path(__file__).parent

class Slow:
    def __init__(self, model=None):
        self.encoder = model and TextSettings(model=model).load()

    def __call__(self, text):
        (HERE / f"pid-{os.getpid()}").touch()
        number = len(text)
        if (HERE / "hold").exists():
            time.sleep(0.1)
        while number < 20 and (HERE / "hold").exists():
            time.sleep(0.05)
        if number == 50 and (HERE / "trouble").exists():
            raise OSError("the disk is away")
        if number == 60 and (HERE / "crash").exists():
            os.abort()
        if number == 70 and (HERE / "memory").exists():
            os.kill(os.getpid(), 9)
        state = self.encoder.encode([text])[0]["mean"][0] if self.encoder else np.zeros(5000)
        return np.append(number, state)
"""
HEAD = """
import os, pathlib, torch
from sentifuse import Output

class Noted(torch.nn.Module):
    def __init__(self, widths):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(widths["text"], 1))

    def forward(self, batch):
        if batch.targets is not None:
            pathlib.Path(f"trained.{os.getpgid(0)}").touch()
        return Output(self.layers(batch.streams["text"][:, -1])[:, 0])
"""
SOME_RUN = {"model": HEADS["late"](), "streams": {"text": ("slow",)}, "seeds": 1}


@pytest.fixture
def slow(tmp_path, monkeypatch):
    monkeypatch.setenv("SENTIFUSE_WORKERS", "2")
    splits = ["train", "valid"] * (ROWS // 2)
    rows = [{"dialogue": n, "text": "a" * n, "label": n, "split": split} for n, split in enumerate(splits, start=1)]
    init_workspace(tmp_path, write_rows(tmp_path / "labels.csv", rows))
    (tmp_path / "slow.py").write_text(EXTRACTOR)
    driver = Driver(tmp_path)
    with driver.params() as params:
        params["features"] = {"slow": {"extractor": "slow.py:Slow", "reads": "text"}}
        params["runs"] = {"ridge": {"head": "ridge", "streams": {"text": "slow"}}}
    return driver


@pytest.fixture
def encoding(slow, tiny_bert):
    """The same, with a real encoder in each worker."""
    with slow.params() as params:
        params["features"]["slow"]["options"] = {"model": tiny_bert}


def pooled(driver):
    return sum(len(Shard(path).keys) for path in driver.root.glob(".sentifuse/pool/*/*.h5"))


def check_whole(driver):
    rows = Store(driver.root / "cache/slow").read("mean")
    assert {id_: values[0, 0] for id_, values in rows.items()} == {f"{n}/1": n for n in range(1, ROWS + 1)}


def kill(process, how=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, how)


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_the_next_run_goes_on_where_a_killed_one_stopped(slow, how):
    (slow.root / "hold").touch()
    process = slow.start("dvc", "repro", "extract", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        wait_for(lambda: pooled(slow))
        kill(process, how)
        assert process.wait(60)
    finally:
        kill(process)
    (slow.root / "hold").unlink()
    kept = pooled(slow)
    assert 0 < kept < ROWS
    slow.forks = True
    assert slow.repro("extract").counts == {"slow": (ROWS - kept, kept, 0)}
    check_whole(slow)


def test_a_write_that_fails_as_on_a_full_disk_leaves_nothing_broken(slow):
    slow.forks = True
    slow.repro("manifest")
    output = slow.run("sh", "-c", "ulimit -f 1000; sentifuse stage extract slow", fails=True)
    assert "File too large" in output
    assert not list(slow.root.glob(".sentifuse/pool/*/.*.tmp"))
    kept = pooled(slow)
    assert slow.repro("extract").counts == {"slow": (ROWS - kept, kept, 0)}
    check_whole(slow)


@pytest.mark.parametrize(
    ("cause", "said"),
    [
        ("trouble", "(the disk is away): 50/1"),
        pytest.param("memory", "for want of memory): 70/1", marks=pytest.mark.slow),
    ],
)
def test_a_passing_failure_stops_the_stage_and_is_tried_again(slow, cause, said):
    slow.forks = cause == "trouble"
    (slow.root / cause).touch()
    assert said in slow.repro("extract", fails=True).output
    (slow.root / cause).unlink()
    slow.forks = True
    assert slow.repro("extract").counts == {"slow": (1, ROWS - 1, 0)}


def test_a_row_that_crashes_its_worker_does_not_stop_the_others(slow):
    (slow.root / "crash").touch()
    repro = slow.repro("extract")
    assert repro.counts == {"slow": (ROWS - 1, 0, 1)}
    assert "60/1 is masked: its worker crashed on it" in repro.output
    (slow.root / "crash").unlink()
    slow.forks = True
    assert slow.repro("--force", "extract").counts == {"slow": (1, ROWS - 1, 0)}


def check_training_on_the_cluster(driver, worker, monkeypatch):
    """A user's own head, with folds, is trained by the worker alone, and to the numbers that it gets here."""
    (driver.root / "head.py").write_text(HEAD)
    with driver.params() as params:
        run = {"head": "head.py:Noted", "streams": {"text": "slow"}, "seeds": 2, "epochs": 2, "folds": 3}
        params["runs"] = {"own": run}
    driver.forks = True
    driver.run("sentifuse", "train", "own")
    assert {int(path.suffix[1:]) for path in driver.root.glob("trained.*")} == {worker.pid}
    on_cluster = (driver.root / "runs/own/predictions.csv").read_bytes()

    unseen = Round(Manifest([]), {"slow": (driver.root / "cache/slow", "another index")}, RunSettings(**SOME_RUN))
    assert fit_on_cluster(os.environ["SENTIFUSE_SCHEDULER"], "unseen", [unseen]) == {}

    monkeypatch.delenv("SENTIFUSE_SCHEDULER")
    shutil.rmtree(driver.root / "runs")
    driver.run("sentifuse", "train", "own")
    assert len(list(driver.root.glob("trained.*"))) == 2
    assert (driver.root / "runs/own/predictions.csv").read_bytes() == on_cluster


@pytest.mark.slow
def test_a_running_cluster_extracts_and_trains_though_a_worker_is_killed(slow, encoding, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD", "spawn")
    elsewhere, loopback = Driver(tmp_path_factory.mktemp("node")), ["--host", "127.0.0.1", "--no-dashboard"]
    loopback += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", found := elsewhere.root / "scheduler.json"]
    processes = [elsewhere.start("dask", "scheduler", "--port", 0, *loopback)]
    try:
        wait_for(lambda: found.exists() and found.read_text().endswith("}"))
        monkeypatch.setenv("SENTIFUSE_SCHEDULER", json.loads(found.read_text())["address"])
        processes += [elsewhere.start("dask", "worker", "--nthreads", 1, *loopback) for _ in range(2)]
        (slow.root / "hold").touch()
        processes.append(repro := slow.start("dvc", "repro", "extract", stdout=subprocess.PIPE, text=True))
        wait_for(lambda: len(list(slow.root.glob("pid-*"))) == 2)
        groups = {os.getpgid(int(path.name.removeprefix("pid-"))) for path in slow.root.glob("pid-*")}
        assert groups == {worker.pid for worker in processes[1:3]}
        kill(processes[1])
        (slow.root / "hold").unlink()
        assert f"slow: {ROWS} encoded, 0 reused, 0 missing" in repro.communicate(timeout=120)[0]
        check_training_on_the_cluster(slow, processes[2], monkeypatch)
    finally:
        for process in processes:
            kill(process)
    check_whole(slow)
