"""mamba-ssm's CUDA kernel for the selective scan, used to predict where it is installed and works."""

import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional as F

Scan = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def kernel_scan_last(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`scan.scan_last` through mamba-ssm's kernel, which wants time as the last axis and a C for every step."""
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    every_c = F.pad(c[..., None], (x.shape[1] - 1, 0))
    y: Tensor = selective_scan_fn(
        x.mT.contiguous(), delta.mT.contiguous(), a.T.contiguous(), b.mT.contiguous(), every_c
    )
    return y[..., -1]


def choose_scan(ours: Scan, device: torch.device, steps: int, state_size: int) -> Scan:
    """Training always uses our scan: the kernel adds up its gradients in an order that differs from run to run.

    So do one or two steps, which take only a few products.
    """
    if device.type == "cpu" or steps <= 2 or torch.is_grad_enabled() or not _kernel_works(ours, device, state_size):
        return ours
    return kernel_scan_last


@cache
def _kernel_works(ours: Scan, device: torch.device, state_size: int) -> bool:
    if not find_spec("mamba_ssm"):
        return False
    generator = torch.Generator().manual_seed(0)  # of its own, so that a seed's random numbers stay the same
    shapes = [(2, 5, 8), (2, 5, 8), (state_size, 8), (2, 5, state_size), (2, state_size)]
    x, delta, a, b, c = (torch.rand(shape, generator=generator).to(device) for shape in shapes)
    try:
        torch.testing.assert_close(*(scan(x, delta, -a, b, c) for scan in (kernel_scan_last, ours)), rtol=1e-3, atol=0)
    except Exception as error:  # a build for another torch or GPU fails in many ways
        print(f"mamba-ssm does not work here, so GCMN uses its own scan. {error!r}", file=sys.stderr)
        return False
    return True
