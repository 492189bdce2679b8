"""Late fusion: a network for each stream, and one more on their outputs side by side."""

from collections.abc import Mapping

from torch import nn

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.heads.baselines.settings import LateSettings
from sentifuse.fusion.heads.layers import StreamNetworks, output_network


class LateFusion(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: LateSettings, outputs: int) -> None:
        super().__init__()
        width = settings.width or 128
        self.inputs = StreamNetworks(widths, width, settings)
        self.outputs = output_network(len(widths) * width, width, outputs, settings.dropout)

    def forward(self, batch: Batch) -> Output:
        fused = self.inputs(batch).flatten(1)
        return Output(self.outputs(fused), insights={"fused": fused})
