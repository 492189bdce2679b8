"""The trainer of every head: AdamW, an EMA of the weights, and early stopping on the validation rows."""

import copy
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import nn

from sentifuse.device import training_step
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.cpu_layers import use_fast_cpu_layers
from sentifuse.fusion.training.cuda_graphs import CudaGraphStep
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.linear_path import CALIBRATION, build_head, solve_linear
from sentifuse.fusion.training.losses import TOTAL, Losses, LossLog, compute_losses
from sentifuse.fusion.training.optimiser import Optimiser
from sentifuse.fusion.training.outputs import predict_outputs, validate_and_calibrate
from sentifuse.machine import GRAPHS_VARIABLE
from sentifuse.numerics.batching import shuffled_batches
from sentifuse.targets.objective import VALID_ERROR

OnStep = Callable[[float, int], None]  # takes the epochs that are done, and the fewest that the seed will take


@dataclass(frozen=True)
class TrainedSeed:
    """One seed's head, with the weights of its best epoch."""

    seed: int
    head: nn.Module
    history: list[dict[str, float]]  # for each epoch: the mean of each loss, and the validation scores
    best_epoch: int  # counted from 1
    seconds: float


def fit(data: RunData, run: RunSettings, seed: int, on_step: OnStep = lambda *_: None) -> TrainedSeed:
    """Train one seed, and keep the EMA of the weights from the epoch with the lowest validation error."""
    started, valid = time.perf_counter(), data.labelled["valid"]
    history: list[dict[str, float]] = []
    best_epoch, best_state = 0, {}

    def before_refit(epochs: float) -> None:
        best = max(1, best_epoch)
        on_step(epochs, min(run.epochs, best + run.patience) + (best if run.refit else 0))

    for head, losses, log in _epochs(data, run, seed, refit=False, on_step=before_refit):
        outputs = predict_outputs(head, data, valid)
        log.check_validation(outputs, len(history) + 1)
        history.append({TOTAL: losses[TOTAL]} | validate_and_calibrate(head, data, outputs) | losses)
        if not best_epoch or history[-1][VALID_ERROR] < history[best_epoch - 1][VALID_ERROR]:
            best_epoch, best_state = len(history), copy.deepcopy(head.state_dict())
        if len(history) - best_epoch >= run.patience or len(history) >= run.epochs:
            break
    head.load_state_dict(best_state)
    if run.refit:
        total = len(history) + best_epoch
        again = _epochs(data, run, seed, refit=True, on_step=lambda epochs: on_step(len(history) + epochs, total))
        head, _, _ = next(islice(again, best_epoch - 1, None))
        head.load_state_dict({name: value for name, value in best_state.items() if name == CALIBRATION}, strict=False)
    return TrainedSeed(seed, head, history, best_epoch, time.perf_counter() - started)


def _epochs(
    data: RunData, run: RunSettings, seed: int, refit: bool, on_step: Callable[[float], None]
) -> Iterator[tuple[nn.Module, dict[str, float], LossLog]]:
    """Train a new head without end, and yield its EMA and the mean losses after each epoch.

    With `refit`, the validation rows are trained on too. A head with a closed form has a single epoch.
    """
    linear, log = solved_for(data, run, refit), LossLog(seed, run.lr)
    torch.manual_seed(seed)
    shuffler = np.random.default_rng(seed)
    head = build_head(run, data.widths, data.objective).to(data.device)
    train = np.union1d(data.labelled["train"], data.labelled["valid"]) if refit else data.labelled["train"]
    if linear:
        solved = head if run.model.closed_form else head.get_submodule("ridge")
        solved.load_state_dict(linear.state_dict(), strict=False)
    if run.model.closed_form:
        with torch.no_grad():
            losses = compute_losses(head(batch := data.batch(train, epoch=0)), batch)
        yield head, {name: loss.item() for name, loss in losses.items()}, log
        return

    ema_head, optimiser = copy.deepcopy(head), Optimiser(head.train(), run)
    backpropagate = _backpropagation(head, run, data.device)
    step, steps_per_epoch = 0, math.ceil(len(train) / run.batch_size)
    for epoch in itertools.count(1):
        for rows in shuffled_batches(data.lengths[train], run.batch_size, shuffler, balanced=True):
            losses = backpropagate(data.batch(train[rows], epoch=step / steps_per_epoch))
            step += 1
            gradient_norm = optimiser.step(ema_rate=1 / max(1, min(step, run.average * steps_per_epoch)))
            log.add(losses, gradient_norm, len(rows))
            on_step(step / steps_per_epoch)
        means = log.end_epoch(epoch)
        optimiser.write_ema(ema_head)
        yield ema_head, means, log


def solved_for(data: RunData, run: RunSettings, refit: bool) -> nn.Module | None:
    """The linear model that this run is, or that its linear path is, if it has one."""
    if run.model.closed_form:
        return solve_linear(data, run.model, refit)
    return solve_linear(data, run.model.axis, refit) if run.has_linear_path else None


def training_losses(head: nn.Module, run: RunSettings, batch: Batch) -> Losses:
    if run.stream_dropout and len(batch.streams) > 1:
        batch = _without_some_streams(batch, run.stream_dropout)
    return compute_losses(head(batch), batch)


def _backpropagation(head: nn.Module, run: RunSettings, device: torch.device) -> Callable[[Batch], Losses]:
    """Return the function that backpropagates a batch. A user's own head runs exactly as it is written."""

    def backpropagate(batch: Batch) -> Losses:
        losses = training_losses(head, run, batch)
        losses[TOTAL].backward()
        return {name: loss.detach() for name, loss in losses.items()}

    if device.type == "cpu":
        if not isinstance(run.model, CustomHeadSettings):
            use_fast_cpu_layers(head)
        return backpropagate
    replays = device.type == "cuda" and run.model.cuda_graph_safe and os.environ.get(GRAPHS_VARIABLE) == "1"
    return training_step("the run's `batch_size`")(CudaGraphStep(backpropagate) if replays else backpropagate)


def _without_some_streams(batch: Batch, chance: float) -> Batch:
    """Stream dropout: mask whole streams at random, but never all of a row's streams."""
    present = torch.stack([mask.any(dim=1) for mask in batch.masks.values()])  # (S, B)
    kept = present & (torch.rand(present.shape, device=present.device) >= chance)
    kept |= ~kept.any(dim=0)
    masks = {name: mask & rows[:, None] for (name, mask), rows in zip(batch.masks.items(), kept, strict=True)}
    return replace(batch, streams={name: x * masks[name][..., None] for name, x in batch.streams.items()}, masks=masks)
