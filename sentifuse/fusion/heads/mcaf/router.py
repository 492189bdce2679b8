"""MCAF's dynamic multimodal interaction router, eq. 13-21.

B batch    T steps    S streams    d width
"""

import math
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.fusion.heads.attention import TimeConvolution, key_bias
from sentifuse.numerics.masking import masked_mean

MAP_SUMMARIES = 4
STREAM_STATISTICS = 4
DROPOUT = 0.3


def summarise_map(values: Tensor, pairs: Tensor) -> Tensor:
    """Summarise a (B, T, T) map as (B, 4): its mean, std, diagonal mean and mean row maximum, over unmasked pairs.

    Eq. 16 flattens the maps, which at T = 50 puts 3.8M weights into one layer. `flatten_maps` does that.
    """
    mean = masked_mean(values, pairs, dim=(1, 2))
    std = (masked_mean((values - mean[:, None, None]).square(), pairs, dim=(1, 2)) + 1e-6).sqrt()
    diagonal = masked_mean(values.diagonal(dim1=1, dim2=2), pairs.diagonal(dim1=1, dim2=2), dim=1)
    peak = masked_mean(values.masked_fill(~pairs, -1).amax(dim=2), pairs.any(dim=2), dim=1)
    return torch.stack([mean, std, diagonal, peak], dim=1)


def stream_statistics(x: Tensor, mask: Tensor) -> Tensor:
    """Eq. 15, (B, 4). Entropy is that of a softmax over channels, from 0 to 1; sparsity is 1 less the L1/L2 ratio."""
    mean = masked_mean(x, mask, dim=1)  # (B, d)
    std = (masked_mean((x - mean[:, None]).square(), mask, dim=1) + 1e-6).sqrt()
    entropy = -(x.softmax(dim=-1) * x.log_softmax(dim=-1)).sum(dim=-1) / math.log(x.shape[-1])  # (B, T)
    sparsity = 1 - x.abs().mean(dim=-1) / (x.square().mean(dim=-1) + 1e-6).sqrt()
    over_time = masked_mean(torch.stack([entropy, sparsity], dim=-1), mask, dim=1)
    return torch.cat([torch.stack([mean.mean(dim=1), std.mean(dim=1)], dim=1), over_time], dim=1)


class BiGRUs(nn.Module):
    """Eq. 14: a bidirectional GRU for each stream, all stepped together. A masked step leaves the state as it is."""

    def __init__(self, streams: int, width: int) -> None:
        super().__init__()
        hidden = width // 2

        def weights(rows: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(2 * streams, rows, 3 * hidden).uniform_(-(hidden**-0.5), hidden**-0.5))

        self.input_weight, self.input_bias = weights(width), weights(1)
        self.state_weight, self.state_bias = weights(hidden), weights(1)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """x: (S, B, T, d).  mask: (S, B, T).  Returns (S, B, T, d)."""
        x, mask = torch.cat([x, x.flip(2)]), torch.cat([mask, mask.flip(2)])  # (2S, ...): forwards, then backwards
        drives = torch.baddbmm(self.input_bias, x.flatten(1, 2), self.input_weight).unflatten(1, x.shape[1:3])
        hidden = self.state_weight.shape[1]
        state, states = x.new_zeros(*x.shape[:2], hidden), []
        for drive, present in zip(drives.unbind(2), mask[..., None].unbind(2), strict=True):
            drive_gates, drive_new = drive.split([2 * hidden, hidden], dim=-1)
            own_gates, own_new = torch.baddbmm(self.state_bias, state, self.state_weight).split(
                [2 * hidden, hidden], -1
            )
            reset, update = torch.sigmoid(drive_gates + own_gates).chunk(2, dim=-1)
            state = torch.lerp(state, torch.tanh(torch.addcmul(drive_new, reset, own_new)), update * present)
            states.append(state)
        forwards, backwards = torch.stack(states, dim=2).chunk(2)
        return torch.cat([forwards, backwards.flip(2)], dim=-1)


class Router(nn.Module):
    def __init__(self, streams: int, width: int, renormalise: bool, flatten_maps: int) -> None:
        super().__init__()
        self.renormalise, self.flatten_maps = renormalise, flatten_maps
        self.pairs = list(combinations(range(streams), 2))
        if self.pairs:
            self.queries = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(streams - 1))
            self.keys = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(streams - 1))
            self.recurrent = BiGRUs(streams, width)
        features = 2 * (flatten_maps**2 or MAP_SUMMARIES) * len(self.pairs) + STREAM_STATISTICS * streams
        self.assess = nn.Sequential(
            *(nn.Linear(features, 256), nn.ReLU(), nn.Dropout(DROPOUT)),
            *(nn.Linear(256, 128), nn.ReLU(), nn.Dropout(DROPOUT)),
            nn.Linear(128, streams**2),
        )
        self.gate = nn.Linear(streams**2, streams**2)
        self.route = nn.Linear(streams**2, streams**2)
        self.transforms = nn.ModuleList(TimeConvolution(width, width) for _ in range(streams))

    def forward(self, x: list[Tensor], masks: list[Tensor], temperature: float | Tensor) -> tuple[Tensor, Tensor]:
        """x: S of (B, T, d), 0 where masked.  masks: S of (B, T).

        Returns the routed streams side by side, (B, T, S d), and the routing matrices.
        """
        sources = [transform(s, mask) for transform, s, mask in zip(self.transforms, x, masks, strict=True)]
        routing = self.routing(x, masks, temperature)
        return torch.einsum("bij,btid->btjd", routing, torch.stack(sources, dim=2)).flatten(2), routing  # eq. 19-22

    def routing(self, x: list[Tensor], masks: list[Tensor], temperature: float | Tensor) -> Tensor:
        """How much of each source goes to each target, (B, S, S)."""
        features = [stream_statistics(stream, mask) for stream, mask in zip(x, masks, strict=True)]
        if self.pairs:
            queries = [query(stream) for query, stream in zip(self.queries, x[:-1], strict=True)]
            keys = [key(stream) for key, stream in zip(self.keys, x[1:], strict=True)]
            dynamics = F.normalize(self.recurrent(torch.stack(x), torch.stack(masks)), dim=-1).unbind()
            for i, j in self.pairs:
                scores = queries[i] @ keys[j - 1].mT / math.sqrt(x[i].shape[-1]) + key_bias(masks[j])
                valid = masks[i][:, :, None] & masks[j][:, None]
                features += [
                    self._map_features(values, valid)
                    for values in (scores.softmax(dim=-1), dynamics[i] @ dynamics[j].mT)
                ]
        interaction = self.assess(torch.cat(features, dim=1))  # eq. 16
        shape = (-1, len(x), len(x))
        gates = torch.sigmoid(self.gate(interaction)).view(shape)  # eq. 17
        # Eq. 18. The text says that rows sum to 1, which a gated softmax does not: the gate can shut a stream out.
        routing = (self.route(interaction).view(shape) / temperature).softmax(dim=-1) * gates
        return F.normalize(routing, p=1, dim=-1) if self.renormalise else routing

    def _map_features(self, values: Tensor, valid: Tensor) -> Tensor:
        if not self.flatten_maps:
            return summarise_map(values, valid)
        return F.pad(values * valid, (0, self.flatten_maps - values.shape[1]) * 2).flatten(1)
