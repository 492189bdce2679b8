"""Working on variants, folds and seeds side by side, each in a forked process with one thread.

The heads are too small to share one step well between threads, and one batched model for all seeds would tie their
random numbers together. One thread a seed also gives the same numbers on any number of cores.
"""

import multiprocessing
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from typing import TypeVar

import torch

from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.machine import running_stage, worker_count

Result = TypeVar("Result")

POLL_SECONDS = 0.25
FEWEST_CORES = 4  # for each fold or variant. It holds its own copy of the features, and memory comes with cores

# In a worker: the work that it got from its parent, without a copy, and its share of the cores.
_inherited: list[tuple[Callable[[int], object], int]] = []


def for_each_seed(
    work: Callable[[int], Result],
    run: RunSettings,
    device: torch.device,
    while_waiting: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """Yield `work(seed)` for each seed, in order."""
    workers = _cores() if _can_fork([run], device) else 1
    if workers > 1 and not _inherited:  # one more for each seed that would be left over, so no core idles at the end
        workers = worker_count(workers + run.seeds % workers)
    return _side_by_side(work, run.seeds, workers, device, while_waiting)


def for_each_training(work: Callable[[int], Result], runs: Sequence[RunSettings], device: torch.device) -> list[Result]:
    """`work(n)` for each of these folds or variants. They run together if one's seeds would leave cores idle."""
    each = max([FEWEST_CORES, *(run.seeds for run in runs)])
    return list(_side_by_side(work, len(runs), _cores() // each if _can_fork(runs, device) else 1, device))


def use_one_thread(device: torch.device) -> None:
    if device.type == "cpu":
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # weight decay drives idle weights so near 0 that arithmetic on them crawls


def _cores() -> int:
    return _inherited[-1][1] if _inherited else worker_count(len(os.sched_getaffinity(0)))


def _can_fork(runs: Sequence[RunSettings], device: torch.device) -> bool:
    """Forking shares the data for free, but is safe only on Linux and without CUDA.

    A debugger can't follow it either, and outside DVC a head of the user's own may hold a breakpoint().
    """
    may_break = not running_stage() and any(isinstance(run.model, CustomHeadSettings) for run in runs)
    return sys.platform == "linux" and device.type == "cpu" and sys.gettrace() is None and not may_break


def _side_by_side(
    work: Callable[[int], Result],
    count: int,
    workers: int,
    device: torch.device,
    while_waiting: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """On a CPU this sets torch to one thread for the process."""
    use_one_thread(device)
    if (workers := min(workers, count)) <= 1:
        yield from map(work, range(count))
        return
    inherited = (work, max(1, _cores() // workers))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherited.append, (inherited,))
    try:
        for future in [pool.submit(_do_inherited, number) for number in range(count)]:
            while not wait([future], POLL_SECONDS).done:
                while_waiting()
            while_waiting()
            yield pickle.loads(future.result())
    finally:
        pool.shutdown(cancel_futures=True)


def _do_inherited(number: int) -> bytes:
    """Pickled here: multiprocessing would send each tensor through shared memory, with an open file for each."""
    import cloudpickle  # which takes a user's head with a lambda in it too

    pickled: bytes = cloudpickle.dumps(_inherited[-1][0](number))
    return pickled
