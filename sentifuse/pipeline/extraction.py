"""Encoding rows with a progress bar, and writing the results to shards as they come."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import write_shard
from sentifuse.pipeline.settings import Extractor, FeatureSettings
from sentifuse.pipeline.tasks import Job, Outcome, plan_tasks, run_jobs
from sentifuse.progress import progress_bar

# The most work that an interrupted run loses, besides the tasks under way. It doubles with each shard.
FIRST_SHARD_SECONDS, SHARD_SECONDS = 4, 30
SHARD_BYTES = 64 * 2**20
CRASHED = "its worker crashed on it"

Loader = Callable[[FeatureSettings], Extractor]


def encode_jobs(
    title: str, settings: FeatureSettings, jobs: Sequence[Job], load: Loader | None = None
) -> Generator[Outcome, None, None]:
    """Yield each task's outcome. The work runs on a Dask cluster, or in this process if `load` is given."""
    sizes, done = {job.key: job.size for job in jobs}, 0
    settings, tasks = settings.for_job(size := sum(sizes.values())), plan_tasks(settings, jobs)
    if load or not settings.needs_cluster(size):
        local = load(settings) if load else settings.load()
        outcomes = (run_jobs(local, task) for task in tasks)
    else:
        from sentifuse.pipeline.cluster import run_tasks  # here, since Dask is slow to import

        outcomes = run_tasks(settings, tasks)

    with progress_bar(transient=load is not None) as progress, closing(outcomes):
        bar = progress.add_task(title, total=size, count=f"0/{len(jobs)} rows")
        for outcome in outcomes:
            yield outcome
            done += len(outcome.keys)
            progress.update(bar, advance=sum(sizes[key] for key in outcome.keys), count=f"{done}/{len(jobs)} rows")


def write_shards(outcomes: Iterable[Outcome], folder: Path, recipe: Recipe, reader: str) -> None:
    """Store the rows, and the reasons of unreadable ones. If `outcomes` raises, what came before is still stored."""
    pending = Outcome()
    pending_bytes, seconds, last_write = 0, FIRST_SHARD_SECONDS, time.monotonic()

    def write_pending() -> None:
        if pending.rows or pending.unreadable:
            write_shard(folder, recipe, pending.rows, pending.unreadable, reader)
        pending.rows, pending.unreadable = {}, {}

    try:
        for outcome in outcomes:
            pending.rows |= outcome.rows
            pending.unreadable |= outcome.unreadable
            if outcome.crashed:  # stored without a reader, so that the next extraction tries these rows again
                write_shard(folder, recipe, {}, dict.fromkeys(outcome.crashed, CRASHED))
            pending_bytes += sum(steps.nbytes for row in outcome.rows.values() for steps in row.values())
            if pending_bytes > SHARD_BYTES or time.monotonic() - last_write > seconds:
                write_pending()
                pending_bytes, seconds, last_write = 0, min(2 * seconds, SHARD_SECONDS), time.monotonic()
    finally:
        write_pending()
