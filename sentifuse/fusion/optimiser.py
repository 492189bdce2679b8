"""AdamW with clipping and a moving average, over a few flat buffers.

A head has some 200 small tensors. Visiting each for each of these steps costs more than the arithmetic does.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw  # the class would import torch's compiler, which takes seconds

from sentifuse.fusion.heads.linear import without_linear_path
from sentifuse.fusion.settings import RunSettings

MAX_GRADIENT_NORM = 1.0
ALIGNMENT = 16  # numbers. Kernels are slower on a tensor that starts in between


class Group:
    """Weights that decay alike. From here on each of them, and its gradient, is a view into one buffer."""

    def __init__(self, weights: Sequence[Tensor], decay: float) -> None:
        self.weights, self.decay = weights, decay
        self._sizes = [w.numel() + -w.numel() % ALIGNMENT for w in weights]
        self.values, self.gradients, self.mean, self.square = (weights[0].new_zeros(sum(self._sizes)) for _ in range(4))
        for own, values, gradient in zip(weights, self.views(self.values), self.views(self.gradients), strict=True):
            own.data, own.grad = values.copy_(own.data), gradient
        self.average = self.values.clone()
        self.steps = torch.zeros((), device=self.values.device)

    def views(self, flat: Tensor) -> list[Tensor]:
        return [part[: w.numel()].view(w.shape) for part, w in zip(flat.split(self._sizes), self.weights, strict=True)]


class Optimiser:
    """The layers that read the wide features are what overfits, so they decay hard, as in ridge regression.

    As much decay on the rest would flatten gates and routing into constants. Biases and norms get none.
    """

    def __init__(self, head: nn.Module, run: RunSettings) -> None:
        self.head, self.lr = head, run.lr
        alike: dict[tuple[float, torch.dtype], list[Tensor]] = defaultdict(list)
        for name, weights in without_linear_path(head).named_parameters():
            decay = run.input_decay if name.startswith("inputs.") else run.weight_decay
            if weights.requires_grad:
                alike[decay if weights.ndim > 1 else 0.0, weights.dtype].append(weights)
        self.groups = [Group(weights, decay) for (decay, _), weights in alike.items()]

    def step(self, share: float) -> None:
        """Follow the gradients and clear them. The average moves `share` of the way to the new weights."""
        norm = torch.stack([group.gradients.dot(group.gradients) for group in self.groups]).sum().sqrt()
        excess = (norm.float() / MAX_GRADIENT_NORM).clamp(min=1)
        for group in self.groups:
            adamw(
                params=[group.values],
                grads=[group.gradients],
                exp_avgs=[group.mean],
                exp_avg_sqs=[group.square],
                max_exp_avg_sqs=[],
                state_steps=[group.steps],
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                lr=self.lr,
                weight_decay=group.decay,
                grad_scale=excess,
                fused=True,
                amsgrad=False,
                maximize=False,
            )
            group.gradients.zero_()
            group.average.lerp_(group.values, share)

    @torch.no_grad()
    def write_average(self, twin: nn.Module) -> None:
        """Into a copy of the head, with the head's buffers."""
        twins: dict[Tensor, Tensor] = dict(zip(self.head.parameters(), twin.parameters(), strict=True))
        for group in self.groups:
            for weights, average in zip(group.weights, group.views(group.average), strict=True):
                twins[weights].copy_(average)
        for target, buffer in zip(twin.buffers(), self.head.buffers(), strict=True):
            target.copy_(buffer)
