"""Decision-level fusion: a linear model for each stream, and the mean of their outputs.

For classes that is the sum of their log-probabilities, up to the temperature that calibration fits anyway.
"""

from collections.abc import Mapping
from typing import cast

import torch
from torch import nn

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.heads.baselines.ridge import Ridge
from sentifuse.fusion.heads.settings import HeadSettings
from sentifuse.numerics.masking import masked_mean


class DecisionFusion(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: HeadSettings, outputs: int) -> None:
        super().__init__()
        self.outputs = nn.ModuleDict({name: Ridge({name: width}, settings, outputs) for name, width in widths.items()})

    def forward(self, batch: Batch) -> Output:
        """A stream that a row lacks has no vote."""
        votes = torch.stack([model(batch).prediction for model in self.outputs.values()], dim=1)
        present = torch.stack([batch.masks[name].any(dim=1) for name in self.outputs], dim=1)
        return Output(masked_mean(votes, present | ~present.any(dim=1, keepdim=True), dim=1))

    def solve(self, train: Batch, valid: Batch, refit: bool = False) -> None:
        for model in self.outputs.values():
            cast(Ridge, model).solve(train, valid, refit)
