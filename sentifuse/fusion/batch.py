"""What goes into a head, and what comes out.

Shapes, here and in every head:
    B  utterances in the batch
    T  steps on the time axis: turns [context ..., main], or steps within the utterance
    D  a stream's input width
    W  outputs: one for a score, and one for each class or flag. Where W is 1, that axis may be left out
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from sentifuse.numerics.masking import masked_mean
from sentifuse.targets.objective import Objective


@dataclass(frozen=True)
class Batch:
    streams: dict[str, Tensor]  # (B, T, D), standardised; 0 where masked
    masks: dict[str, Tensor]  # (B, T), True where the step holds a value
    ids: list[str]
    # Only in training:
    targets: Tensor | None = None  # (B, W): a score over its std, with 0 as neutral; or 0 and 1. NaN where unknown
    objective: Objective = field(default_factory=Objective)  # the run's targets and loss
    epoch: float | Tensor = 0.0  # a tensor only for our own heads, while a CUDA graph replays them
    # Only when the report's figures are drawn, so that a head can skip work that serves nothing else:
    explain: bool = False
    stream_targets: dict[str, Tensor] = field(default_factory=dict)  # in training, for streams with labels of their own
    same_speaker: Tensor | None = None  # (B, T), with `speakers: apart`: whether the main turn's speaker said that turn
    has_context: bool = True  # False if the run has no window, so that all steps but the last are masked
    rows: Tensor | None = None  # (B,), in training: each utterance's number among the training rows
    phase: str = ""  # in training: one of the head's `phases`, or none in the main pass

    def error(self, prediction: Tensor, stream: str = "") -> Tensor:
        """The run's loss for each row, (B,). With `stream`, it is against that stream's own label, if any."""
        assert self.targets is not None, "there are no targets outside training"
        return self.objective.error(prediction, self.stream_targets.get(stream, self.targets))


@dataclass(frozen=True)
class Output:
    """A head's prediction, and what it offers the trainer and the report.

    Every insight is saved with the run. The report draws three: `fused` (B, any width) by t-SNE,
    `gates` (B, layers, streams) as box plots, and `routing` (B, source stream, target stream) as a heat map.
    """

    prediction: Tensor  # (B, W): the score on the scale of `targets`, or logits
    losses: dict[str, Tensor] = field(default_factory=dict)  # weighted scalars that the trainer adds to its own loss
    insights: dict[str, Tensor] = field(default_factory=dict)  # (B, ...) each
    probes: dict[str, Tensor] = field(default_factory=dict)  # (B, any width) each; scored by ridge on the label


def context_and_main(turns: Tensor, mask: Tensor) -> Tensor:
    """The mean of the context turns beside the main one: (B, T, ..., D) to (B, ..., 2D), 0 where masked."""
    return torch.cat([masked_mean(turns[:, :-1], mask[:, :-1], dim=1), turns[:, -1] * mask[:, -1, ..., None]], dim=-1)


def branch_losses(
    batch: Batch, layers: nn.ModuleDict, inputs: Mapping[str, Tensor], weight: float
) -> dict[str, Tensor]:
    """In training, the loss of each stream's own prediction, over the rows whose main turn has that stream."""
    if batch.targets is None:
        return {}
    return {n: weight * masked_mean(batch.error(layers[n](x), n), batch.masks[n][:, -1]) for n, x in inputs.items()}


def has_shape(prediction: Tensor, rows: int, outputs: int) -> bool:
    return prediction.shape == (rows, outputs) or (outputs == 1 and prediction.shape == (rows,))
