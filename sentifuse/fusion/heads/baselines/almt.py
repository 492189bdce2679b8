"""ALMT (Zhang et al., 2023): language, at several depths, draws a "hyper-modality" out of the other streams.

The first stream is the language, which is text where the run has it. In the authors' code, only the tokens that are
added to a sequence are ever read, and in the last transformer no token attends to its own sequence. So we compute
those tokens alone, which gives the same function. Language reaches the output only as the queries of the hyper layers.

Departures: an attention head is the width over their number, not 64 wide, with one norm for queries and keys, and ReLU
for GELU. Steps have sinusoidal positions, not learned ones, so that they can have any number.

    B batch    T steps    K tokens    d width
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.head import Head
from sentifuse.fusion.heads.attention import Transformer, TransformerLayer, positions
from sentifuse.fusion.heads.baselines.settings import ALMTSettings

TOKENS, HYPER_LAYERS = 8, 3
WARM_UP = 0.1  # of the epochs. The learning rate then falls along a cosine


def _unmasked(x: Tensor) -> Tensor:
    return x.new_ones(x.shape[:2], dtype=torch.bool)


class Reader(nn.Module):
    """Learned tokens that attend to themselves and to a sequence, (B, T, d). They come out as (B, K, d)."""

    def __init__(self, tokens: int, layers: int, width: int, settings: ALMTSettings) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(tokens, width))
        self.transformer = Transformer(layers, width, settings.attention_heads, width, settings.dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        every = _unmasked(tokens := self.tokens.expand(len(x), -1, -1))
        read: Tensor = self.transformer(tokens, every, torch.cat([tokens, x], dim=1), torch.cat([every, mask], dim=1))
        return read


class HyperLayer(nn.Module):
    """Adds to the hyper-modality what the language's tokens find in each source. All are (B, K, d)."""

    def __init__(self, sources: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm, self.mix = heads, nn.LayerNorm(width), nn.Linear(width, width)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width, bias=False))
        self.key_values = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width, bias=False)) for _ in range(sources)
        )

    def forward(self, hyper: Tensor, language: Tensor, sources: Sequence[Tensor]) -> Tensor:
        query = self.query(language).unflatten(2, (self.heads, -1)).transpose(1, 2)
        found = [
            F.scaled_dot_product_attention(query, *layer(x).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4))
            for layer, x in zip(self.key_values, sources, strict=True)
        ]
        shifted: Tensor = self.norm(hyper) + self.mix(torch.stack(found).sum(dim=0).transpose(1, 2).flatten(2))
        return shifted


class ALMT(Head):
    def __init__(self, widths: Mapping[str, int], settings: ALMTSettings, outputs: int) -> None:
        super().__init__()
        width, heads = settings.width_near(128), settings.attention_heads
        self.input_dropout = nn.Dropout(settings.input_dropout)
        self.inputs = nn.ModuleDict({name: nn.Linear(size, width) for name, size in widths.items()})
        self.readers = nn.ModuleDict({name: Reader(TOKENS, 1, width, settings) for name in widths})
        self.language_positions, self.hyper_positions = (nn.Parameter(torch.randn(TOKENS, width)) for _ in range(2))
        self.language = nn.ModuleList(
            TransformerLayer(width, heads, width, settings.dropout) for _ in range(HYPER_LAYERS - 1)
        )
        self.hyper = nn.Parameter(torch.ones(TOKENS, width))
        self.hyper_layers = nn.ModuleList(
            HyperLayer(max(1, len(widths) - 1), width, heads) for _ in range(HYPER_LAYERS)
        )
        self.fusion = Reader(1, settings.layers, width, settings)
        self.outputs = nn.Linear(width, outputs)

    def lr_factor(self, progress: float) -> float:
        return min(progress / WARM_UP, (1 + math.cos(math.pi * max(0, progress - WARM_UP) / (1 - WARM_UP))) / 2)

    def forward(self, batch: Batch) -> Output:
        steps = {name: layer(self.input_dropout(batch.streams[name])) for name, layer in self.inputs.items()}
        first, *others = (self.readers[name](x + positions(x), batch.masks[name]) for name, x in steps.items())
        languages, hyper = [first + self.language_positions], self.hyper
        for layer in self.language:
            languages.append(layer(languages[-1], _unmasked(first)))
        for layer, language in zip(self.hyper_layers, languages, strict=True):
            hyper = layer(hyper, language, others or [first])
        fused = self.fusion(hyper + self.hyper_positions, _unmasked(hyper))[:, 0]
        return Output(self.outputs(fused), insights={"fused": fused})
