"""Small networks that several heads share."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch, context_and_main
from sentifuse.fusion.heads.settings import NetworkSettings


def output_network(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Module:
    """A two-layer network from (B, inputs) to (B, outputs)."""
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class StreamNetworks(nn.ModuleDict):
    """A two-layer network for each stream, on its context and main vectors side by side."""

    def __init__(self, widths: Mapping[str, int], hidden: int, settings: NetworkSettings) -> None:
        super().__init__()
        for name, size in widths.items():
            first = (nn.Dropout(settings.input_dropout), nn.Linear(2 * size, hidden), nn.ReLU())
            self[name] = nn.Sequential(*first, nn.Linear(hidden, hidden), nn.ReLU())

    def forward(self, batch: Batch) -> Tensor:
        """(B, S, hidden), 0 for an absent stream."""
        return torch.stack(
            [
                network(context_and_main(batch.streams[name], batch.masks[name])) * batch.masks[name].any(1, True)
                for name, network in self.items()
            ],
            dim=1,
        )
