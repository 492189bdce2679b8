"""CAGMamba's bidirectional selective scan (BSSM), eq. 9-16, for the one step that GCMN reads: the last.

    B batch    T steps    F block width    E expanded width    N state size    K kernel size

A masked step is skipped: it adds nothing to the state and lets none of it decay.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.fusion.heads.gcmn.kernel import choose_scan


def scan_last(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """C h at the last step, where h = exp(delta A) h + delta B x. That is eq. 2, with Mamba's own B-bar = delta B.

    x, delta: (B, T, E).  a: (N, E).  b: (B, T, N).  c: (B, N), of the last step.  Returns (B, E).

    Unrolled, each step's input has decayed by exp(A times the deltas after it), so no loop is needed.
    """
    inputs = delta * x  # (B, T, E)
    reach = b * c[:, None]  # (B, T, N)
    y = inputs[:, -1] * reach[:, -1].sum(dim=-1, keepdim=True)
    if x.shape[1] > 1:
        later = delta[:, 1:] if x.shape[1] == 2 else delta[:, 1:].flip(1).cumsum(1).flip(1)  # (B, T-1, E)
        y = y + (inputs[:, :-1] * decayed_reach(later, a, reach[:, :-1])).sum(dim=1)
    return y


def decayed_reach(later: Tensor, a: Tensor, reach: Tensor) -> Tensor:
    """How much of each step's input arrives, (B, T, E).  later: (B, T, E).  a: (N, E).  reach: (B, T, N)."""
    if later.requires_grad and later.is_cpu and later.dtype == torch.float32:
        from sentifuse.fusion.heads.gcmn.cpu_kernel import DecayedReach  # here, since it needs numba

        fused: Tensor = DecayedReach.apply(later, a, reach)
        return fused
    return ((later[:, :, None] * a).exp_() * reach[..., None]).sum(dim=2)


class ScanBranch(nn.Module):
    """A causal convolution, SiLU and a selective SSM: eq. 10 and 12, or 11 and 13."""

    def __init__(self, width: int, state_size: int, kernel_size: int, expansion: int) -> None:
        super().__init__()
        expanded, rank = expansion * width, math.ceil(width / 16)
        self.sizes = [rank, state_size, state_size]
        bound = kernel_size**-0.5
        self.taps = nn.Parameter(torch.empty(kernel_size, expanded).uniform_(-bound, bound))  # (K, E), by lag
        self.bias = nn.Parameter(torch.empty(expanded).uniform_(-bound, bound))
        self.select = nn.Linear(expanded, sum(self.sizes), bias=False)
        self.step = nn.Linear(rank, expanded)
        # (N, E), kept flat: weight decay acts on matrices, and Mamba exempts this one.
        self.a_log = nn.Parameter(torch.arange(1.0, state_size + 1).log().repeat_interleave(expanded))
        self.skip = nn.Parameter(torch.ones(expanded))
        with torch.no_grad():  # as in Mamba, delta starts log-uniform between 0.001 and 0.1
            self.step.bias.copy_(torch.empty(expanded).uniform_(math.log(1e-3), math.log(1e-1)).exp().expm1().log())

    def forward(self, z: Tensor, mask: Tensor) -> Tensor:
        """z: (B, T, E), 0 where masked.  mask: (B, T, 1).  Returns (B, E)."""
        x = torch.addcmul(self.bias, z, self.taps[0])
        for lag in range(1, min(len(self.taps), z.shape[1])):
            x = torch.addcmul(x, F.pad(z[:, :-lag], (0, 0, lag, 0)), self.taps[lag])
        x = F.silu(x)
        low_rank, b, c = self.select(x).split(self.sizes, dim=-1)
        delta = F.softplus(self.step(low_rank)) * mask
        scan = choose_scan(scan_last, x.device, x.shape[1], b.shape[2])
        return scan(x, delta, -self.a_log.exp().view(-1, x.shape[2]), b, c[:, -1]) + self.skip * x[:, -1]


class BSSM(nn.Module):
    def __init__(self, width: int, state_size: int, kernel_size: int, expansion: int) -> None:
        super().__init__()
        expanded = expansion * width
        self.expand = nn.Linear(width, expanded)
        self.forwards = ScanBranch(width, state_size, kernel_size, expansion)
        self.backwards = ScanBranch(width, state_size, kernel_size, expansion)
        self.gate = nn.Linear(expanded, expanded)
        self.shrink = nn.Linear(expanded, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """x: (B, T, F).  mask: (B, T).  Returns the last step's output, (B, F)."""
        mask = mask[..., None]
        z = self.expand(x) * mask  # eq. 9
        # The backward scan starts at the last step, so there it has seen that step alone.
        both = self.forwards(z, mask) * self.backwards(z[:, -1:], mask[:, -1:])  # eq. 14
        output: Tensor = self.shrink(F.silu(self.gate(z[:, -1])) * both)  # eq. 15-16
        return output
