"""MISA (Hazarika et al., 2020): each stream has a part that all share and a private part, and a transformer joins them.

Departures: the LSTMs are at most 64 wide, not as wide as their features. The transformer is pre-norm with a
last norm, and its feed-forward layer is four times the width, not 2,048. Similarity is by CMD, never by the adversary.
The difference loss does not grow with the batch or for a narrower head, where it would stop all learning.

    B batch    S streams    d width
"""

from collections.abc import Mapping
from itertools import combinations

import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.heads.attention import TransformerLayer
from sentifuse.fusion.heads.baselines.settings import MISASettings
from sentifuse.fusion.heads.recurrent import LSTM, StreamSummaries
from sentifuse.numerics.masking import masked_mean

WIDEST_LSTM = 64
MOMENTS = 5
OVERLAP_SCALE = 16 / 128  # the batch size over the width, in MMSA


def moment_discrepancy(x: Tensor, y: Tensor, present: Tensor) -> Tensor:
    """CMD: the distances between the means and central moments of x and y, (B, d), over the rows that are present."""
    both = torch.stack([x, y], dim=1)
    mean = masked_mean(both, present, dim=0)
    powers = torch.stack([(both - mean) ** order for order in range(2, MOMENTS + 1)], dim=1)
    first, second = torch.cat([mean[None], masked_mean(powers, present, dim=0)]).unbind(1)
    distances: Tensor = torch.linalg.vector_norm(first - second, dim=1)
    return distances.sum()


def overlap(x: Tensor, y: Tensor, present: Tensor) -> Tensor:
    """How far x and y, (B, d), are from orthogonal over the rows that are present, each centred and of length 1."""
    x, y = ((z - masked_mean(z, present, dim=0)) * present[:, None] for z in (x, y))
    x, y = (z / (z.detach().norm(dim=1, keepdim=True) + 1e-6) for z in (x, y))
    return (x.T @ y * OVERLAP_SCALE / present.sum().clamp(min=1)).square().sum()


class StackedLSTMs(nn.Module):
    """Two bidirectional layers with a norm between them, read by the last states of both."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.first, self.second = (LSTM(min(size, WIDEST_LSTM), directions=2) for _ in range(2))
        self.read = nn.Linear(size, self.first.inputs)
        self.between = nn.Sequential(nn.LayerNorm(between := self.first.outputs), nn.Linear(between, self.first.inputs))
        self.width = 2 * between

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        states, last = self.first(self.read(x), mask)
        return torch.cat([last, self.second(self.between(states), mask)[1]], dim=1)


class MISA(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: MISASettings, outputs: int) -> None:
        super().__init__()
        self.settings, width, streams = settings, settings.width_near(128), len(widths)
        summaries = StreamSummaries(widths, StackedLSTMs, settings.input_dropout)
        self.inputs = nn.ModuleDict({"summaries": summaries})
        for name, size in summaries.widths.items():
            self.inputs[name] = nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.LayerNorm(width))
        self.shared = nn.Linear(width, width)
        self.private, self.decoders = (nn.ModuleList(nn.Linear(width, width) for _ in widths) for _ in range(2))
        self.fusion = nn.ModuleList(
            TransformerLayer(width, settings.attention_heads, 4 * width, settings.dropout)
            for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(width)
        self.outputs = nn.Sequential(
            nn.Linear(2 * streams * width, streams * width),
            nn.Dropout(settings.dropout),
            nn.ReLU(),
            nn.Linear(streams * width, outputs),
        )

    def forward(self, batch: Batch) -> Output:
        summaries = self.inputs["summaries"](batch)
        vectors = [self.inputs[name](x) for name, x in summaries.items()]
        present = [batch.masks[name].any(dim=1) for name in summaries]
        shared = [self.shared(x).sigmoid() for x in vectors]
        private = [layer(x).sigmoid() for layer, x in zip(self.private, vectors, strict=True)]
        parts, mask = torch.stack([*private, *shared], dim=1), torch.stack(2 * present, dim=1)  # (B, 2S, d)
        for layer in self.fusion:
            parts = layer(parts, mask)
        fused = (self.norm(parts) * mask[..., None]).flatten(1)
        losses = {} if batch.targets is None else self._losses(vectors, shared, private, present)
        return Output(self.outputs(fused), losses, {"fused": fused})

    def _losses(
        self, vectors: list[Tensor], shared: list[Tensor], private: list[Tensor], present: list[Tensor]
    ) -> dict[str, Tensor]:
        streams, own = range(len(vectors)), self.settings
        pairs = [(i, j, present[i] & present[j]) for i, j in combinations(streams, 2)]
        overlaps = [overlap(private[i], shared[i], present[i]) for i in streams]
        overlaps += [overlap(private[i], private[j], both) for i, j, both in pairs]
        decoded = [decode(private[i] + shared[i]) for i, decode in enumerate(self.decoders)]
        errors = [masked_mean((decoded[i] - vectors[i]).square(), present[i]) for i in streams]
        losses = {
            "difference": own.difference_weight * torch.stack(overlaps).sum(),
            "reconstruction": own.reconstruction_weight * torch.stack(errors).mean(),
        }
        if pairs:
            distances = [moment_discrepancy(shared[i], shared[j], both) for i, j, both in pairs]
            losses["similarity"] = own.similarity_weight * torch.stack(distances).mean()
        return losses
