"""Encoding jobs into shards, with a progress bar."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from sentifuse.cache.keys import Recipe
from sentifuse.cache.shards import write_shard
from sentifuse.pipeline.fixes import reader_version
from sentifuse.pipeline.settings import Extractor, FeatureSettings
from sentifuse.pipeline.tasks import Job, Outcome, plan_tasks, run_jobs

# The most work that an interrupted run loses, besides the tasks under way. It doubles with each shard.
FIRST_SHARD_SECONDS, SHARD_SECONDS = 4, 30
SHARD_BYTES = 64 * 2**20
CRASHED = "its worker crashed on it"


def extract(
    title: str,
    settings: FeatureSettings,
    recipe: Recipe,
    jobs: Sequence[Job],
    folder: Path,
    here: Callable[[FeatureSettings], Extractor] | None = None,
    check: Callable[[Iterable[str]], None] = lambda _: None,
) -> dict[str, str]:
    """Write the jobs' rows to new shards in `folder`. Returns the reasons of those that failed for now, by key.

    With `here`, which gives a loaded extractor, the work is done in this process and not on a cluster.
    `check` is given the keys of rows before they are stored, and may refuse them by raising.
    """
    tasks = plan_tasks(settings, jobs)
    if here or settings.reads == "table":  # which has nothing to compute, and is not worth starting a process for
        extractor = here(settings) if here else settings.load()
        outcomes = (run_jobs(extractor, task) for task in tasks)
    else:
        from sentifuse.pipeline.cluster import run_tasks

        outcomes = run_tasks(settings, tasks)

    sizes = {job.key: job.size for job in jobs}
    failed: dict[str, str] = {}
    pending = Outcome()
    done, pending_bytes, seconds, last_write = 0, 0, FIRST_SHARD_SECONDS, time.monotonic()

    def write_pending() -> None:
        if pending.rows or pending.unreadable:
            write_shard(folder, recipe, pending.rows, pending.unreadable, reader_version(settings))
        pending.rows, pending.unreadable = {}, {}

    with progress_bar(transient=bool(here)) as progress, closing(outcomes):
        bar = progress.add_task(title, total=sum(sizes.values()), count=f"0/{len(jobs)} rows")
        try:
            for outcome in outcomes:
                keys = [*outcome.rows, *outcome.unreadable, *outcome.failed, *outcome.crashed]
                check(keys)
                pending.rows |= outcome.rows
                pending.unreadable |= outcome.unreadable
                failed |= outcome.failed
                if outcome.crashed:  # recorded for no reader, so that the next extraction tries it again
                    write_shard(folder, recipe, {}, dict.fromkeys(outcome.crashed, CRASHED))
                pending_bytes += sum(steps.nbytes for row in outcome.rows.values() for steps in row.values())
                if pending_bytes > SHARD_BYTES or time.monotonic() - last_write > seconds:
                    write_pending()
                    pending_bytes, seconds, last_write = 0, min(2 * seconds, SHARD_SECONDS), time.monotonic()
                done += len(keys)
                progress.update(bar, advance=sum(sizes[key] for key in keys), count=f"{done}/{len(jobs)} rows")
        finally:
            write_pending()
    return failed


def progress_bar(transient: bool = False) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        TextColumn("spent"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=(console := Console(stderr=True)),
        transient=transient,
        disable=transient and not console.is_terminal,
        refresh_per_second=2,
        speed_estimate_period=300,
    )
