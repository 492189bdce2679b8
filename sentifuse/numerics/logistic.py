"""Logistic regression with an L2 penalty, by L-BFGS."""

from collections.abc import Callable

import torch
from torch import Tensor

PENALTIES = [10 ** (power / 2) for power in range(9, -3, -1)]  # from the heaviest, whose solution is the easiest
ITERATIONS = 60
PATIENCE = 2  # penalties without a lower validation error

Loss = Callable[[Tensor, Tensor], Tensor]  # from logits and targets to each row's loss


def fit_logistic(
    train: tuple[Tensor, Tensor],
    valid: tuple[Tensor, Tensor],
    loss: Loss,
    valid_error: Callable[[Tensor], float],
    refit: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights, (outputs, inputs), the biases, and the logits of the validation rows before any refit."""
    (x, y), (valid_x, valid_y) = train, valid
    varies = (x != x[0]).any(dim=0)  # leaving constant columns out often halves the problem
    mean = x[:, varies].mean(dim=0)
    x, valid_x = x[:, varies] - mean, valid_x[:, varies] - mean
    weights, bias = x.new_zeros(y.shape[1], x.shape[1]), x.new_zeros(y.shape[1])
    tried: list[tuple[float, float, Tensor, Tensor]] = []
    for penalty in PENALTIES:
        weights, bias = _minimise(x, y, loss, penalty, weights, bias)
        tried.append((valid_error(valid_x @ weights.T + bias), penalty, weights, bias))
        errors = [error for error, *_ in tried]
        if errors.index(min(errors)) < len(errors) - PATIENCE:
            break
    _, penalty, weights, bias = min(tried, key=lambda one: one[0])
    logits = valid_x @ weights.T + bias
    if refit:
        weights, bias = _minimise(torch.cat([x, valid_x]), torch.cat([y, valid_y]), loss, penalty, weights, bias)
    whole = x.new_zeros(len(bias), len(varies))
    whole[:, varies] = weights
    return whole, bias - weights @ mean, logits


@torch.enable_grad()
def _minimise(x: Tensor, y: Tensor, loss: Loss, penalty: float, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Go on from these weights and biases."""
    weights, bias = weights.clone().requires_grad_(), bias.clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [weights, bias], max_iter=ITERATIONS, history_size=10, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        value = (loss(x @ weights.T + bias, y).sum() + penalty / 2 * weights.square().sum()) / len(x)
        value.backward()
        return value

    optimiser.step(objective)
    return weights.detach(), bias.detach()
