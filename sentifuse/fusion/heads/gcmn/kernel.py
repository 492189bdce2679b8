"""mamba-ssm's CUDA kernel for the selective scan, used where it is installed and proves faster."""

import time
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional as F

Scan = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]

TRIAL_ROWS, TRIALS = 64, 10


def kernel_scan_last(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`scan.scan_last` through mamba-ssm's kernel, which wants time as the last axis and a C for every step."""
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    every_c = F.pad(c[..., None], (x.shape[1] - 1, 0))
    y: Tensor = selective_scan_fn(
        x.mT.contiguous(), delta.mT.contiguous(), a.T.contiguous(), b.mT.contiguous(), every_c
    )
    return y[..., -1]


@cache
def faster_scan(ours: Scan, device: torch.device, steps: int, state_size: int, expanded: int) -> Scan:
    """Choose between our scan and the kernel by timing both.

    For one or two steps ours is always used: it is only a few products, and its gradients are deterministic.
    """
    if device.type != "cuda" or steps <= 2 or not find_spec("mamba_ssm"):
        return ours
    shapes: list[tuple[int, ...]] = [(TRIAL_ROWS, steps, expanded)] * 2
    shapes += [(state_size, expanded), (TRIAL_ROWS, steps, state_size), (TRIAL_ROWS, state_size)]
    inputs = [torch.full(shape, 0.01, device=device, requires_grad=True) for shape in shapes]

    @torch.enable_grad()
    def seconds(scan: Scan) -> float:
        started = time.perf_counter()
        scan(*inputs).sum().backward()
        torch.cuda.synchronize(device)
        return time.perf_counter() - started

    return min((ours, kernel_scan_last), key=lambda scan: min(seconds(scan) for _ in range(TRIALS)))
