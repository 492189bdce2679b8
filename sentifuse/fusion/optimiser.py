"""AdamW with clipping and a moving average, over a few flat buffers.

A head has some 200 small tensors. Visiting each for each of these steps costs more than the arithmetic does.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw  # the class would import torch's compiler, which takes seconds

from sentifuse.errors import SentifuseError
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
        self._places = list(zip(weights, self.views(self.values), self.views(self.gradients), strict=True))
        self._addresses = [values.data_ptr() for _, values, _ in self._places]
        for own, values, gradient in self._places:
            own.data, own.grad = values.copy_(own.data), gradient if own.grad is None else gradient.copy_(own.grad)
        self.average = self.values.clone()
        self.steps = torch.zeros((), device=self.values.device)

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Around an update of the buffers, for the weights that the head has since taken out of them.

        `flatten_parameters()` moves an LSTM's weights to storage of its own, and `zero_grad()` drops the gradients.
        Such a weight is copied in before, and out after. One that the head has frozen meanwhile keeps its value.
        """
        moved = []
        for (own, values, gradient), address in zip(self._places, self._addresses, strict=True):
            if own.grad is not gradient:
                own.grad = gradient.zero_() if own.grad is None else gradient.copy_(own.grad)
            if own.data_ptr() == address and not own.requires_grad:
                own.data = own.data.clone()
            if own.data_ptr() != address:
                moved.append((own, values.copy_(own.data)))
        yield
        for own, values in moved:
            if own.requires_grad:
                own.data.copy_(values)
            else:
                values.copy_(own.data)

    def views(self, flat: Tensor) -> list[Tensor]:
        return [part[: w.numel()].view(w.shape) for part, w in zip(flat.split(self._sizes), self.weights, strict=True)]


class Optimiser:
    """The layers that read the wide features are what overfits, so they decay hard, as in ridge regression.

    As much decay on the rest would flatten gates and routing into constants. Biases and norms get none.
    """

    def __init__(self, head: nn.Module, run: RunSettings) -> None:
        self.head, self.run = head, run
        self.groups: list[Group] = []
        self._weights = list(head.parameters())
        self._frozen = dict(without_linear_path(head).named_parameters())
        self._adopt_unfrozen()

    def _adopt_unfrozen(self) -> None:
        alike: dict[tuple[float, torch.dtype], list[Tensor]] = defaultdict(list)
        for name in [name for name, weights in self._frozen.items() if weights.requires_grad]:
            weights = self._frozen.pop(name)
            decay = self.run.input_decay if name.startswith("inputs.") else self.run.weight_decay
            alike[decay if weights.ndim > 1 else 0.0, weights.dtype].append(weights)
        self.groups += [Group(weights, decay) for (decay, _), weights in alike.items()]

    def step(self, share: float) -> None:
        """Follow the gradients and clear them. The average moves `share` of the way to the new weights."""
        self._adopt_unfrozen()
        with ExitStack() as stack:
            for group in self.groups:
                stack.enter_context(group.updating())
            self._follow_gradients()
        for group in self.groups:
            group.gradients.zero_()
            group.average.lerp_(group.values, share)

    def _follow_gradients(self) -> None:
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
                lr=self.run.lr,
                weight_decay=group.decay,
                grad_scale=excess,
                fused=True,
                amsgrad=False,
                maximize=False,
            )

    @torch.no_grad()
    def write_average(self, twin: nn.Module) -> None:
        """Into a copy of the head, with the head's buffers."""
        if list(map(id, self.head.parameters())) != list(map(id, self._weights)):
            raise SentifuseError(
                "The head made or replaced a parameter during training, and that would not be trained. "
                "Make every parameter in __init__, and change one only in place."
            )
        twins: dict[Tensor, Tensor] = dict(zip(self.head.parameters(), twin.parameters(), strict=True))
        for group in self.groups:
            for weights, average in zip(group.weights, group.views(group.average), strict=True):
                twins[weights].copy_(average)
        for target, buffer in zip(twin.buffers(), self.head.buffers(), strict=True):
            target.copy_(buffer)
