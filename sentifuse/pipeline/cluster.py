"""Spreading tasks over a Dask cluster: one on this machine, or one that is running already."""

import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, Nanny, Scheduler, SpecCluster, as_completed, get_worker
from distributed.system import MEMORY_LIMIT

from sentifuse.errors import SentifuseError
from sentifuse.machine import (
    SCHEDULER_VARIABLE,
    WORKERS_VARIABLE,
    has_gpu_driver,
    is_held_to_cpu,
    tune_process,
    worker_count,
)
from sentifuse.pipeline.isolation import KILLED, run_isolated
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.pipeline.tasks import Job, Outcome, run_task

BYTES_PER_WORKER = 4 * 2**30
MOST_DEATHS = 12  # for each worker, with no task ending in between
THREAD_POOLS = ("OMP", "MKL", "OPENBLAS", "RAYON")
# oneDNN and torch keep a kernel for each shape. Nearly every clip has its own, so they would only fill the memory.
FEW_KERNELS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "16"}
LOOPBACK = "127.0.0.1"

Runner = Callable[[FeatureSettings, list[Job]], Outcome]


def run_tasks(settings: FeatureSettings, tasks: Sequence[list[Job]]) -> Generator[Outcome, None, None]:
    """Yield each task's outcome as it ends. Only a few run at once, so finished rows never pile up."""
    address = os.environ.get(SCHEDULER_VARIABLE)
    with existing_cluster(address) if address else _local_cluster(worker_environments(settings, len(tasks))) as client:
        waiting, suspects, deaths_in_a_row = deque(tasks), [], 0
        for jobs, outcome in _completed(client, run_task, settings, waiting, lambda: 2 * _count_workers(client)):
            deaths_in_a_row = 0 if outcome else deaths_in_a_row + 1
            if outcome:
                yield outcome
            elif deaths_in_a_row > MOST_DEATHS * _count_workers(client):
                raise SentifuseError(
                    "The workers keep dying, most likely for want of memory. "
                    f"Set {WORKERS_VARIABLE}=1, or choose a smaller model. What was encoded is kept."
                )
            elif len(jobs) > 1:  # halve the task until the row that kills its worker stands alone
                waiting.extend([jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]])
            else:
                suspects.append(jobs)
        # Dask blames every task that a dead worker held. So each is tried with no other under way.
        for jobs, outcome in _completed(client, run_isolated, settings, deque(suspects), lambda: 1):
            yield outcome or Outcome(failed={jobs[0].key: KILLED})


def _completed(
    client: Client,
    run: Runner,
    settings: FeatureSettings,
    waiting: deque[list[Job]],
    at_once: Callable[[], int],
) -> Iterator[tuple[list[Job], Outcome | None]]:
    """Work through `waiting`, which may grow meanwhile. A task whose worker died has no outcome."""
    running = as_completed(loop=client.loop)
    jobs_of: dict[Future, list[Job]] = {}
    while waiting or jobs_of:
        for _ in range(min(len(waiting), at_once() - len(jobs_of))):
            jobs = waiting.popleft()
            future = client.submit(_with_all_threads, run, settings, jobs, pure=False)
            jobs_of[future] = jobs
            running.add(future)
        future = next(running)
        try:
            outcome = future.result()
        except KilledWorker:
            outcome = None
        yield jobs_of.pop(future), outcome


def _with_all_threads(run: Runner, settings: FeatureSettings, jobs: list[Job]) -> Outcome:
    """A worker runs one task at a time, so torch gets its threads. Dask would leave torch with one."""
    if settings.uses_torch and (threads := get_worker().state.nthreads) > 1:
        import torch

        torch.set_num_threads(threads)
    return run(settings, jobs)


def _count_workers(client: Client) -> int:
    """Count the workers that the cluster has now. They may come and go."""
    return max(1, len(client.nthreads()))


@contextmanager
def existing_cluster(address: str) -> Iterator[Client]:
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SentifuseError(
            f"No Dask scheduler answers at {address}. Start it, or unset {SCHEDULER_VARIABLE}.\n{error}"
        ) from None
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
        yield client


def worker_environments(settings: FeatureSettings, tasks: int) -> list[dict[str, str]]:
    """The environment of each local worker: one for each core, as far as memory allows.

    Text needs only one to keep a GPU busy. Decoding clips and finding faces needs many, which then share the GPU.
    """
    gpus = _gpus() if settings.uses_torch else {}
    most = len(gpus) * max(1, min(gpus.values()) // BYTES_PER_WORKER) if gpus else CPU_COUNT
    fitting = 1 if gpus and settings.reads == "text" else min(most, CPU_COUNT, MEMORY_LIMIT // BYTES_PER_WORKER)
    count = min(tasks, worker_count(max(1, len(gpus), fitting)))
    return [{"CUDA_VISIBLE_DEVICES": list(gpus)[i % len(gpus)]} if gpus else {} for i in range(count)]


def _gpus() -> dict[str, int]:
    """Each GPU's bytes of memory, by its entry in CUDA_VISIBLE_DEVICES."""
    if is_held_to_cpu() or (sys.platform == "linux" and not has_gpu_driver()):
        return {}
    import torch  # here, since the workers would all wait for it

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {
        visible.split(",")[i] if visible else str(i): torch.cuda.get_device_properties(i).total_memory
        for i in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    }


@contextmanager
def _local_cluster(environments: list[dict[str, str]]) -> Iterator[Client]:
    threads = max(1, CPU_COUNT // len(environments))
    config: dict[str, object] = {
        "distributed.scheduler.allowed-failures": 0,
        "distributed.scheduler.worker-ttl": None,  # an encoder may hold the interpreter for minutes
        # In place of Dask's own, which allow one thread and make malloc hand each freed tensor back to the system.
        "distributed.nanny.pre-spawn-environ": {f"{pool}_NUM_THREADS": threads for pool in THREAD_POOLS},
        # Watching itself would take 5% of a core.
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.tick.limit": "1h",
        "distributed.admin.system-monitor.interval": "60s",
        "distributed.scheduler.work-stealing-interval": "1s",
        "distributed.scheduler.active-memory-manager.start": False,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    scheduler = {"host": LOOPBACK, "port": 0, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    worker = {
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "nthreads": 1,
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
    }
    with (
        dask.config.set(config),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": scheduler},
            workers={
                i: {"cls": Nanny, "options": worker | {"env": FEW_KERNELS | env}} for i, env in enumerate(environments)
            },
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(tune_process)
        yield client
