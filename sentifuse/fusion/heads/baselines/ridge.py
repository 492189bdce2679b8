"""Ridge regression on all streams side by side: the baseline that a deep head has to beat."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch, Output, context_and_main
from sentifuse.fusion.heads.baselines.settings import RidgeSettings
from sentifuse.numerics.ridge import fit_ridge


class Ridge(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: RidgeSettings) -> None:
        super().__init__()
        self.names = list(widths)
        self.outputs = nn.Linear(2 * sum(widths.values()), 1)

    def forward(self, batch: Batch) -> Output:
        return Output(self.outputs(self._inputs(batch))[:, 0])

    @torch.no_grad()
    def solve(self, train: Batch, valid: Batch) -> None:
        """Set the weights to the closed-form solution. The validation rows choose the penalty."""
        assert train.targets is not None
        weights, intercept = fit_ridge(self._inputs(train), train.targets, self._inputs(valid), valid.error)
        self.outputs.weight.copy_(weights)
        self.outputs.bias.copy_(intercept)

    def _inputs(self, batch: Batch) -> Tensor:
        return torch.cat([context_and_main(batch.streams[name], batch.masks[name]) for name in self.names], dim=1)
