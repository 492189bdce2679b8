"""Training all the seeds of a run, and counting their epochs as they go."""

import math
import mmap
import os
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sentifuse.fusion.training.cuda_graphs import is_replayed
from sentifuse.fusion.training.cuda_streams import MOST_STREAMS, finish_on_streams
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.trainer import TrainedSeed, fit, fit_stepwise, solved_for
from sentifuse.fusion.training.workers import for_each_seed, use_one_thread
from sentifuse.machine import worker_count

Epochs = NDArray[np.float64]  # (..., 2): the epochs that each seed has done, and the fewest that it will take


def shared_epochs(*shape: int) -> Epochs:
    """Zeros, in memory that forked workers share."""
    count = 2 * math.prod(shape)
    return np.frombuffer(mmap.mmap(-1, 8 * max(1, count)), count=count).reshape(*shape, 2)


def fit_seeds(
    data: RunData, epochs: Epochs | None = None, on_progress: Callable[[], None] = lambda: None
) -> Iterator[TrainedSeed]:
    """Yield the trained seeds in order. `on_progress` is called often as `epochs` fills, and only in this process."""
    run, parent = data.run, os.getpid()
    counts = shared_epochs(run.seeds) if epochs is None else epochs
    # Once, before the workers part: load the head's code, and solve its linear model.
    use_one_thread(data.device)
    run.model.build(data.widths, data.objective.width)
    for refit in {False, run.refit}:
        solved_for(data, run, refit)

    def on_step(seed: int, done: float, fewest: int) -> None:
        counts[seed] = done, fewest
        if os.getpid() == parent:
            on_progress()

    if not is_replayed(run, data.device):
        yield from for_each_seed(lambda s: fit(data, run, s, partial(on_step, s)), run, data.device, on_progress)
        return
    at_once = min(worker_count(MOST_STREAMS), MOST_STREAMS)
    for first in range(0, run.seeds, at_once):
        seeds = range(run.seeds)[first : first + at_once]
        yield from finish_on_streams([fit_stepwise(data, run, seed, partial(on_step, seed)) for seed in seeds])
