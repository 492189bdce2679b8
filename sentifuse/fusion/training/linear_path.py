"""The linear path: a fixed share of a ridge regression is added to a head's prediction. The head learns the rest."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.heads.baselines.ridge import Ridge
from sentifuse.fusion.heads.baselines.settings import RidgeSettings
from sentifuse.fusion.heads.settings import Axis
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import PREDICTION_BATCH, Positions, RunData, evenly_spaced
from sentifuse.numerics.masking import masked_mean

MOST_LINEAR_ROWS = 3000  # solving for the linear path takes time with the cube of this


def as_turns(batch: Batch, axis: Axis) -> Batch:
    """Convert a batch to what a ridge head reads: the steps within an utterance are replaced by their mean."""
    if axis == "turns":
        return batch
    streams = {name: masked_mean(x, batch.masks[name], dim=1)[:, None] for name, x in batch.streams.items()}
    return replace(batch, streams=streams, masks={name: m.any(dim=1, keepdim=True) for name, m in batch.masks.items()})


class WithLinearPath(nn.Module):
    def __init__(self, head: nn.Module, widths: Mapping[str, int], axis: Axis, share: float) -> None:
        super().__init__()
        self.head, self.axis, self.share = head, axis, share
        self.ridge = Ridge(widths, RidgeSettings()).requires_grad_(False)  # the trainer solves it

    def forward(self, batch: Batch) -> Output:
        output: Output = self.head(batch)
        linear = self.ridge(as_turns(batch, self.axis)).prediction
        if not hasattr(output, "prediction") or output.prediction.shape != linear.shape:  # the trainer names these
            return output
        return replace(output, prediction=output.prediction + self.share * linear)


def without_linear_path(head: nn.Module) -> nn.Module:
    return head.head if isinstance(head, WithLinearPath) else head


def build_head(run: RunSettings, widths: Mapping[str, int]) -> nn.Module:
    """Make the run's head, inside a linear path if the run has one."""
    head = run.model.build(widths)
    return WithLinearPath(head, widths, run.model.axis, run.linear_path) if run.has_linear_path else head


@lru_cache(maxsize=1)
def solve_linear_path(data: RunData, axis: Axis) -> Ridge:
    """Fit the ridge regression of the linear path. It is the same for every seed, so it is cached."""

    def gathered(rows: Positions) -> Batch:
        rows = evenly_spaced(rows, MOST_LINEAR_ROWS)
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
