"""What can stand in GCMN's paths: the paper's BSSM, and the two blocks that its Table 5 compares it with.

Each maps (B, T, F) and a (B, T) mask to what it adds at the last step, (B, F).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.fusion.heads.attention import TransformerLayer
from sentifuse.fusion.heads.gcmn.scan import BSSM, ScanBranch
from sentifuse.fusion.heads.gcmn.settings import GCMNSettings


class BiMamba(nn.Module):
    """A plain Mamba mixer, with a second scan run backwards and added to the first."""

    def __init__(self, width: int, state_size: int, kernel_size: int, expansion: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * expansion * width, bias=False)
        self.forwards = ScanBranch(width, state_size, kernel_size, expansion)
        self.backwards = ScanBranch(width, state_size, kernel_size, expansion)
        self.shrink = nn.Linear(expansion * width, width, bias=False)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        mask = mask[..., None]
        z, gate = (self.expand(x) * mask).chunk(2, dim=-1)
        both = self.forwards(z, mask) + self.backwards(z[:, -1:], mask[:, -1:])
        output: Tensor = self.shrink(F.silu(gate[:, -1]) * both)
        return output


class Attention(nn.Module):
    """A standard Transformer layer, with a learned marker on the last step, which is the one that is read."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.last = nn.Parameter(0.02 * torch.randn(width))
        self.layer = TransformerLayer(width, math.gcd(width, 4), 4 * width, dropout=0.0)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = torch.cat([x[:, :-1], x[:, -1:] + self.last], dim=1)
        output: Tensor = self.layer(x, mask)[:, -1] - x[:, -1]
        return output


def make_block(width: int, settings: GCMNSettings) -> nn.Module:
    if settings.block == "transformer":
        return Attention(width)
    kind = BSSM if settings.block == "bssm" else BiMamba
    return kind(width, settings.state_size, settings.kernel_size, settings.expansion)
