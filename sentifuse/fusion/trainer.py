"""The one trainer: AdamW, a moving average of the weights, and early stopping on validation MAE."""

import copy
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from sentifuse.cache.shards import Array
from sentifuse.errors import SentifuseError
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.data import LABEL, PREDICTION_BATCH, Data, Positions
from sentifuse.fusion.heads.linear import as_turns
from sentifuse.fusion.heads.ridge import Ridge
from sentifuse.fusion.optimiser import Optimiser
from sentifuse.fusion.replay import REPLAYED_HEADS, Replayed
from sentifuse.fusion.settings import HEADS, Axis, RidgeSettings, RunSettings
from sentifuse.fusion.shortcuts import take_shortcuts
from sentifuse.machine import GRAPHS_VARIABLE

SORTED_TOGETHER = 8  # batches' worth of shuffled rows that are sorted by length, to save padding
MOST_LINEAR_ROWS = 3000  # solving for the linear path takes time with the cube of this


class Diverged(SentifuseError):
    """The loss is no longer a number."""


@dataclass(frozen=True)
class Fit:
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


def fit(data: Data, run: RunSettings, seed: int) -> Fit:
    started = time.perf_counter()
    ridge = linear_path(data, run.model.axis) if run.has_linear_path else None
    torch.manual_seed(seed)
    shuffler = np.random.default_rng(seed)
    head = run.build(data.widths).to(data.device)
    if ridge:
        head.get_submodule("outputs").load_state_dict(ridge.state_dict())
    train, valid = data.labelled["train"], data.labelled["valid"]
    if solve := getattr(head, "solve", None):  # a closed form needs no epochs
        solve(data.batch(train, epoch=0), data.batch(valid, epoch=0))
        train_mae, valid_mae = (_mae(head, data, rows) for rows in (train, valid))
        only = {"train_loss": train_mae / data.scalings[LABEL].spread.item(), "valid_mae": valid_mae}
        return Fit(seed, head, [only], 1, time.perf_counter() - started)

    scored, optimiser = copy.deepcopy(head), Optimiser(head.train(), run)
    backpropagate = _backpropagation(head, run, data.device)
    steps_per_epoch = math.ceil(len(train) / run.batch_size)

    history: list[dict[str, float]] = []
    best_mae, best_epoch, best_state, step = math.inf, 0, {}, 0
    for epoch in range(1, run.epochs + 1):
        total = torch.zeros((), device=data.device)
        for rows in _shuffled_batches(train, data.lengths, run.batch_size, shuffler):
            total += backpropagate(data.batch(rows, epoch=step / steps_per_epoch)) * len(rows)
            step += 1
            optimiser.step(1 / max(1, min(step, run.average * steps_per_epoch)))
        optimiser.write_average(scored)

        mae = _mae(scored, data, valid)
        if not math.isfinite(mae + float(total)):
            raise Diverged(f"Training diverged in epoch {epoch} of seed {seed}. Lower `lr` from {run.lr}.")
        history.append({"train_loss": float(total) / len(train), "valid_mae": mae})
        if mae < best_mae:
            best_mae, best_epoch, best_state = mae, epoch, copy.deepcopy(scored.state_dict())
        elif epoch - best_epoch >= run.patience:
            break
    scored.load_state_dict(best_state)
    return Fit(seed, scored, history, best_epoch, time.perf_counter() - started)


@torch.no_grad()
def predict(head: nn.Module, data: Data, rows: Positions) -> Array:
    """Predictions for these utterances, on the labels' own scale."""
    head.eval()
    scaled = np.empty(len(rows), dtype=np.float32)
    for places, batch in data.in_parts(rows):
        scaled[places] = head(batch).prediction.cpu().numpy()
    return data.scalings[LABEL].undo(scaled)


@lru_cache(maxsize=1)
def linear_path(data: Data, axis: Axis) -> Ridge:
    """It is the same for every seed."""

    def gathered(rows: Positions) -> Batch:
        rows = evenly(rows, MOST_LINEAR_ROWS)
        parts = [
            as_turns(data.batch(part, epoch=0), axis)
            for part in np.array_split(rows, 1 + len(rows) // PREDICTION_BATCH)
        ]
        streams = {name: torch.cat([part.streams[name] for part in parts]) for name in data.widths}
        masks = {name: torch.cat([part.masks[name] for part in parts]) for name in data.widths}
        return replace(parts[0], streams=streams, masks=masks, targets=data.targets[rows])

    ridge = Ridge(data.widths, RidgeSettings()).to(data.device)
    ridge.solve(gathered(data.labelled["train"]), gathered(data.labelled["valid"]))
    return ridge


def evenly(rows: Positions, most: int) -> Positions:
    return rows[:: max(1, math.ceil(len(rows) / most))]


def training_loss(head: nn.Module, run: RunSettings, batch: Batch) -> Tensor:
    if run.stream_dropout and len(batch.streams) > 1:
        batch = _without_some_streams(batch, run.stream_dropout)
    output = head(batch)
    if output.prediction.shape != (len(batch.ids),):  # (B, 1) would broadcast against the targets, and train wrongly
        raise SentifuseError(f"The head's prediction is {tuple(output.prediction.shape)}. Make it (B,).")
    loss: Tensor = batch.error(output.prediction).mean() + sum(output.losses.values())
    return loss


def _backpropagation(head: nn.Module, run: RunSettings, device: torch.device) -> Callable[[Batch], Tensor]:
    """What adds a batch's gradients to the head's, and gives its loss. A head of the user's own runs as written."""

    def backpropagate(batch: Batch) -> Tensor:
        (loss := training_loss(head, run, batch)).backward()
        return loss.detach()

    if device.type == "cpu" and run.model.name in HEADS:
        take_shortcuts(head)
    if device.type == "cuda" and run.model.name in REPLAYED_HEADS and os.environ.get(GRAPHS_VARIABLE) == "1":
        return Replayed(backpropagate)
    return backpropagate


def _without_some_streams(batch: Batch, chance: float) -> Batch:
    """So that a head knows what to do when one is absent. A row is never left with none."""
    present = torch.stack([mask.any(dim=1) for mask in batch.masks.values()])  # (S, B)
    kept = present & (torch.rand(present.shape, device=present.device) >= chance)
    kept |= ~kept.any(dim=0)
    masks = {name: mask & rows[:, None] for (name, mask), rows in zip(batch.masks.items(), kept, strict=True)}
    return replace(batch, streams={name: x * masks[name][..., None] for name, x in batch.streams.items()}, masks=masks)


def _mae(head: nn.Module, data: Data, rows: Positions) -> float:
    return float(np.abs(predict(head, data, rows) - data.labels[rows]).mean())


def _shuffled_batches(rows: Positions, lengths: Positions, size: int, rng: np.random.Generator) -> Iterator[Positions]:
    rows, batches = rng.permutation(rows), []
    for start in range(0, len(rows), size * SORTED_TOGETHER):
        group = rows[start : start + size * SORTED_TOGETHER]
        group = group[np.argsort(lengths[group], kind="stable")]
        batches += np.array_split(group, math.ceil(len(group) / size))
    return (batches[i] for i in rng.permutation(len(batches)))
