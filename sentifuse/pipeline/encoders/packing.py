"""Running a text encoder on a CPU without padding: a batch's rows are put end to end, and attend only to themselves.

H attention heads    N the batch's tokens    d a head's width
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from sentifuse.pipeline.encoders.encoder import Encoder

# In these, tokens meet only in attention, and `position_ids` alone says where each stands.
PACKED_MODELS = ("bert", "roberta", "xlm-roberta", "modernbert")
BEFORE_ATTENTION = ("query", "key", "value", "Wqkv")
ATTENTION = "sentifuse_packed"


def can_pack(encoder: Encoder) -> bool:
    config = encoder.model.config
    is_causal = getattr(config, "is_decoder", False)
    return encoder.device.type == "cpu" and config.model_type in PACKED_MODELS and not is_causal


class Packing:
    def __init__(self, encoder: Encoder) -> None:
        assert encoder.stack is not None
        self.encoder = encoder
        transformers.AttentionInterface.register(ATTENTION, _attend_within_rows)
        encoder.model.set_attn_implementation(ATTENTION)
        self._read: Tensor | None = None  # (N,): the tokens of the batch under way whose last state is read
        for name, module in encoder.stack[-1].named_modules():
            if isinstance(module, nn.Linear) and not name.endswith(BEFORE_ATTENTION):
                module.register_forward_pre_hook(self._leave_out_unread)
                module.register_forward_hook(self._put_back)

    def states(self, rows: Sequence[list[int]], read: Sequence[list[int]] | None) -> Tensor:
        """The encoder's (rows, steps, width). With `read`, they are right only at those positions of each row."""
        tokens, lengths = [torch.tensor(row) for row in rows], list(map(len, rows))
        self._read = None
        if read is not None:
            self._read = torch.cat(
                [torch.isin(torch.arange(n), torch.tensor(own)) for n, own in zip(lengths, read, strict=True)]
            )
        packed = self.encoder.states(
            input_ids=torch.cat(tokens)[None],
            position_ids=torch.cat([self._positions(row) for row in tokens])[None],
            row_lengths=lengths,
        )
        return pad_sequence(list(packed[0].split(lengths)), batch_first=True)

    def _positions(self, tokens: Tensor) -> Tensor:
        if "roberta" not in (config := self.encoder.model.config).model_type:
            return torch.arange(len(tokens))
        counted = tokens != config.pad_token_id  # a transcript may spell that token
        positions: Tensor = counted.cumsum(0) * counted + config.pad_token_id
        return positions

    def _leave_out_unread(self, _layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0] if self._read is None else inputs[0][:, self._read]

    def _put_back(self, _layer: nn.Module, _inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if self._read is None:
            return output
        every = output.new_zeros(1, len(self._read), output.shape[2])
        every[:, self._read] = output
        return every


def _attend_within_rows(
    _layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    row_lengths: list[int],
    scaling: float,
    dropout: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """(1, H, N, d) each, to (1, N, H, d). Neighbouring rows of one length are a batch as they lie, with no copy."""
    runs = [(length, length * len(list(rows))) for length, rows in groupby(row_lengths)]
    parts = (x[0].transpose(0, 1).split([tokens for _, tokens in runs]) for x in (query, key, value))
    outputs = []
    for (length, _tokens), *own in zip(runs, *parts, strict=True):
        steps = torch.arange(length)
        near = (steps[:, None] - steps).abs() < sliding_window if sliding_window and length > sliding_window else None
        q, k, v = (x.unflatten(0, (-1, length)).transpose(1, 2) for x in own)
        attended = F.scaled_dot_product_attention(q, k, v, near, dropout, scale=scaling)
        outputs.append(attended.transpose(1, 2).flatten(end_dim=1))
    return torch.cat(outputs)[None], None
