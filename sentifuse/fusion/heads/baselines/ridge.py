"""A linear model on all streams side by side: the baseline that a deep head has to beat.

It is ridge regression for a score, and logistic regression with the same kind of penalty for classes and flags.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch, Output, context_and_main
from sentifuse.fusion.heads.settings import HeadSettings


class Ridge(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: HeadSettings, outputs: int) -> None:
        super().__init__()
        self.names = list(widths)
        self.outputs = nn.Linear(2 * sum(widths.values()), outputs)

    def forward(self, batch: Batch) -> Output:
        return Output(self.outputs(self._inputs(batch)))

    @torch.no_grad()
    def solve(self, train: Batch, valid: Batch, refit: bool = False) -> None:
        """Fit each target on the rows that have it. The validation rows choose the penalty, and join in a `refit`."""
        for target, own in train.objective.parts:
            examples = self._examples(train, own)
            held_out = self._examples(valid, own)
            weights, bias = target.fit_linear(examples, held_out, train.objective.loss, refit)
            self.outputs.weight[own], self.outputs.bias[own] = weights, bias

    def _examples(self, batch: Batch, columns: slice) -> tuple[Tensor, Tensor]:
        assert batch.targets is not None
        targets = batch.targets.reshape(len(batch.targets), -1)[:, columns]
        known = ~targets.isnan().all(dim=1)
        return self._inputs(batch)[known], targets[known]

    def _inputs(self, batch: Batch) -> Tensor:
        return torch.cat([context_and_main(batch.streams[name], batch.masks[name]) for name in self.names], dim=1)
