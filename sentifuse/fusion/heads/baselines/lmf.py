"""Low-rank multimodal fusion (Liu et al., 2018): TFN's product, through weights of low rank, never formed."""

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional as F

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.heads.baselines.settings import LMFSettings
from sentifuse.fusion.heads.layers import StreamNetworks, output_network


class LMF(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: LMFSettings, outputs: int) -> None:
        super().__init__()
        width = settings.width or 64
        self.inputs = StreamNetworks(widths, width, settings)
        factors = torch.randn(len(widths), settings.rank, width + 1, width) / width**0.5  # (S, rank, in, out)
        factors[:, :, -1] = 1  # so that the product starts near 1, not near 0, where it has no gradient
        self.factors = nn.Parameter(factors)
        self.outputs = output_network(width, width, outputs, settings.dropout)

    def forward(self, batch: Batch) -> Output:
        streams = F.pad(self.inputs(batch), (0, 1), value=1.0)
        fused = torch.einsum("bsi,srio->bsro", streams, self.factors).prod(dim=1).mean(dim=1)
        return Output(self.outputs(fused), insights={"fused": fused})
