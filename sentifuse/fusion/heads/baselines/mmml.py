"""Cross-attention in the style of MMML (Wu et al., 2024), with a loss for each stream and context by concatenation.

MMML attends between the encoders' tokens. Here each turn is one cached vector, which is projected to a few tokens.

    B batch    S streams    K tokens    d width
"""

from collections.abc import Mapping

import torch
from torch import nn

from sentifuse.fusion.batch import Batch, Output, branch_losses, context_and_main
from sentifuse.fusion.heads.attention import Transformer
from sentifuse.fusion.heads.baselines.settings import MMMLSettings
from sentifuse.fusion.heads.layers import output_network

TOKENS = 2


class MMML(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: MMMLSettings, outputs: int) -> None:
        super().__init__()
        width = settings.width_near(64)
        sizes = (settings.layers, width, settings.attention_heads, 4 * width, settings.dropout)
        self.branch_weight = settings.branch_weight
        self.input_dropout = nn.Dropout(settings.input_dropout)
        self.inputs = nn.ModuleDict({name: nn.Linear(size, TOKENS * width) for name, size in widths.items()})
        self.across = nn.ModuleList(Transformer(*sizes) for _ in widths)
        self.within = nn.ModuleList(Transformer(1, *sizes[1:]) for _ in widths)
        self.outputs = nn.ModuleDict(
            {n: output_network(2 * TOKENS * width, width, outputs, settings.dropout) for n in widths}
        )
        self.outputs["fused"] = output_network(2 * len(widths) * width, width, outputs, settings.dropout)

    def forward(self, batch: Batch) -> Output:
        own = {
            name: context_and_main(project(self.input_dropout(batch.streams[name])), batch.masks[name])
            for name, project in self.inputs.items()
        }
        # Context and main are fused apart, as two rows of the batch, and meet only in the last layer.
        tokens = [x.reshape(2 * len(x), TOKENS, -1) for x in own.values()]  # S of (2B, K, d)
        pairs = [torch.stack([batch.masks[name][:, :-1].any(dim=1), batch.masks[name][:, -1]], dim=1) for name in own]
        masks = [pair.reshape(-1, 1).expand(-1, TOKENS) for pair in pairs]  # S of (2B, K)
        summaries = []
        for s, (across, within) in enumerate(zip(self.across, self.within, strict=True)):
            others = [o for o in range(len(tokens)) if o != s] or [s]
            source, source_mask = (torch.cat([part[o] for o in others], dim=1) for part in (tokens, masks))
            summaries.append(within(across(tokens[s], masks[s], source, source_mask), masks[s]).mean(dim=1))
        fused = torch.cat(summaries, dim=1).reshape(len(pairs[0]), -1)
        losses = branch_losses(batch, self.outputs, own, self.branch_weight)
        return Output(self.outputs["fused"](fused), losses, {"fused": fused})
