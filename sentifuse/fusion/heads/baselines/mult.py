"""The multimodal transformer (Tsai et al., 2019): each stream attends to each other one, then to itself.

It is read by the mean over the steps, not at the last one, which may be masked here.
"""

from collections.abc import Mapping

import torch
from torch import nn

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.heads.attention import TimeConvolution, Transformer, positions
from sentifuse.fusion.heads.baselines.settings import MulTSettings
from sentifuse.fusion.heads.layers import output_network
from sentifuse.numerics.masking import masked_mean


class MulT(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: MulTSettings, outputs: int) -> None:
        super().__init__()
        width, heads = settings.width_near(40), settings.attention_heads
        self.sources = {name: [other for other in widths if other != name] or [name] for name in widths}
        joined = max(1, len(widths) - 1) * width
        self.input_dropout = nn.Dropout(settings.input_dropout)
        self.inputs = nn.ModuleDict({name: TimeConvolution(size, width) for name, size in widths.items()})
        self.across = nn.ModuleDict(
            {
                f"{source}_to_{name}": Transformer(settings.layers, width, heads, 4 * width, settings.dropout)
                for name, sources in self.sources.items()
                for source in sources
            }
        )
        self.within = nn.ModuleDict({n: Transformer(1, joined, heads, 4 * joined, settings.dropout) for n in widths})
        self.outputs = output_network(len(widths) * joined, joined, outputs, settings.dropout)

    def forward(self, batch: Batch) -> Output:
        masks = batch.masks
        x = {name: layer(self.input_dropout(batch.streams[name]), masks[name]) for name, layer in self.inputs.items()}
        x = {name: steps + positions(steps) for name, steps in x.items()}
        summaries = []
        for name, sources in self.sources.items():
            informed = [self.across[f"{s}_to_{name}"](x[name], masks[name], x[s], masks[s]) for s in sources]
            summaries.append(masked_mean(self.within[name](torch.cat(informed, dim=-1), masks[name]), masks[name], 1))
        fused = torch.cat(summaries, dim=1)
        return Output(self.outputs(fused), insights={"fused": fused})
