"""Cheaper forms of two layers, for the copy of a head that trains on a CPU. The copy that is scored has neither."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from sentifuse.fusion.heads.attention import TimeConvolution
from sentifuse.machine import computes_in_bf16

LARGE_PRODUCT = 3_000_000  # multiplications. Below this, converting costs more than bf16 saves
LEVELS = 2**15  # to which a dropout's chance is rounded


def take_shortcuts(head: nn.Module) -> None:
    for module in head.modules():
        if isinstance(module, nn.Dropout) and module.p:
            module.forward = partial(_dropout, min(round(module.p * LEVELS), LEVELS - 1))  # type: ignore[method-assign]
        elif isinstance(module, nn.Linear | TimeConvolution) and computes_in_bf16("cpu"):
            module.forward = partial(_product, module.forward, len(module.weight))  # type: ignore[method-assign]


def _dropout(dropped_levels: int, x: Tensor) -> Tensor:
    """torch draws a number for each cell. Here one 64-bit draw serves four."""
    draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_().view(torch.int16)[: x.numel()]
    kept = draws.bitwise_and_(LEVELS - 1).ge_(dropped_levels).view(x.shape).to(x.dtype)
    return x * kept.mul_(LEVELS / (LEVELS - dropped_levels))


def _product(forward: Callable[..., Tensor], outputs: int, x: Tensor, *rest: Tensor) -> Tensor:
    """Autocast around the whole head would be slower than none: most of its operations are small."""
    if x.numel() * outputs < LARGE_PRODUCT:
        return forward(x, *rest)
    with torch.autocast("cpu", torch.bfloat16):
        return forward(x, *rest).float()
