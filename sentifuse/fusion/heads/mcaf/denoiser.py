"""A small conditional diffusion denoiser for MCAF's fused sequence.

The paper names this module but gives no equation for it, so the design is ours.

    B batch    T steps    W fused width    d width
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.numerics.masking import masked_mean

MOST_NOISE = 0.5  # the fused sequence is taken to hold this much noise, relative to its own size


class Denoiser(nn.Module):
    def __init__(self, fused_width: int, width: int, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.read = nn.Linear(fused_width, width)
        self.guide = nn.Linear(width, width, bias=False)
        self.levels = nn.Parameter(torch.zeros(steps, width))
        self.write = nn.Linear(width, fused_width)

    def forward(self, fused: Tensor, language: Tensor) -> Tensor:
        """Step from the highest noise level down to none. It draws no noise, so a prediction is always the same.

        fused: (B, T, W).  language: the purified language vector, (B, d).
        """
        size = _size(fused)
        x, guide = fused / size, self.guide(language)
        for level in reversed(range(self.steps)):
            x = x - MOST_NOISE / self.steps * self._noise(x, guide + self.levels[level])
        return x * size

    def loss(self, fused: Tensor, language: Tensor, mask: Tensor) -> Tensor:
        """The error in predicting noise that is added at a random level. It trains the denoiser alone."""
        level = torch.randint(self.steps, (len(fused),), device=fused.device)
        noise = torch.randn_like(fused)
        noisy = (fused / _size(fused)).detach() + ((level + 1) * MOST_NOISE / self.steps)[:, None, None] * noise
        condition = self.guide(language.detach()) + F.embedding(level, self.levels)
        return masked_mean((self._noise(noisy, condition) - noise).square(), mask)

    def _noise(self, x: Tensor, condition: Tensor) -> Tensor:
        noise: Tensor = self.write(F.silu(self.read(x) + condition[:, None]))
        return noise


def _size(x: Tensor) -> Tensor:
    return (x.square().mean(dim=-1, keepdim=True) + 1e-6).sqrt()
