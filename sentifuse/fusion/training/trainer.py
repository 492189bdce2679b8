"""The trainer of every head: AdamW, an EMA of the weights, and early stopping on validation MAE."""

import copy
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import nn

from sentifuse.cache.shards import Array
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.heads.baselines.ridge import Ridge
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.cpu_layers import use_fast_cpu_layers
from sentifuse.fusion.training.cuda_graphs import CudaGraphStep
from sentifuse.fusion.training.inputs import LABEL, Positions, RunData
from sentifuse.fusion.training.linear_path import build_head, solve_linear_path
from sentifuse.fusion.training.losses import PREDICTION, TOTAL, Losses, LossLog, compute_losses
from sentifuse.fusion.training.optimiser import Optimiser
from sentifuse.machine import GRAPHS_VARIABLE
from sentifuse.numerics.batching import shuffled_batches

OnStep = Callable[[float, int], None]  # takes the epochs that are done, and the fewest that the seed will take


@dataclass(frozen=True)
class TrainedSeed:
    """One seed's head, with the weights of its best epoch."""

    seed: int
    head: nn.Module
    history: list[dict[str, float]]  # for each epoch: the mean of each loss, and valid_mae
    best_epoch: int  # counted from 1
    seconds: float


def default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # So that a seed gives the same numbers on a GPU too.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    return torch.device("cuda")


def fit(data: RunData, run: RunSettings, seed: int, on_step: OnStep = lambda *_: None) -> TrainedSeed:
    """Train one seed, and keep the EMA of the weights from the epoch with the lowest validation MAE."""
    started = time.perf_counter()
    ridge = solve_linear_path(data, run.model.axis) if run.has_linear_path else None
    torch.manual_seed(seed)
    shuffler = np.random.default_rng(seed)
    head = build_head(run, data.widths).to(data.device)
    if ridge:
        head.get_submodule("ridge").load_state_dict(ridge.state_dict())
    train, valid = data.labelled["train"], data.labelled["valid"]
    if run.model.closed_form:
        cast(Ridge, head).solve(data.batch(train, epoch=0), data.batch(valid, epoch=0))
        loss = _mae(head, data, train) / data.scalings[LABEL].std.item()
        only_epoch = {TOTAL: loss, "valid_mae": _mae(head, data, valid), PREDICTION: loss}
        return TrainedSeed(seed, head, [only_epoch], 1, time.perf_counter() - started)

    ema_head, optimiser = copy.deepcopy(head), Optimiser(head.train(), run)
    backpropagate, log = _backpropagation(head, run, data.device), LossLog(seed, run.lr)
    steps_per_epoch = math.ceil(len(train) / run.batch_size)

    history: list[dict[str, float]] = []
    best_mae, best_epoch, best_state, step = math.inf, 0, {}, 0
    for epoch in range(1, run.epochs + 1):
        for rows in shuffled_batches(data.lengths[train], run.batch_size, shuffler, balanced=True):
            losses = backpropagate(data.batch(train[rows], epoch=step / steps_per_epoch))
            step += 1
            gradient_norm = optimiser.step(ema_rate=1 / max(1, min(step, run.average * steps_per_epoch)))
            log.add(losses, gradient_norm, len(rows))
            on_step(step / steps_per_epoch, min(run.epochs, max(1, best_epoch) + run.patience))
        means = log.end_epoch(epoch)
        optimiser.write_ema(ema_head)
        log.check_validation(mae := _mae(ema_head, data, valid), epoch)
        history.append({TOTAL: means[TOTAL], "valid_mae": mae} | means)
        if mae < best_mae:
            best_mae, best_epoch, best_state = mae, epoch, copy.deepcopy(ema_head.state_dict())
        elif epoch - best_epoch >= run.patience:
            break
    ema_head.load_state_dict(best_state)
    return TrainedSeed(seed, ema_head, history, best_epoch, time.perf_counter() - started)


@torch.no_grad()
def predict(head: nn.Module, data: RunData, rows: Positions) -> Array:
    """Predict these utterances, on the labels' own scale."""
    head.eval()
    scaled = np.empty(len(rows), dtype=np.float32)
    for places, batch in data.prediction_batches(rows):
        scaled[places] = head(batch).prediction.cpu().numpy()
    return data.scalings[LABEL].undo(scaled)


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

    if device.type == "cpu" and not isinstance(run.model, CustomHeadSettings):
        use_fast_cpu_layers(head)
    if device.type == "cuda" and run.model.cuda_graph_safe and os.environ.get(GRAPHS_VARIABLE) == "1":
        return CudaGraphStep(backpropagate)
    return backpropagate


def _without_some_streams(batch: Batch, chance: float) -> Batch:
    """Stream dropout: mask whole streams at random, but never all of a row's streams."""
    present = torch.stack([mask.any(dim=1) for mask in batch.masks.values()])  # (S, B)
    kept = present & (torch.rand(present.shape, device=present.device) >= chance)
    kept |= ~kept.any(dim=0)
    masks = {name: mask & rows[:, None] for (name, mask), rows in zip(batch.masks.items(), kept, strict=True)}
    return replace(batch, streams={name: x * masks[name][..., None] for name, x in batch.streams.items()}, masks=masks)


def _mae(head: nn.Module, data: RunData, rows: Positions) -> float:
    return float(np.abs(predict(head, data, rows) - data.labels[rows]).mean())
