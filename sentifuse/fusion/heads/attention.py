"""Transformer parts that respect a mask, even one that hides a whole row.

B batch    T steps    d width
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HIDDEN = -1e4  # added to a masked key's score. Finite, so that a row with no key at all gives no NaN.


def key_bias(mask: Tensor) -> Tensor:
    """Turn a mask, (B, T), into a bias for attention scores, (B, 1, T)."""
    return torch.where(mask, 0.0, HIDDEN)[:, None]


def positions(like: Tensor) -> Tensor:
    """Sinusoidal position encodings, (T, d), for a (B, T, d) tensor."""
    steps, channels = (torch.arange(size, device=like.device) for size in like.shape[1:])
    speeds = torch.exp(channels // 2 * (-2 * math.log(10_000) / len(channels)))
    return torch.sin(steps[:, None] * speeds + channels % 2 * (math.pi / 2))


class TransformerLayer(nn.Module):
    """Pre-norm attention and a feed-forward network."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, feedforward), nn.ReLU(), nn.Linear(feedforward, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor, *source: Tensor) -> Tensor:
        """x: (B, T, d).  mask: (B, T).  It attends to itself, or to `source`: another sequence and its mask.

        Masked steps come out as 0.
        """
        normed = self.norm(x)
        keys, key_mask = (self.norm(source[0]), source[1]) if source else (normed, mask)
        q = self.query(normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
        k, v = self.key_value(keys).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, key_bias(key_mask)[:, None].to(q.dtype))
        attended = self.mix(attended.transpose(1, 2).flatten(2))
        x = x + self.dropout(attended * key_mask.any(dim=1)[:, None, None] if source else attended)
        x = x + self.dropout(self.feed(x))
        return x * mask[..., None]


class Transformer(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(TransformerLayer(width, heads, feedforward, dropout) for _ in range(layers))

    def forward(self, x: Tensor, mask: Tensor, *source: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, mask, *source)
        return x


class TimeConvolution(nn.Module):
    """A convolution over three steps, with 0 beyond the ends and at masked steps."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = (3 * inputs) ** -0.5
        self.weight = nn.Parameter(torch.empty(3 * outputs, inputs).uniform_(-bound, bound))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """(B, T, inputs) to (B, T, outputs). One product and two shifts beat Conv1d at these sizes."""
        before, current, after = (F.linear(x, self.weight) * mask[..., None]).chunk(3, dim=-1)
        return (current + F.pad(before, (0, 0, 1, -1)) + F.pad(after, (0, 0, -1, 1))) * mask[..., None]
