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
from torch import Tensor, nn

from sentifuse.cache.shards import Array
from sentifuse.errors import SentifuseError
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.heads.baselines.ridge import Ridge
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.cpu_layers import use_fast_cpu_layers
from sentifuse.fusion.training.cuda_graphs import CudaGraphStep
from sentifuse.fusion.training.inputs import LABEL, Positions, RunData
from sentifuse.fusion.training.linear_path import build_head, solve_linear_path
from sentifuse.fusion.training.optimiser import Optimiser
from sentifuse.machine import GRAPHS_VARIABLE
from sentifuse.numerics.batching import shuffled_batches


class Diverged(SentifuseError):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class TrainedSeed:
    """One seed's head, with the weights of its best epoch."""

    seed: int
    head: nn.Module
    history: list[dict[str, float]]  # for each epoch: train_loss and valid_mae
    best_epoch: int  # counted from 1
    seconds: float


def default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    # So that a seed gives the same numbers on a GPU too.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    return torch.device("cuda")


def fit(data: RunData, run: RunSettings, seed: int) -> TrainedSeed:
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
        train_mae, valid_mae = (_mae(head, data, rows) for rows in (train, valid))
        only = {"train_loss": train_mae / data.scalings[LABEL].std.item(), "valid_mae": valid_mae}
        return TrainedSeed(seed, head, [only], 1, time.perf_counter() - started)

    ema_head, optimiser = copy.deepcopy(head), Optimiser(head.train(), run)
    backpropagate = _backpropagation(head, run, data.device)
    steps_per_epoch = math.ceil(len(train) / run.batch_size)

    history: list[dict[str, float]] = []
    best_mae, best_epoch, best_state, step = math.inf, 0, {}, 0
    for epoch in range(1, run.epochs + 1):
        total = torch.zeros((), device=data.device)
        for rows in shuffled_batches(data.lengths[train], run.batch_size, shuffler, balanced=True):
            total += backpropagate(data.batch(train[rows], epoch=step / steps_per_epoch)) * len(rows)
            step += 1
            optimiser.step(1 / max(1, min(step, run.average * steps_per_epoch)))
        optimiser.write_ema(ema_head)

        mae = _mae(ema_head, data, valid)
        if not math.isfinite(mae + float(total)):
            raise Diverged(f"Training diverged in epoch {epoch} of seed {seed}. Lower `lr` from {run.lr}.")
        history.append({"train_loss": float(total) / len(train), "valid_mae": mae})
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


def training_loss(head: nn.Module, run: RunSettings, batch: Batch) -> Tensor:
    if run.stream_dropout and len(batch.streams) > 1:
        batch = _without_some_streams(batch, run.stream_dropout)
    output = head(batch)
    if output.prediction.shape != (len(batch.ids),):  # (B, 1) would broadcast against the targets, and train wrongly
        raise SentifuseError(f"The head's prediction is {tuple(output.prediction.shape)}. Make it (B,).")
    loss: Tensor = batch.error(output.prediction).mean() + sum(output.losses.values())
    return loss


def _backpropagation(head: nn.Module, run: RunSettings, device: torch.device) -> Callable[[Batch], Tensor]:
    """Return the function that backpropagates a batch. A user's own head runs exactly as it is written."""

    def backpropagate(batch: Batch) -> Tensor:
        (loss := training_loss(head, run, batch)).backward()
        return loss.detach()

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
