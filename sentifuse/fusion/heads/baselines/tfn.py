"""The tensor fusion network (Zadeh et al., 2017): the outer product of the streams, each with a 1 added."""

from collections.abc import Mapping
from functools import reduce

from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.heads.baselines.settings import TFNSettings
from sentifuse.fusion.heads.layers import StreamNetworks, output_network

HIDDEN = 32


class LinearOfProduct(nn.Linear):
    """A linear layer on the outer product of `first` and `rest`. That product, the largest tensor, is never made."""

    def forward(self, rest: Tensor, first: Tensor) -> Tensor:  # type: ignore[override]
        for_each_first = F.linear(rest, self.weight.view(-1, rest.shape[1])).unflatten(1, (self.out_features, -1))
        return (for_each_first * first[:, None]).sum(dim=2) + self.bias


class TFN(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: TFNSettings, outputs: int) -> None:
        super().__init__()
        width = settings.width or 24  # the product grows with its cube
        self.inputs = StreamNetworks(widths, width, settings)
        self.fuse = LinearOfProduct((width + 1) ** len(widths), HIDDEN)
        self.outputs = output_network(HIDDEN, HIDDEN, outputs, settings.dropout)

    def forward(self, batch: Batch) -> Output:
        first, *others = F.pad(self.inputs(batch), (0, 1), value=1.0).unbind(1)
        rest = reduce(lambda a, b: (a[:, :, None] * b[:, None]).flatten(1), others, first.new_ones(len(first), 1))
        fused = self.fuse(rest, first).relu()
        return Output(self.outputs(fused), insights={"fused": fused})
