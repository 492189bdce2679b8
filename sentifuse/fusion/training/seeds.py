"""Working on a run's seeds side by side, each in a process with one thread.

The heads are too small to share one step well between threads, and one batched model for all seeds would tie their
random numbers together. One thread a seed also gives the same numbers on any number of cores.
"""

import mmap
import multiprocessing
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.trainer import TrainedSeed, fit, solved_for
from sentifuse.machine import worker_count

Result = TypeVar("Result")
Epochs = NDArray[np.float64]  # (seeds, 2): the epochs that each seed has done, and the fewest that it will take

POLL_SECONDS = 0.25

_inherited: list[Callable[[int], object]] = []  # in a worker: what it got from its parent, without a copy


def fit_seeds(
    data: RunData, run: RunSettings, on_progress: Callable[[Epochs], None] = lambda _: None
) -> Iterator[TrainedSeed]:
    """Yield the trained seeds in order. `on_progress` is called often, and only in this process."""
    _use_one_thread(data.device)
    for refit in {False, run.refit}:
        solved_for(data, run, refit)  # once, before the workers part
    epochs = np.frombuffer(mmap.mmap(-1, 16 * run.seeds)).reshape(-1, 2)  # memory that forked workers share
    parent = os.getpid()

    def on_step(seed: int, done: float, fewest: int) -> None:
        epochs[seed] = done, fewest
        if os.getpid() == parent:
            on_progress(epochs)

    def train(seed: int) -> TrainedSeed:
        trained = fit(data, run, seed, partial(on_step, seed))
        total = len(trained.history) + (trained.best_epoch if run.refit else 0)
        on_step(seed, total, total)
        return trained

    return for_each_seed(train, run.seeds, data, lambda: on_progress(epochs))


def for_each_seed(
    work: Callable[[int], Result], seeds: int, data: RunData, while_waiting: Callable[[], None] = lambda: None
) -> Iterator[Result]:
    """Yield `work(seed)` for each seed, in order. On a CPU this sets torch to one thread for the process."""
    _use_one_thread(data.device)
    # Forking shares the data for free, but is safe only on Linux and without CUDA.
    can_fork = sys.platform == "linux" and data.device.type == "cpu"
    # A debugger can't follow it either, and a head of the user's own may hold a breakpoint().
    can_fork &= sys.gettrace() is None and not isinstance(data.run.model, CustomHeadSettings)
    if not can_fork or (workers := _workers(seeds)) == 1:
        yield from map(work, range(seeds))
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherited.append, (work,))
    try:
        for future in [pool.submit(_do_inherited, seed) for seed in range(seeds)]:
            while not wait([future], POLL_SECONDS).done:
                while_waiting()
            while_waiting()
            yield pickle.loads(future.result())
    finally:
        pool.shutdown(cancel_futures=True)


def _use_one_thread(device: torch.device) -> None:
    if device.type == "cpu":
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # weight decay drives idle weights so near 0 that arithmetic on them crawls


def _workers(seeds: int) -> int:
    """One worker for each core, plus one for each seed that would be left over, so no core idles at the end."""
    cores = len(os.sched_getaffinity(0))
    return min(seeds, worker_count(cores + seeds % cores))


def _do_inherited(seed: int) -> bytes:
    # Pickled here: multiprocessing would send each tensor through shared memory, with an open file for each.
    return pickle.dumps(_inherited[0](seed))
