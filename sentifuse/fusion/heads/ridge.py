"""Ridge regression on all streams side by side: the baseline that a deep head has to beat."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch, Output, context_and_main
from sentifuse.fusion.settings import RidgeSettings

PENALTIES = [10 ** (power / 2) for power in range(-2, 13)]


class Ridge(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: RidgeSettings) -> None:
        super().__init__()
        self.names = list(widths)
        self.outputs = nn.Linear(2 * sum(widths.values()), 1)

    def forward(self, batch: Batch) -> Output:
        return Output(self.outputs(self._inputs(batch))[:, 0])

    @torch.no_grad()
    def solve(self, train: Batch, valid: Batch) -> None:
        """The closed form, with the penalty that gives the lowest validation loss."""
        assert train.targets is not None
        x, y = self._inputs(train).double(), train.targets.double()
        varies = (x != x[0]).any(dim=0)  # with no context, half of the columns are 0
        x = x[:, varies]
        x_mean, y_mean = x.mean(dim=0), y.mean()
        x, y = x - x_mean, y - y_mean
        wide = x.shape[1] > len(x)  # then the rows' Gram matrix is the smaller one
        values, vectors = torch.linalg.eigh(x @ x.T if wide else x.T @ x)
        rotated = vectors.T @ (y if wide else x.T @ y)
        solutions = vectors @ (rotated[:, None] / (values[:, None] + values.new_tensor(PENALTIES)))
        weights = x.T @ solutions if wide else solutions  # (inputs, penalties)
        predictions = (self._inputs(valid)[:, varies].double() - x_mean) @ weights + y_mean
        best = weights[:, valid.error(predictions.T).mean(dim=1).argmin()]
        self.outputs.weight.zero_()[0, varies] = best.float()
        self.outputs.bias.copy_(y_mean - x_mean @ best)

    def _inputs(self, batch: Batch) -> Tensor:
        return torch.cat([context_and_main(batch.streams[name], batch.masks[name]) for name in self.names], dim=1)
