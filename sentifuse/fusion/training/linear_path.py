"""The linear path: a fixed share of a ridge regression is added to a head's prediction. The head learns the rest."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch, Output, has_shape
from sentifuse.fusion.heads.baselines.ridge import Ridge
from sentifuse.fusion.heads.baselines.settings import RidgeSettings
from sentifuse.fusion.heads.copies import OneCopyPerOutput
from sentifuse.fusion.heads.settings import Axis, HeadSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import PREDICTION_BATCH, Positions, RunData, evenly_spaced
from sentifuse.numerics.masking import masked_mean
from sentifuse.targets.objective import Objective

CALIBRATION = "target_calibration"  # the name of a head's buffer; see `Target.calibrate`
MOST_LINEAR_ROWS = 3000  # solving for the linear path takes time with the cube of this


def as_turns(batch: Batch, axis: Axis) -> Batch:
    """Convert a batch to what a ridge head reads: the steps within an utterance are replaced by their mean."""
    if axis == "turns":
        return batch
    streams = {name: masked_mean(x, batch.masks[name], dim=1)[:, None] for name, x in batch.streams.items()}
    return replace(batch, streams=streams, masks={name: m.any(dim=1, keepdim=True) for name, m in batch.masks.items()})


class WithLinearPath(nn.Module):
    def __init__(self, head: nn.Module, widths: Mapping[str, int], axis: Axis, share: float, outputs: int) -> None:
        super().__init__()
        self.head, self.axis, self.share = head, axis, share
        self.ridge = Ridge(widths, RidgeSettings(), outputs).requires_grad_(False)  # the trainer solves it

    def forward(self, batch: Batch) -> Output:
        output: Output = self.head(batch)
        linear = self.ridge(as_turns(batch, self.axis)).prediction
        if not hasattr(output, "prediction") or not has_shape(output.prediction, *linear.shape):
            return output  # the trainer names the mistake
        return replace(output, prediction=output.prediction.view_as(linear) + self.share * linear)


def own_parameters(head: nn.Module) -> list[tuple[str, Tensor]]:
    """The parameters of the head itself, by the names that it gives them. A linear path's are left out."""
    head = head.head if isinstance(head, WithLinearPath) else head
    copies = head.copies if isinstance(head, OneCopyPerOutput) else [head]
    return [named for copy in copies for named in copy.named_parameters()]


def build_head(run: RunSettings, widths: Mapping[str, int], objective: Objective) -> nn.Module:
    """Make the run's head, inside a linear path if the run has one, and with room for a calibration if it needs one."""
    head = run.model.build(widths, objective.width)
    if run.has_linear_path:
        head = WithLinearPath(head, widths, run.model.axis, run.linear_path, objective.width)
    if objective.has_probabilities:
        head.register_buffer(CALIBRATION, torch.zeros(3, objective.width))
    return head


@lru_cache(maxsize=2)
def solve_linear(data: RunData, model: HeadSettings | Axis, refit: bool) -> nn.Module:
    """Fit a linear head with these settings, or the linear path of a head with this axis.

    The result is the same for every seed, so it is cached.
    """
    train, valid = data.labelled["train"], data.labelled["valid"]
    if isinstance(model, HeadSettings):
        head, batches = model.build(data.widths, data.objective.width), [data.batch(own, 0) for own in (train, valid)]
    else:
        head = RidgeSettings().build(data.widths, data.objective.width)
        batches = [_sample_as_turns(data, own, model) for own in (train, valid)]
    cast(Ridge, head.to(data.device)).solve(batches[0], batches[1], refit)
    return head


def _sample_as_turns(data: RunData, rows: Positions, axis: Axis) -> Batch:
    """An even sample of each target's rows, so that a target with few labels is in it too."""
    rows = np.unique(
        np.hstack([evenly_spaced(data.known(rows, own), MOST_LINEAR_ROWS) for _, own in data.objective.parts])
    )
    parts = [as_turns(data.batch(part, 0), axis) for part in np.array_split(rows, 1 + len(rows) // PREDICTION_BATCH)]
    streams = {name: torch.cat([part.streams[name] for part in parts]) for name in data.widths}
    masks = {name: torch.cat([part.masks[name] for part in parts]) for name in data.widths}
    return replace(parts[0], streams=streams, masks=masks, targets=data.targets[rows])
