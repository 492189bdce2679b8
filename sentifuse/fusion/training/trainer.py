"""The trainer of every head: AdamW, an EMA of the weights, and early stopping on the validation rows."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from sentifuse.device import training_step
from sentifuse.fusion.batch import Batch
from sentifuse.fusion.head import heads_in
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.cpu_layers import use_fast_cpu_layers
from sentifuse.fusion.training.cuda_graphs import CudaGraphStep, is_replayed
from sentifuse.fusion.training.cuda_streams import Stepwise, finish, finish_on_streams
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.linear_path import CALIBRATION, build_head, solve_linear
from sentifuse.fusion.training.losses import TOTAL, Losses, LossLog, compute_losses
from sentifuse.fusion.training.optimiser import Optimiser
from sentifuse.fusion.training.outputs import predict_outputs, validate_and_calibrate
from sentifuse.machine import WORKERS_VARIABLE
from sentifuse.numerics.batching import shuffled_batches
from sentifuse.targets.objective import VALID_ERROR

WARM_UP, FALL = 0.1, 0.6  # the shares of an annealed run in which the learning rate rises, and falls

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
    work = fit_stepwise(data, run, seed, on_step)
    return finish_on_streams([work])[0] if is_replayed(run, data.device) else finish(work)


def fit_stepwise(data: RunData, run: RunSettings, seed: int, on_step: OnStep) -> Stepwise[TrainedSeed]:
    started, valid = time.perf_counter(), data.labelled["valid"]
    history: list[dict[str, float]] = []
    best_epoch, best_state = 0, {}

    def before_refit(epochs: float) -> None:
        best = max(1, best_epoch)
        on_step(epochs, min(run.epochs, best + run.patience) + (best if run.refit else 0))

    training = Training(data, run, seed, refit=False)
    while True:
        losses = yield from training.epoch(before_refit)
        outputs = predict_outputs(training.result, data, valid)
        training.log.check_validation(outputs, len(history) + 1)
        history.append({TOTAL: losses[TOTAL]} | validate_and_calibrate(training.result, data, outputs) | losses)
        training.end_epoch(history[-1][VALID_ERROR])
        if not best_epoch or history[-1][VALID_ERROR] < history[best_epoch - 1][VALID_ERROR]:
            best_epoch, best_state = len(history), copy.deepcopy(training.result.state_dict())
        if run.model.closed_form or len(history) - best_epoch >= run.patience or len(history) >= run.epochs:
            break
    if run.refit:
        training, total = Training(data, run, seed, refit=True), len(history) + best_epoch
        for epoch in history[:best_epoch]:
            yield from training.epoch(lambda epochs: on_step(len(history) + epochs, total))
            training.end_epoch(epoch[VALID_ERROR])
        best_state = {name: value for name, value in best_state.items() if name == CALIBRATION}
    training.result.load_state_dict(best_state, strict=not run.refit)
    on_step(total := len(history) + (best_epoch if run.refit else 0), total)
    return TrainedSeed(seed, training.result, history, best_epoch, time.perf_counter() - started)


class Training:
    """A new head, trained an epoch at a time. With `refit`, the validation rows are trained on too."""

    def __init__(self, data: RunData, run: RunSettings, seed: int, refit: bool) -> None:
        self.data, self.run, self.log = data, run, LossLog(seed, run.lr)
        self.rows = np.union1d(data.labelled["train"], data.labelled["valid"]) if refit else data.labelled["train"]
        linear = solved_for(data, run, refit)
        torch.manual_seed(seed)
        self._shuffler, self._epochs = np.random.default_rng(seed), 0
        self.result = head = build_head(run, data.widths, data.objective).to(data.device)
        if linear:
            solved = head if run.model.closed_form else head.get_submodule("ridge")
            solved.load_state_dict(linear.state_dict(), strict=False)
        self._hooks = heads_in(head)
        if not run.model.closed_form:
            self.result, self._optimiser = copy.deepcopy(head), Optimiser(head.train(), run)
            self._backpropagate = _backpropagation(head, run, data.device)
        for own in self._hooks:
            own.start_training(len(self.rows))

    def epoch(self, on_step: Callable[[float], None]) -> Stepwise[dict[str, float]]:
        """Return the epoch's mean losses. `result` is then the EMA of the head."""
        data, run = self.data, self.run
        if run.model.closed_form:
            with torch.no_grad():
                losses = compute_losses(self.result(batch := data.batch(self.rows, epoch=0)), batch)
            return {name: loss.item() for name, loss in losses.items()}

        passes = [*self._optimiser.phases, ""]
        means: dict[str, float] = {}
        for number, phase in enumerate(passes):
            for done in self._pass(phase):
                on_step(self._epochs + (number + done) / len(passes))
                yield
            means |= self.log.end_epoch(self._epochs + 1)
        self._epochs += 1
        self._optimiser.write_ema(self.result)
        return means

    def end_epoch(self, valid_error: float) -> None:
        for head in self._hooks:
            head.end_epoch(self._epochs, valid_error)

    def _pass(self, phase: str) -> Iterator[float]:
        """Train on every row once. After each step, yield the share of them that is done."""
        data, run = self.data, self.run
        batches = shuffled_batches(data.lengths[self.rows], run.batch_size, self._shuffler, balanced=True)
        for step, rows in enumerate(batches, start=self._epochs * len(batches)):
            batch = data.batch(self.rows[rows], epoch=step / len(batches))
            numbers = torch.from_numpy(rows).to(data.device, non_blocking=True)
            losses = self._backpropagate(replace(batch, rows=numbers, phase=phase))
            progress = (step + 0.5) / (run.epochs * len(batches))
            lr_factor = self._hooks[0].lr_factor(progress) if self._hooks else 1.0
            gradient_norm = self._optimiser.step(
                ema_rate=1 / max(1, min(step + 1, run.average * len(batches))),
                lr_factor=lr_factor * annealing(progress) if run.anneal else lr_factor,
                phase=phase,
            )
            self.log.add(losses, gradient_norm, len(rows))
            yield (step % len(batches) + 1) / len(batches)


def annealing(progress: float) -> float:
    """The share of `lr` to use, when this share of the steps is done."""
    return min(progress / WARM_UP, 1, (1 - progress) / FALL)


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
    if is_replayed(run, device):
        remedy = f"Set {WORKERS_VARIABLE}=1 to train one seed at a time, lower the run's `batch_size`"
        return training_step(remedy)(CudaGraphStep(backpropagate))
    return training_step("Lower the run's `batch_size`")(backpropagate)


def _without_some_streams(batch: Batch, chance: float) -> Batch:
    """Stream dropout: mask whole streams at random, but never all of a row's streams."""
    present = torch.stack([mask.any(dim=1) for mask in batch.masks.values()])  # (S, B)
    kept = present & (torch.rand(present.shape, device=present.device) >= chance)
    kept |= ~kept.any(dim=0)
    masks = {name: mask & rows[:, None] for (name, mask), rows in zip(batch.masks.items(), kept, strict=True)}
    return replace(batch, streams={name: x * masks[name][..., None] for name, x in batch.streams.items()}, masks=masks)
