"""Tuning a text encoder with LoRA, once, so that what it encodes can be cached like any frozen feature.

It is given the training rows and nothing else, and runs a fixed number of epochs: no other label can reach it.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sentifuse.cache.shards import Array
from sentifuse.device import training_step
from sentifuse.errors import SentifuseError
from sentifuse.files import digest, write_file
from sentifuse.numerics.batching import map_by_length, shuffled_batches
from sentifuse.numerics.ridge import ridge_weights
from sentifuse.pipeline.extractors.text import ONE_TOKEN, TextExtractor, TextSettings
from sentifuse.targets.objective import Objective

CHECKPOINT_SECONDS = 30
WARM_UP = 0.1  # of the steps; then the learning rate falls to 0
POOLINGS = ("mask", "first", "last", "mean")
MOST_KEPT_BYTES = 2 * 2**30  # of the frozen layers' outputs
# Of the head, for each number that it is fitted on. So heavy that the head underfits, and the encoder has to learn.
PENALTY = 1 / 60

OnStep = Callable[[int, int, str], None]  # takes how many are done, how many there are, and what they are


class Labels(NamedTuple):
    """The labels of the texts that are tuned on."""

    encoded: Array  # (texts, width)
    objective: Objective = Objective()


class FrozenLayers:
    """Caches the output of the layers below the tuned ones, which is the same for a row in every epoch."""

    def __init__(self, layers: Sequence[nn.Module], lengths: Sequence[int], is_packed: bool) -> None:
        self.layers, self.lengths, self.is_packed = layers, lengths, is_packed
        self._kept: dict[int, Tensor] = {}
        self._bytes, self._in_tuple = 0, False

    @contextmanager
    def skipped(self, rows: Sequence[int]) -> Iterator[None]:
        """Wrap a forward pass over these rows. The frozen layers are skipped if their output is cached."""
        if not self.layers:
            yield
        elif all(row in self._kept for row in rows):
            kept = [self._kept[row] for row in rows]
            state = torch.cat(kept)[None] if self.is_packed else pad_sequence(kept, batch_first=True)
            for layer in self.layers:
                layer.forward = lambda *_, **__: (state, None) if self._in_tuple else state
            try:
                yield
            finally:
                for layer in self.layers:
                    del layer.forward
        else:
            with self.layers[-1].register_forward_hook(lambda _layer, _inputs, output: self._keep(rows, output)):
                yield

    def _keep(self, rows: Sequence[int], output: Any) -> None:
        self._in_tuple = isinstance(output, tuple)
        batch = output[0] if self._in_tuple else output
        states = batch[0].split([self.lengths[row] for row in rows]) if self.is_packed else batch
        for row, state in zip(rows, states, strict=True):
            if self._bytes < MOST_KEPT_BYTES:
                self._kept[row] = state[: self.lengths[row]].clone()
                self._bytes += self._kept[row].nbytes


class LoraTrainer:
    """The encoder with LoRA in its upper layers, and a fixed linear head on the vector that the feature will store."""

    def __init__(
        self, settings: TextSettings, texts: Sequence[str], labels: Labels, on_step: OnStep = lambda *_: None
    ) -> None:
        assert settings.adapt is not None
        self.settings, self.text = settings.adapt, TextExtractor(replace(settings, keep_layers=(), erase=0, copy_of=""))
        encoder = self.text.encoder
        if encoder.stack is None:
            raise SentifuseError(f"{settings.model} has no plain list of layers to tune. Take `adapt` out.")
        pairs = [(w, label) for own, label in zip(self.text.windows(texts), labels.encoded, strict=True) for w in own]
        self.windows = [window for window, _ in pairs]
        self.lengths = [len(window.tokens) for window in self.windows]
        self.objective = labels.objective
        targets = torch.from_numpy(np.stack([label for _, label in pairs])).to(encoder.device)
        self.targets = torch.cat([t.tuning_targets(targets[:, own]) for t, own in self.objective.parts], dim=1)

        first = max(0, len(encoder.stack) - self.settings.depth)
        self.frozen = FrozenLayers(list(encoder.stack[:first]), self.lengths, self.text.packing is not None)
        tuned = {module for module in encoder.stack[first:].modules() if isinstance(module, nn.Linear)}
        self.names = [name for name, module in encoder.model.named_modules() if module in tuned]
        self.mean, self.std, self.head, self.bias = self._linear_head(on_step)

        torch.manual_seed(self.settings.seed)
        config = LoraConfig(r=self.settings.rank, lora_alpha=self.settings.rank, target_modules=self.names)
        inject_adapter_in_model(config, encoder.model)
        self.weights: dict[str, Tensor] = {}
        for name in self.names:
            layer = encoder.model.get_submodule(name)
            self.weights[f"{name}.down"] = layer.lora_A.float()["default"].weight
            self.weights[f"{name}.up"] = layer.lora_B.float()["default"].weight
        self.optimiser = torch.optim.Adam(self.weights.values(), fused=True)
        encoder.stack[first:].train()  # with the model's own dropout

    def vectors(self, rows: Sequence[int]) -> Tensor:
        windows = [self.windows[row] for row in rows]
        with self.frozen.skipped(rows):
            states = self.text.states(windows)
        own = {pooling if pooling in ONE_TOKEN else "mean" for pooling in self.text.settings.pooling}
        return torch.cat([self.text.vectors(states, windows, p) for p in POOLINGS if p in own], dim=1)

    def batches(self) -> list[list[int]]:
        """The batches of every epoch. They follow from the seed, so a resumed run gets the same ones."""
        rng, lengths = np.random.default_rng(self.settings.seed), np.array(self.lengths)
        epochs = (
            shuffled_batches(lengths, self.settings.batch_size, rng, balanced=False)
            for _ in range(self.settings.epochs)
        )
        return [batch.tolist() for epoch in epochs for batch in epoch]

    def step(self, rows: Sequence[int], lr: float) -> float:
        encoder = self.text.encoder
        with (
            torch.autocast(encoder.device.type, encoder.dtype, enabled=encoder.dtype != torch.float32),
            disable_input_dtype_casting(encoder.model),  # the factors are kept in fp32, but needn't be applied in it
        ):
            vectors = self.vectors(rows)
        standardised = (vectors - self.mean) / self.std
        outputs = torch.stack([standardised @ weights for weights in self.head], dim=1) + self.bias
        loss = self.objective.error(outputs, self.targets[rows]).mean()
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
        self.optimiser.param_groups[0]["lr"] = lr
        self.optimiser.step()
        return loss.item()

    @torch.no_grad()
    def _linear_head(self, on_step: OnStep) -> tuple[Tensor, Tensor, list[Tensor], Tensor]:
        """The vectors' mean and std, and each output's weights and bias. Random ones would wreck the features."""
        every, read = range(len(self.windows)), set[int]()

        def encode(rows: list[int]) -> list[Tensor]:
            vectors = self.vectors(rows)
            read.update(rows)
            on_step(len(read), len(every), "rows read")
            return list(vectors)

        [rows] = self.text.tokens.run(partial(map_by_length, encode, [every], self.lengths.__getitem__))
        x = torch.stack(rows)
        mean, std = x.mean(dim=0), x.std(dim=0, correction=0) + 1e-6
        x = (x - mean) / std
        weights, biases = [], []
        for target, own in self.objective.parts:
            for y in self.targets[:, own].T:
                known = ~y.isnan()
                gain, bias, centred = target.tuning_head(y[known])
                weights.append(gain * _underfitted(x[known], centred))
                biases.append(bias)
        return mean, std, weights, x.new_tensor(biases)

    def save(self, path: Path, steps_done: int) -> None:
        moments = {f"{n}/{k}": v for n, w in self.weights.items() for k, v in self.optimiser.state[w].items()}
        write_file(path, safetensors.torch.save(self.weights | moments | {"steps": torch.tensor(steps_done)}))

    @torch.no_grad()
    def resume(self, path: Path) -> int:
        """Load a checkpoint, and return the number of steps that were done."""
        saved = safetensors.torch.load_file(path, device=str(self.text.encoder.device))
        for name, weights in self.weights.items():
            weights.copy_(saved[name])
            self.optimiser.state[weights] = {k: saved[f"{name}/{k}"] for k in ("step", "exp_avg", "exp_avg_sq")}
        return int(saved["steps"])


def _underfitted(x: Tensor, y: Tensor) -> Tensor:
    """Ridge weights with a heavy penalty, scaled up again so that their predictions are as large as they should be."""
    if not len(y):
        return x.new_zeros(x.shape[1])
    weights = ridge_weights(x, y, x.new_tensor([x.numel()]) * PENALTY)[:, 0]
    fitted = x @ weights
    return weights * (fitted @ y) / (fitted @ fitted + 1e-9)


def adapt(
    settings: TextSettings,
    texts: Sequence[str],
    labels: Labels,
    path: Path,
    on_step: OnStep,
    metadata: dict[str, str] | None = None,
) -> None:
    """Tune an adapter and write it to `path`. An interrupted call resumes from the checkpoint beside that path."""
    trainer = LoraTrainer(settings, texts, labels, on_step)
    checkpoint = path.with_name(f"checkpoint-{digest(texts)}.safetensors")
    batches, saved_at = trainer.batches(), time.monotonic()
    for step in range(trainer.resume(checkpoint) if checkpoint.exists() else 0, len(batches)):
        torch.manual_seed(step + len(batches) * trainer.settings.seed)
        lr_factor = min((step + 1) / (WARM_UP * len(batches)), 1, (1 - step / len(batches)) / (1 - WARM_UP))
        with training_step("Lower `batch_size` under `adapt`"):
            loss = trainer.step(batches[step], trainer.settings.lr * lr_factor)
        if not math.isfinite(loss):
            checkpoint.unlink(missing_ok=True)
            raise SentifuseError(
                f"Tuning {settings.model} diverged. Lower `lr` under `adapt` from {trainer.settings.lr}."
            )
        if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            trainer.save(checkpoint, step + 1)
            saved_at = time.monotonic()
        on_step(step + 1, len(batches), "steps")
    write_file(path, safetensors.torch.save(trainer.weights, metadata))
    for stale in path.parent.glob("checkpoint-*.safetensors"):
        stale.unlink()
