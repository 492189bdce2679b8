"""MCAF's causality-guided disentanglement of language, eq. 4-12.

B batch    T steps    d width
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.fusion.heads.attention import Transformer, key_bias
from sentifuse.numerics.masking import masked_mean

TEMPERATURE = 0.1  # of eq. 10


def hsic(x: Tensor, y: Tensor, present: Tensor) -> Tensor:
    """Eq. 9: the biased estimate, with Gaussian kernels, over the rows of x and y, (B, d), that are present."""
    weights = present.to(x.dtype)
    pairs, count = weights[:, None] * weights, weights.sum()
    centring = torch.diag(weights) - pairs / count.clamp(min=1)

    def centred_kernel(z: Tensor) -> Tensor:
        z = z - z[0].detach()  # so that rows which are all alike give distances of exactly 0
        products = z @ z.T
        distances = (products.diagonal()[:, None] + products.diagonal() - 2 * products).clamp(min=0)  # (B, B)
        return torch.exp(-distances / masked_mean(distances, pairs).clamp(min=1e-6)) @ centring

    return (centred_kernel(x) * centred_kernel(y).T).sum() / (count - 1).clamp(min=1) ** 2


def alignment(semantic: Tensor, others: Tensor, mask: Tensor) -> Tensor:
    """Eq. 10: each step must pick its own audio and face from those of the utterance's other steps."""
    scores = F.normalize(semantic, dim=-1) @ F.normalize(others, dim=-1).mT / TEMPERATURE  # (B, T, T)
    return -masked_mean((scores + key_bias(mask)).log_softmax(dim=-1).diagonal(dim1=1, dim2=2), mask)


class Disentangler(nn.Module):
    def __init__(self, width: int, other_streams: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.semantic = Transformer(1, width, heads, feedforward, dropout)
        self.bias = Transformer(1, width, heads, feedforward, dropout)
        self.decode = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width))
        if other_streams:
            self.project = nn.Sequential(nn.Linear(other_streams * width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, language: Tensor, mask: Tensor) -> Tensor:
        """The semantic factor, (B, T, d). Eq. 12 says that it is pooled, yet keeps its length; we keep the sequence."""
        semantic: Tensor = self.semantic(language, mask)  # eq. 4
        return semantic

    def losses(
        self, language: Tensor, semantic: Tensor, mask: Tensor, others: list[Tensor], other_masks: list[Tensor]
    ) -> dict[str, Tensor]:
        """The unweighted terms of eq. 11."""
        bias = self.bias(language, mask)  # eq. 4
        bias_mean = masked_mean(bias, mask, dim=1)  # (B, d)
        # Eq. 6. Batches are drawn at random, so a rotation is a shuffle, and gives no row its own bias back.
        # Past the end of a shorter donor, its mean stands in.
        swapped = torch.where(mask[..., None], bias, bias_mean[:, None]).roll(1, dims=0)
        # Eq. 7-8, against a detached target: the projection could otherwise meet it by shrinking to 0.
        errors = [(self.decode(torch.cat([semantic, b], dim=-1)) - language.detach()).square() for b in (bias, swapped)]
        losses = {
            "reconstruction": masked_mean(errors[0] + errors[1], mask),
            "independence": hsic(masked_mean(semantic, mask, dim=1), bias_mean, mask.any(dim=1)),
        }
        if others:
            paired = mask & torch.stack(other_masks).any(dim=0)
            losses["alignment"] = alignment(semantic, self.project(torch.cat(others, dim=-1)), paired)
        return losses
