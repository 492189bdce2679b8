"""Replaying a training step as a CUDA graph. A head's kernels are so small that launching them is most of the time."""

import os
from collections.abc import Callable, Hashable
from dataclasses import replace

import torch
from torch import Tensor

from sentifuse.fusion.batch import Batch
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.losses import Losses
from sentifuse.machine import GRAPHS_VARIABLE

FEWEST_STEPS = 32  # that a batch is padded to. Fewer would save next to no time


def is_replayed(run: RunSettings, device: torch.device) -> bool:
    """A user's own head is not: a graph would repeat whatever its Python code chose when it was captured."""
    is_asked = device.type == "cuda" and os.environ.get(GRAPHS_VARIABLE) == "1"
    return is_asked and not run.model.closed_form and not isinstance(run.model, CustomHeadSettings)


def padded_length(steps: int) -> int:
    """The next power of two. Each shape of batch needs a graph of its own, so there should be few."""
    return max(FEWEST_STEPS, 1 << (steps - 1).bit_length())


def tensors_of(batch: Batch) -> list[Tensor]:
    optional = [x for x in (batch.targets, batch.same_speaker, batch.rows) if x is not None]
    return [*batch.streams.values(), *batch.masks.values(), *batch.stream_targets.values(), *optional]


class CudaGraphStep:
    """Runs a training step by replaying a CUDA graph of it. Call it on one stream, which is not the default one.

    The step may only change tensors that outlive it, and its result is valid until the next call. The first batch of
    each phase and shape runs normally, which warms its kernels up. The second is captured.
    """

    def __init__(self, step: Callable[[Batch], Losses]) -> None:
        self.step = step
        self._memory = torch.cuda.graph_pool_handle()
        self._epoch = torch.zeros((), device="cuda")  # a number would be recorded as a constant
        self._seen: set[Hashable] = set()
        self._captured: dict[Hashable, tuple[torch.cuda.CUDAGraph, Batch, Losses]] = {}

    def __call__(self, batch: Batch) -> Losses:
        self._epoch.fill_(batch.epoch)
        batch, shapes = replace(batch, epoch=self._epoch), (batch.phase, *(x.shape for x in tensors_of(batch)))
        if shapes not in self._seen:
            self._seen.add(shapes)
            return self.step(batch)
        if shapes not in self._captured:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), self._memory, torch.cuda.current_stream()):
                self._captured[shapes] = graph, batch, self.step(batch)
        graph, inputs, output = self._captured[shapes]
        for target, source in zip(tensors_of(inputs), tensors_of(batch), strict=True):
            target.copy_(source)
        graph.replay()
        return output
