"""Extraction through a real Dask cluster."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import Shard
from sentifuse.pipeline import cluster
from sentifuse.pipeline.cluster import worker_environments
from sentifuse.pipeline.extraction import CRASHED, encode_jobs, write_shards
from sentifuse.pipeline.extractors.speech import SpeechSettings
from sentifuse.pipeline.extractors.text import TextSettings
from sentifuse.pipeline.isolation import KILLED
from sentifuse.pipeline.settings import FeatureSettings, Unreadable
from sentifuse.pipeline.tasks import MOST_HELD_BYTES, Job, run_jobs


class Moody:
    """Gives its process's id, except for some texts."""

    def __init__(self, settings):
        pass

    def read(self, turns):
        if ending := {"crash": signal.SIGSEGV, "killed": signal.SIGKILL}.get(turns[0]):
            os.kill(os.getpid(), ending)
        if turns == ("no memory",):
            os.write(2, b"terminate called after throwing an instance of 'std::bad_alloc'\n")
            os.abort()
        if error := {"broken": Unreadable, "disk": OSError}.get(turns[0]):
            raise error(turns[0])

    def encode(self, inputs):
        return [{"mean": np.full((1, 1), os.getpid(), dtype=np.float32)} for _ in inputs]


@dataclass(frozen=True)
class MoodySettings(FeatureSettings):
    reads = "text"
    uses_torch = False
    rows_per_task = 3

    def load(self):
        return Moody(self)


def test_bad_rows_of_every_kind_leave_the_others_unharmed(tmp_path):
    good = [f"good{i}" for i in range(9)]
    jobs = [Job(text, (text,), 1) for text in [*good, "crash", "killed", "no memory", "broken", "disk"]]
    outcomes = list(encode_jobs("moody", MoodySettings(), jobs))
    write_shards(outcomes, tmp_path, Recipe("moody", 1, {}), "")
    failed = {key: reason for outcome in outcomes for key, reason in outcome.failed.items()}
    shards = [Shard(path) for path in tmp_path.iterdir()]
    rows = {key: views["mean"] for shard in shards for key, views in shard.rows(good).items()}
    assert sorted(rows) == good
    assert os.getpid() not in [values.item() for values in rows.values()]
    assert {key: reason for shard in shards for key, reason in shard.missing.items()} == {
        "broken": "broken",
        "crash": CRASHED,
    }
    assert failed == {"disk": "disk", "killed": KILLED, "no memory": KILLED}


@pytest.mark.parametrize(
    ("kind", "cores", "each"), [(TextSettings, 16, 1), (SpeechSettings, 16, 3), (SpeechSettings, 1, 1)]
)
def test_each_visible_gpu_gets_a_worker_and_for_clips_as_many_as_fit(monkeypatch, kind, cores, each):
    monkeypatch.setattr("sentifuse.pipeline.cluster.CPU_COUNT", cores)
    monkeypatch.setattr("sentifuse.pipeline.cluster.MEMORY_LIMIT", 128 * 2**30)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=12 * 2**30))
    monkeypatch.setattr("sentifuse.machine.GPU_DRIVERS", [Path(__file__)])
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.delenv("SENTIFUSE_WORKERS", raising=False)
    environments = worker_environments(kind(model="any"), tasks=9)
    assert environments == each * [{"CUDA_VISIBLE_DEVICES": "3"}, {"CUDA_VISIBLE_DEVICES": "5"}]


def test_long_clips_of_one_task_are_not_all_held_at_once():
    class Counting:
        def read(self, turns):
            return np.zeros(MOST_HELD_BYTES // 2 + 1, np.uint8)

        def encode(self, inputs):
            return [len(inputs)] * len(inputs)

    assert list(run_jobs(Counting(), [Job(str(n), (), 1) for n in range(5)]).rows.values()) == [2, 2, 2, 2, 1]


def test_workers_keep_few_kernels_though_their_parent_keeps_many(monkeypatch):
    monkeypatch.setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    with cluster._local_cluster([{}]) as client:
        assert list(client.run(os.getenv, "ONEDNN_PRIMITIVE_CACHE_CAPACITY").values()) == ["64"]
