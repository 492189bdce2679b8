"""Tasks: the groups of rows that a worker encodes at a time."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sentifuse.cache.shards import Views
from sentifuse.pipeline.settings import Extractor, FeatureSettings, Unreadable

MOST_HELD_BYTES = 32 * 2**20  # of decoded content, so that a task of long clips needs no more memory than one does
ONE_AT_A_TIME = threading.Lock()  # a worker with several threads still has one extractor, and one random state


@dataclass(frozen=True, slots=True)
class Job:
    """One row to encode."""

    key: str
    turns: tuple[Any, ...]  # each turn's text, clip or table row
    size: int  # in any unit that grows with the work


@dataclass
class Outcome:
    """What became of some jobs, by key."""

    rows: dict[str, Views] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # the content's own fault: worth remembering
    failed: dict[str, str] = field(default_factory=dict)  # the disk's, the memory's or the network's: worth another try
    crashed: list[str] = field(default_factory=list)  # made their process crash, even when alone in it

    @property
    def keys(self) -> list[str]:
        return [*self.rows, *self.unreadable, *self.failed, *self.crashed]


def plan_tasks(settings: FeatureSettings, jobs: Sequence[Job]) -> list[list[Job]]:
    """Group jobs of similar size into tasks. The largest go first, so no worker is left with a long one at the end."""
    ordered = sorted(jobs, key=lambda job: (-job.size, job.key))
    kept_layers = len(settings.views) // len(settings.pooling) - 1  # a task holds every step of each
    rows = max(1, settings.rows_per_task // (1 + kept_layers // 8))
    return [ordered[i : i + rows] for i in range(0, len(ordered), rows)]


@lru_cache(maxsize=1)
def _extractor(settings: FeatureSettings) -> Extractor:
    return settings.load()


def run_task(settings: FeatureSettings, jobs: Sequence[Job]) -> Outcome:
    with ONE_AT_A_TIME:
        return run_jobs(_extractor(settings), jobs)


def run_jobs(extractor: Extractor, jobs: Sequence[Job]) -> Outcome:
    outcome, held = Outcome(), 0
    inputs: dict[str, Any] = {}
    for job in jobs:
        try:
            inputs[job.key] = extractor.read(job.turns)
            held += _bytes(inputs[job.key])
        except Unreadable as reason:
            outcome.unreadable[job.key] = str(reason)
        except (OSError, MemoryError) as error:
            outcome.failed[job.key] = str(error) or "out of memory"
        if inputs and (held > MOST_HELD_BYTES or job is jobs[-1]):
            outcome.rows.update(zip(inputs, extractor.encode(list(inputs.values())), strict=True))
            inputs, held = {}, 0
    return outcome


def _bytes(content: Any) -> int:
    return sum(map(_bytes, content)) if isinstance(content, list) else getattr(content, "nbytes", 0)
