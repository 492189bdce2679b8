"""A training step's losses: computing them, logging each by name, and saying which one stopped being a number."""

import math
from collections import defaultdict
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from sentifuse.cache.shards import Array
from sentifuse.errors import SentifuseError
from sentifuse.fusion.batch import Batch, Output, has_shape

TOTAL, PREDICTION = "train_loss", "prediction_loss"  # columns of the history. A head's own losses get OWN_PREFIX
OWN_PREFIX = "loss_"
EXPLODED = 1000  # times the first batch's loss
HIGH_LR = 0.1  # Adam moves a weight by about `lr` a step, so a lower one can't overflow without the loss growing first

Losses = dict[str, Tensor]  # scalars, by their columns in the history


class Diverged(SentifuseError):
    """The learning rate is so high that the loss is no longer a number."""


def compute_losses(output: Output, batch: Batch) -> Losses:
    """The prediction's loss, the head's own losses, and their sum. The head's output is checked first."""
    if not hasattr(output, "prediction"):
        raise SentifuseError(f"The head returned a {type(output).__name__}. Return sentifuse.Output(prediction).")
    if not has_shape(output.prediction, len(batch.ids), width := batch.objective.width):  # it might broadcast
        wanted = "(B,)" if width == 1 else f"(B, {width}), with a column for each of its `outputs`"
        raise SentifuseError(f"The head's prediction is {tuple(output.prediction.shape)}. Make it {wanted}.")
    if batch.phase and not output.losses:
        raise SentifuseError(f"The head gives no loss in its phase '{batch.phase}'. Return one in `losses` there.")
    main, own = batch.error(output.prediction).mean(), {}
    main = torch.zeros_like(main) if batch.phase else main
    for name, value in output.losses.items():
        if (loss := torch.as_tensor(value, device=main.device)).numel() != 1:
            raise SentifuseError(
                f"The head's loss '{name}' has the shape {tuple(loss.shape)}. Make it a scalar, as with .mean()."
            )
        own[OWN_PREFIX + (f"{batch.phase}: {name}" if batch.phase else name)] = loss.squeeze() if loss.ndim else loss
    return {TOTAL: main + sum(own.values()), PREDICTION: main, **own}


class LossLog:
    """Keeps each step's losses on the device until the epoch ends, so that no step waits for the host."""

    def __init__(self, seed: int, lr: float) -> None:
        self.seed, self.lr = seed, lr
        self._steps: list[tuple[list[str], Tensor, int]] = []
        self._totals: list[float] = []  # of the steps that have been checked

    def add(self, losses: Losses, gradient_norm: Tensor, rows: int) -> None:
        self._steps.append((list(losses), torch.stack([*losses.values(), gradient_norm]), rows))

    def end_epoch(self, epoch: int) -> dict[str, float]:
        """Return each loss's mean over the epoch's rows. Raise if any value was not finite."""
        steps, self._steps = self._steps, []
        values = iter(torch.cat([step for _, step, _ in steps]).tolist())
        means: dict[str, float] = defaultdict(float)
        all_rows = sum(rows for *_, rows in steps)
        for names, _, rows in steps:
            losses = {name: next(values) for name in names}
            self._check(losses, next(values), epoch)
            for name, value in losses.items():
                means[name] += value * rows / all_rows
        return dict(means)

    def check_validation(self, outputs: Array, epoch: int) -> None:
        for value in outputs[~np.isfinite(outputs)][:1]:
            self._stop(f"The head's prediction is {value} for a validation row", epoch)

    def _check(self, losses: dict[str, float], gradient_norm: float, epoch: int) -> None:
        """One bad value soon spoils every weight and loss, so it is the first bad step that shows the cause."""
        own = {name.removeprefix(OWN_PREFIX): x for name, x in losses.items() if name.startswith(OWN_PREFIX)}
        if not math.isfinite(losses[PREDICTION]):
            self._stop(f"The head's prediction is {losses[PREDICTION]}", epoch)
        for name, value in own.items():
            if not math.isfinite(value):
                self._stop(f"The head's loss '{name}' is {value}", epoch)
        self._totals.append(abs(losses[TOTAL]))
        if not math.isfinite(gradient_norm):
            sources = " or ".join(["prediction", *(f"loss '{name}'" for name in own)])
            self._stop(f"Every loss is finite, but the gradient of the head's {sources} is {gradient_norm}", epoch)

    def _stop(self, fault: str, epoch: int) -> NoReturn:
        place = f"in epoch {epoch} of seed {self.seed}"
        if self._totals and (self.lr > HIGH_LR or self._totals[-1] > EXPLODED * self._totals[0]):
            raise Diverged(f"Training diverged {place}. {fault}. Lower `lr` from {self.lr}.")
        raise SentifuseError(
            f"{fault} {place}. Look in the head for a division by 0, a log or square root of 0, "
            "or a mean or softmax over steps that are all masked."
        )
