"""Replaying a training step as a CUDA graph. A head's kernels are so small that launching them is most of the time."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from sentifuse.fusion.batch import Batch
from sentifuse.fusion.training.losses import Losses


def tensors_of(batch: Batch) -> list[Tensor]:
    assert batch.targets is not None
    return [*batch.streams.values(), *batch.masks.values(), batch.targets, *batch.stream_targets.values()]


class CudaGraphStep:
    """Runs a training step by replaying a CUDA graph of it.

    The step may only change tensors that outlive it, and its result is valid until the next call. The first batch of
    each shape runs normally, which warms its kernels up. The second is captured.
    """

    def __init__(self, step: Callable[[Batch], Losses]) -> None:
        self.step = step
        self._stream, self._memory = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._epoch = torch.zeros((), device="cuda")  # a number would be recorded as a constant
        self._seen: set[tuple[torch.Size, ...]] = set()
        self._captured: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Batch, Losses]] = {}

    def __call__(self, batch: Batch) -> Losses:
        self._epoch.fill_(batch.epoch)
        batch, shapes = replace(batch, epoch=self._epoch), tuple(x.shape for x in tensors_of(batch))
        if shapes not in self._seen:
            self._seen.add(shapes)
            return self._warm_up(batch)
        if shapes not in self._captured:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), self._memory, self._stream):
                self._captured[shapes] = graph, batch, self.step(batch)
        graph, inputs, output = self._captured[shapes]
        for target, source in zip(tensors_of(inputs), tensors_of(batch), strict=True):
            target.copy_(source)
        graph.replay()
        return output

    def _warm_up(self, batch: Batch) -> Losses:
        """Run the step once on the capturing stream, which torch requires before a capture."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = self.step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output
