"""A linear path around any head: a share of the ridge solution, held fixed, so that the head learns only the rest."""

from collections.abc import Mapping
from dataclasses import replace

from torch import nn

from sentifuse.fusion.batch import Batch, Output, masked_mean
from sentifuse.fusion.heads.ridge import Ridge
from sentifuse.fusion.settings import Axis, RidgeSettings


def as_turns(batch: Batch, axis: Axis) -> Batch:
    """What a ridge head reads: steps within the utterance become their mean."""
    if axis == "turns":
        return batch
    streams = {name: masked_mean(x, batch.masks[name], dim=1)[:, None] for name, x in batch.streams.items()}
    return replace(batch, streams=streams, masks={name: m.any(dim=1, keepdim=True) for name, m in batch.masks.items()})


class WithLinearPath(nn.Module):
    def __init__(self, head: nn.Module, widths: Mapping[str, int], axis: Axis, share: float) -> None:
        super().__init__()
        self.head, self.axis, self.share = head, axis, share
        self.outputs = Ridge(widths, RidgeSettings()).requires_grad_(False)  # the trainer solves it

    def forward(self, batch: Batch) -> Output:
        output: Output = self.head(batch)
        linear = self.outputs(as_turns(batch, self.axis)).prediction
        if output.prediction.shape != linear.shape:  # not broadcast, so that the trainer can name the mistake
            return output
        return replace(output, prediction=output.prediction + self.share * linear)


def without_linear_path(head: nn.Module) -> nn.Module:
    return head.head if isinstance(head, WithLinearPath) else head
