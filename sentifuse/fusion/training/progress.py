"""Showing how far a run's training has come, and estimating the time that is left."""

import time
from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.seeds import Epochs, fit_seeds, shared_epochs
from sentifuse.fusion.training.trainer import TrainedSeed
from sentifuse.progress import StatusLine


def expected_epochs(epochs: Epochs, most: int, patience: int) -> float:
    """Estimate the epochs of all seeds. Early stopping hides the true number, so the finished seeds are the guide."""
    done, fewest = epochs.T
    started, finished = done > 0, (done > 0) & (done >= fewest)
    if finished.any():
        typical = done[finished].mean()
    else:  # a seed that is still running will probably find a better epoch yet
        typical = min(most, fewest[started].mean() + patience) if started.any() else most
    return float(np.where(finished, done, np.maximum(fewest, typical)).sum())


class TrainingProgress:
    """The status line of one run, over all its seeds and all its `rounds`: the main training and each fold."""

    def __init__(self, title: str, run: RunSettings, rounds: int) -> None:
        self.title, self.run = title, run
        self._epochs = shared_epochs(rounds, run.seeds)
        self._line, self._started = StatusLine(), time.monotonic()

    def fit_seeds(self, data: RunData, number: int) -> Iterator[TrainedSeed]:
        """Train this round. The line is cleared before each seed is yielded, so the caller can print."""
        try:
            for trained in fit_seeds(data, self._epochs[number], self._update):
                self._line.clear()
                yield trained
        finally:
            self._line.clear()

    def _update(self) -> None:
        if not self._line.is_due or not (done := self._epochs[..., 0].sum()):
            return
        expected = expected_epochs(self._epochs.reshape(-1, 2), self.run.epochs, self.run.patience)
        spent = time.monotonic() - self._started
        left = spent * (expected - done) / done
        times = f"{timedelta(seconds=round(spent))} spent, about {timedelta(seconds=round(left))} left"
        self._line.show(f"{self.title}: {done:.0f} of about {expected:.0f} epochs over all seeds, {times}")
