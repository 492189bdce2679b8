"""Summing up a stream's steps with an LSTM that respects a mask.

torch's own needs each row's length on the host, and can't skip a step in between.

    B batch    T steps    R directions    h hidden width
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch
from sentifuse.numerics.masking import masked_mean

GATES = 4


class LSTM(nn.Module):
    """One layer, without the linear map of its inputs, so that a head can keep that among its `inputs`."""

    def __init__(self, hidden: int, directions: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(directions, hidden, GATES * hidden).uniform_(-1, 1) * hidden**-0.5)
        self.inputs, self.outputs = directions * GATES * hidden, directions * hidden

    def forward(self, drives: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """drives: (B, T, self.inputs).  mask: (B, T). A masked step leaves the state as it is.

        Returns every step's state, (B, T, R h), and each direction's last, (B, R h).
        """
        directions, hidden, _ = self.weight.shape
        drives = _second_reversed(drives.unflatten(2, (directions, -1)).permute(2, 1, 0, 3))  # (R, T, B, 4h)
        masks = _second_reversed(mask.T[None, :, :, None].expand(directions, -1, -1, -1)).to(drives.dtype)
        state = cell = drives.new_zeros(directions, len(mask), hidden)
        states = []
        for drive, present in zip(drives.unbind(1), masks.unbind(1), strict=True):
            gates, new = torch.baddbmm(drive, state, self.weight).split([3 * hidden, hidden], dim=-1)
            write, keep, read = gates.sigmoid().chunk(3, dim=-1)
            cell = torch.lerp(cell, torch.addcmul(keep * cell, write, new.tanh()), present)
            states.append(state := torch.lerp(state, read * cell.tanh(), present))
        every = _second_reversed(torch.stack(states, dim=1)).permute(2, 1, 0, 3)
        return every.flatten(2), state.transpose(0, 1).flatten(1)


def _second_reversed(x: Tensor) -> Tensor:
    """(R, T, ...), with the steps of the second direction, if there is one, from last to first."""
    return torch.cat([x[:1], x[1:].flip(1)])


class LastState(nn.Module):
    """An LSTM over a stream, and a linear layer on its last state."""

    def __init__(self, size: int, hidden: int, directions: int) -> None:
        super().__init__()
        self.lstm, self.width = LSTM(hidden, directions), hidden
        self.read, self.write = nn.Linear(size, self.lstm.inputs), nn.Linear(self.lstm.outputs, hidden)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        state: Tensor = self.write(self.lstm(self.read(x), mask)[1])
        return state


class StreamSummaries(nn.Module):
    """One vector for each stream: the mean of the text's tokens, and what a recurrent network makes of the others.

    `network` builds one for a stream of some width. It has a `width` of its own, and takes the steps and their mask.
    """

    def __init__(self, widths: Mapping[str, int], network: Callable[[int], Any], input_dropout: float) -> None:
        super().__init__()
        networks = {name: network(size) for name, size in widths.items() if name != "text"}
        self.networks, self.dropout = nn.ModuleDict(networks), nn.Dropout(input_dropout)
        self.widths: dict[str, int] = {n: networks[n].width if n in networks else size for n, size in widths.items()}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {
            name: self.networks[name](self.dropout(batch.streams[name]), batch.masks[name])
            if name in self.networks
            else self.dropout(masked_mean(batch.streams[name], batch.masks[name], dim=1))
            for name in self.widths
        }
