"""The gated cross-modal Mamba network of CAGMamba (Jiao et al.). Equation numbers are the paper's.

B batch    T turns, [context ..., main]    S streams    F fusion width
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch, Output, branch_losses, context_and_main
from sentifuse.fusion.heads.gcmn.blocks import make_block
from sentifuse.fusion.heads.gcmn.settings import GCMNSettings
from sentifuse.fusion.heads.layers import output_network

# The paper's 0.80M parameters and its width of 1024 can't both hold. By stream count, these give the former.
DEFAULT_WIDTHS = {1: 208, 2: 76, 3: 52}
FIXED_GATE = 0.5


class ScanPath(nn.Module):
    """A block, read at the last step that holds a value.

    The norm and the residual are ours, as in Mamba's own blocks: eq. 14-16 multiply three small terms,
    which alone pass on almost no signal at the start of training.
    """

    def __init__(self, width: int, settings: GCMNSettings) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.block = make_block(width, settings)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """x: (B, T, F).  mask: (B, T).  Returns (B, F)."""
        if (steps := x.shape[1]) > 2:  # run backwards, a short context ends in padding: rotate that to the front
            padding = mask.flip(1).int().argmax(dim=1, keepdim=True)
            order = (torch.arange(steps, device=x.device) - padding) % steps
            x, mask = x.take_along_dim(order[..., None], dim=1), mask.take_along_dim(order, dim=1)
        output: Tensor = x[:, -1] + self.block(self.norm(x), mask)
        return output


class Layer(nn.Module):
    """A path for each stream and one across them, joined by gates: eq. 17-23, for any number of streams."""

    def __init__(self, streams: int, width: int, settings: GCMNSettings) -> None:
        super().__init__()
        own_paths = 0 if settings.gate == "none" and streams > 1 else streams
        self.unimodal = nn.ModuleList(ScanPath(width, settings) for _ in range(own_paths))
        self.cross = ScanPath(streams * width, settings) if streams > 1 else None
        if self.cross:
            self.decouple = nn.Linear(streams * width, streams * width, bias=False)
        self.gate = nn.Linear(streams * width, streams * width) if self.cross and settings.gate == "learned" else None

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | None]:
        """x: (B, T, S, F), 0 where masked.  mask: (B, T, S).  Returns the output and any learned gates, (B, S, F)."""
        own = [path(x[:, :, s], mask[:, :, s]) for s, path in enumerate(self.unimodal)]
        if not self.cross:
            return own[0][:, None], None
        cross = self.decouple(self.cross(x.flatten(2), mask.any(dim=2)))  # eq. 17-20: (B, S F)
        gates = torch.sigmoid(self.gate(cross)).view_as(x[:, 0]) if self.gate else None  # eq. 21
        cross = cross.view_as(x[:, 0])
        if not own:
            return cross, None
        return torch.stack(own, dim=1) + (FIXED_GATE if gates is None else gates) * cross, gates  # eq. 22-23


class GCMN(nn.Module):
    def __init__(self, widths: Mapping[str, int], settings: GCMNSettings, outputs: int) -> None:
        super().__init__()
        streams, width = len(widths), settings.width or DEFAULT_WIDTHS[len(widths)]
        self.branch_weight = settings.branch_weight
        self.input_dropout = nn.Dropout(settings.input_dropout)
        self.inputs = nn.ModuleDict({name: nn.Linear(size, width) for name, size in widths.items()})
        self.merge = None if settings.ordered else nn.ModuleList(nn.Linear(2 * width, width) for _ in widths)
        self.layers = nn.ModuleList(Layer(streams, width, settings) for _ in range(settings.layers))
        self.outputs = nn.ModuleDict(
            {name: output_network(2 * width, width, outputs, settings.dropout) for name in widths}
        )
        steps = 2 if settings.ordered else 1  # context and main, or one step that holds both
        self.outputs["fused"] = output_network(steps * streams * width, width, outputs, settings.dropout)

    def forward(self, batch: Batch) -> Output:
        turn_mask = torch.stack([batch.masks[name] for name in self.inputs], dim=2)  # (B, T, S)
        projected = [project(self.input_dropout(batch.streams[name])) for name, project in self.inputs.items()]
        turns = torch.stack(projected, dim=2) * turn_mask[..., None]  # eq. 5-8: (B, T, S, F)
        side_by_side = dict(zip(self.inputs, context_and_main(turns, turn_mask).unbind(1), strict=True))  # (B, 2F)
        if self.merge:  # Table 3's "concat": one step that holds both, so the scan has no order to use
            merged = torch.stack([merge(x) for merge, x in zip(self.merge, side_by_side.values(), strict=True)], dim=1)
            fused, gates = self._one_step(merged[:, None], turn_mask.any(dim=1, keepdim=True))
        elif not batch.has_context:  # the reverse direction would give nothing
            main, gates = self._one_step(turns[:, -1:], turn_mask[:, -1:])
            fused = torch.cat([torch.zeros_like(main), main], dim=1)
        else:
            fused, gates = self._both_directions(turns, turn_mask)
        prediction = self.outputs["fused"](fused)  # eq. 26
        if batch.targets is None:
            shares = {"gates": torch.stack(gates, dim=1).mean(dim=-1)} if gates else {}  # (B, layers, S)
            return Output(prediction, insights={"fused": fused, **shares})

        # Eq. 24-25 and 27. The branches read the projections, not the raw features: with frozen encoders
        # they would otherwise share no weight with the fused branch, and their losses would do nothing.
        return Output(prediction, branch_losses(batch, self.outputs, side_by_side, self.branch_weight))

    def _both_directions(self, x: Tensor, mask: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Run the layers over the turns in both directions.

        Reading from context to main gives the main features, and the reverse gives the context's. The two are the next
        layer's sequence.
        """
        pair_mask = torch.stack([mask[:, :-1].any(dim=1), mask[:, -1]], dim=1)  # (B, 2, S): [context, main]
        main_gates = []
        for layer in self.layers:
            both, gates = layer(torch.cat([x.flip(1), x]), torch.cat([mask.flip(1), mask]))  # (2B, S, F)
            x, mask = both.unflatten(0, (2, -1)).transpose(0, 1) * pair_mask[..., None], pair_mask
            main_gates += [] if gates is None else [gates[len(x) :]]
        return x.flatten(1), main_gates

    def _one_step(self, x: Tensor, mask: Tensor) -> tuple[Tensor, list[Tensor]]:
        all_gates = []
        for layer in self.layers:
            output, gates = layer(x * mask[..., None], mask)
            x = output[:, None]
            all_gates += [] if gates is None else [gates]
        return (x * mask[..., None]).flatten(1), all_gates
