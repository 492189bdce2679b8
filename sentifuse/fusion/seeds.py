"""Training a run's seeds side by side, each on one thread.

The heads are too small to share one step well between threads. One thread a seed also
makes the numbers the same whatever the count of cores.
"""

import multiprocessing
import os
import pickle
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import torch

from sentifuse.fusion.data import Data
from sentifuse.fusion.settings import CustomHeadSettings, RunSettings
from sentifuse.fusion.trainer import Fit, fit, linear_path
from sentifuse.machine import worker_count

_inherited: list[tuple[Data, RunSettings]] = []  # in a worker: what it got from its parent, without a copy


def fit_seeds(data: Data, run: RunSettings) -> Iterator[Fit]:
    """Each seed's fit, in order. On a CPU this sets torch to one thread for the process."""
    if data.device.type == "cpu":
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # weight decay drives idle weights so near 0 that arithmetic on them crawls
    if run.has_linear_path:
        linear_path(data, run.model.axis)  # solved once, before the workers part
    # Forking shares the data for free, but is safe only on Linux and without CUDA.
    can_fork = sys.platform == "linux" and data.device.type == "cpu"
    # A debugger can't follow it either, and a head of the user's own may hold a breakpoint().
    can_fork &= sys.gettrace() is None and not isinstance(run.model, CustomHeadSettings)
    if not can_fork or (workers := _workers(run.seeds)) == 1:
        yield from (fit(data, run, seed) for seed in range(run.seeds))
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherited.append, ((data, run),))
    try:
        yield from map(pickle.loads, pool.map(_fit_inherited, range(run.seeds)))
    finally:
        pool.shutdown(cancel_futures=True)


def _workers(seeds: int) -> int:
    """The seeds that would be left over start with the first ones, so that no core is idle at the end."""
    cores = len(os.sched_getaffinity(0))
    return min(seeds, worker_count(cores + seeds % cores))


def _fit_inherited(seed: int) -> bytes:
    # Pickled here: multiprocessing would send each tensor through shared memory, with an open file for each.
    return pickle.dumps(fit(*_inherited[0], seed))
