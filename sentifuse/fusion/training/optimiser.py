"""AdamW with gradient clipping and an exponential moving average (EMA) of the weights, on a few flat buffers.

A head has some 200 small tensors, and looping over them would cost more than the arithmetic.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw  # the class would import torch's compiler, which takes seconds

from sentifuse.errors import SentifuseError
from sentifuse.fusion.head import heads_in
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.linear_path import own_parameters

MAX_GRADIENT_NORM = 1.0
ALIGNMENT = 16  # numbers. Kernels are slower on a tensor that starts in between


class FlatParameters:
    """Parameters with the same decay and phase. Each one, and its gradient, becomes a view into a flat buffer."""

    def __init__(self, weights: Sequence[Tensor], decay: float, phase: str) -> None:
        self.weights, self.decay, self.phase = weights, decay, phase
        self._sizes = [w.numel() + -w.numel() % ALIGNMENT for w in weights]
        self.values, self.gradients, self.exp_avg, self.exp_avg_sq = (
            weights[0].new_zeros(sum(self._sizes)) for _ in range(4)
        )
        self._places = list(zip(weights, self.views(self.values), self.views(self.gradients), strict=True))
        self._addresses = [values.data_ptr() for _, values, _ in self._places]
        for own, values, gradient in self._places:
            own.data, own.grad = values.copy_(own.data), gradient if own.grad is None else gradient.copy_(own.grad)
        self.ema = self.values.clone()
        self.steps = torch.zeros((), device=self.values.device)

    @contextmanager
    def updating(self) -> Iterator[None]:
        """Wrap an update of the buffers, so that it also reaches parameters that no longer point into them.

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
    """AdamW with strong decay on the input layers, as in ridge regression, since those are what overfits.

    As much decay on the other layers would flatten gates and routing into constants. Biases and norms get none.
    """

    def __init__(self, head: nn.Module, run: RunSettings) -> None:
        self.head, self.run = head, run
        self.groups: list[FlatParameters] = []
        self._weights = list(head.parameters())
        self._frozen = own_parameters(head)
        self._phase_of = {w: name for own in heads_in(head) for name, part in own.phases().items() for w in part}
        self.phases = list(dict.fromkeys(self._phase_of.values()))
        self._adopt_unfrozen()

    def _adopt_unfrozen(self) -> None:
        by_decay: dict[tuple[float, str, torch.dtype], list[Tensor]] = defaultdict(list)
        unfrozen = [named for named in self._frozen if named[1].requires_grad]
        self._frozen = [named for named in self._frozen if not named[1].requires_grad]
        for name, weights in unfrozen:
            decay = self.run.input_decay if name.startswith("inputs.") else self.run.weight_decay
            by_decay[decay if weights.ndim > 1 else 0.0, self._phase_of.get(weights, ""), weights.dtype].append(weights)
        self.groups += [FlatParameters(weights, decay, phase) for (decay, phase, _), weights in by_decay.items()]

    def step(self, ema_rate: float, lr_factor: float = 1.0, phase: str = "") -> Tensor:
        """Apply this phase's gradients, clear all, and return their norm. The EMA moves by `ema_rate`."""
        self._adopt_unfrozen()
        if not (groups := [group for group in self.groups if group.phase == phase]):
            where = f"in its phase '{phase}'" if phase else "outside its `phases`"
            raise SentifuseError(f"The head has no parameter to train {where}. Give it one, or unfreeze one.")
        with ExitStack() as stack:
            for group in self.groups:
                stack.enter_context(group.updating())
            norm = self._clip_and_update(groups, self.run.lr * lr_factor)
        for group in self.groups:
            group.gradients.zero_()
        for group in groups:
            group.ema.lerp_(group.values, ema_rate)
        return norm

    def _clip_and_update(self, groups: Sequence[FlatParameters], lr: float) -> Tensor:
        norm = torch.stack([group.gradients.dot(group.gradients) for group in groups]).sum().sqrt()
        grad_scale = (norm.float() / MAX_GRADIENT_NORM).clamp(min=1)
        for group in groups:
            adamw(
                params=[group.values],
                grads=[group.gradients],
                exp_avgs=[group.exp_avg],
                exp_avg_sqs=[group.exp_avg_sq],
                max_exp_avg_sqs=[],
                state_steps=[group.steps],
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                lr=lr,
                weight_decay=group.decay,
                grad_scale=grad_scale,
                fused=True,
                amsgrad=False,
                maximize=False,
            )
        return norm

    @torch.no_grad()
    def write_ema(self, ema_head: nn.Module) -> None:
        """Copy the EMA of the weights, and the head's buffers, into a copy of the head."""
        if list(map(id, self.head.parameters())) != list(map(id, self._weights)):
            raise SentifuseError(
                "The head made or replaced a parameter during training, and that would not be trained. "
                "Make every parameter in __init__, and change one only in place."
            )
        ema_weights: dict[Tensor, Tensor] = dict(zip(self.head.parameters(), ema_head.parameters(), strict=True))
        for group in self.groups:
            for weights, ema in zip(group.weights, group.views(group.ema), strict=True):
                ema_weights[weights].copy_(ema)
        for name, target in ema_head.named_buffers():
            target.copy_(self.head.get_buffer(name))
