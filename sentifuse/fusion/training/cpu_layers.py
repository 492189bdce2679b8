"""Faster dropout and linear layers for training on a CPU. The copy of the head that is scored does not use them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from sentifuse.device import computes_in_bf16
from sentifuse.fusion.heads.attention import TimeConvolution

LARGE_PRODUCT = 3_000_000  # multiplications. Below this, converting costs more than bf16 saves
LEVELS = 2**15  # to which a dropout's chance is rounded


def use_fast_cpu_layers(head: nn.Module) -> None:
    for module in head.modules():
        if isinstance(module, nn.Dropout) and module.p:
            module.forward = partial(_dropout, min(round(module.p * LEVELS), LEVELS - 1))  # type: ignore[method-assign]
        elif isinstance(module, nn.Linear | TimeConvolution) and computes_in_bf16("cpu"):
            module.forward = partial(_product, module.forward, len(module.weight))  # type: ignore[method-assign]


def _dropout(dropped_levels: int, x: Tensor) -> Tensor:
    """Dropout that cuts each 64-bit random number into four, where torch draws one for each element."""
    draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_().view(torch.int16)[: x.numel()]
    kept = draws.bitwise_and_(LEVELS - 1).ge_(dropped_levels).view(x.shape).to(x.dtype)
    return x * kept.mul_(LEVELS / (LEVELS - dropped_levels))


def _product(forward: Callable[..., Tensor], outputs: int, x: Tensor, *rest: Tensor) -> Tensor:
    """Run a large layer in bf16. Autocast around the whole head would be slower, as most operations are small."""
    if x.numel() * outputs < LARGE_PRODUCT:
        return forward(x, *rest)
    with torch.autocast("cpu", torch.bfloat16):
        return forward(x, *rest).float()
