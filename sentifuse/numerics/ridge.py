"""Ridge regression in closed form."""

from collections.abc import Callable

import torch
from torch import Tensor

PENALTIES = [10 ** (power / 2) for power in range(-2, 13)]


def ridge_weights(x: Tensor, y: Tensor, penalties: Tensor) -> Tensor:
    """The weights for each penalty, (inputs, penalties). `x` is (rows, inputs) and `y` is (rows,), both centred."""
    if len(penalties) == 1:  # an eigendecomposition pays only when several penalties share it
        weights: Tensor = torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]).to(x) * penalties, x.T @ y)
        return weights[:, None]
    dual = x.shape[1] > len(x)  # then the rows' Gram matrix is the smaller one
    values, vectors = torch.linalg.eigh(x @ x.T if dual else x.T @ x)
    rotated = vectors.T @ (y if dual else x.T @ y)
    solutions: Tensor = vectors @ (rotated[:, None] / (values[:, None] + penalties))
    return x.T @ solutions if dual else solutions


@torch.no_grad()
def fit_ridge(
    x: Tensor, y: Tensor, valid_x: Tensor, valid_error: Callable[[Tensor], Tensor], valid_y: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The weights and the intercept, with the penalty that gives the lowest validation error.

    `valid_error` maps predictions for `valid_x`, (penalties, rows), to their errors.
    With `valid_y`, the model is then fitted again on the validation rows too.
    """
    varies = (x != x[0]).any(dim=0)  # leaving constant columns out often halves the problem
    x, y = x[:, varies].double(), y.double()
    x_mean, y_mean = x.mean(dim=0), y.mean()
    candidates = ridge_weights(x - x_mean, y - y_mean, x.new_tensor(PENALTIES))
    predictions = (valid_x[:, varies].double() - x_mean) @ candidates + y_mean
    chosen = int(valid_error(predictions.T).mean(dim=1).argmin())
    best = candidates[:, chosen]
    if valid_y is not None:
        x, y = torch.cat([x, valid_x[:, varies].double()]), torch.cat([y, valid_y.double()])
        x_mean, y_mean = x.mean(dim=0), y.mean()
        best = ridge_weights(x - x_mean, y - y_mean, x.new_tensor([PENALTIES[chosen]]))[:, 0]
    weights = valid_x.new_zeros(len(varies))
    weights[varies] = best.to(weights)
    return weights, (y_mean - x_mean @ best).to(weights)
