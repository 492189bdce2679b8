"""Using a head that predicts one number for several outputs, such as the logits of some classes."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from sentifuse.fusion.batch import Batch, Output
from sentifuse.targets.objective import Objective


class OneCopyPerOutput(nn.Module):
    """Each copy sees its own output's targets as a score, with 0 for an unknown one. The run's loss joins them."""

    def __init__(self, copies: Sequence[nn.Module]) -> None:
        super().__init__()
        self.copies = nn.ModuleList(copies)

    def forward(self, batch: Batch) -> Output:
        outputs = [copy(_for_output(batch, column)) for column, copy in enumerate(self.copies)]
        if not all(isinstance(output, Output) and output.prediction.numel() == len(batch.ids) for output in outputs):
            first: Output = outputs[0]  # the trainer names the mistake
            return first
        losses = {name: sum(own.losses.get(name, 0) for own in outputs) / len(outputs) for name in outputs[0].losses}
        prediction = torch.stack([output.prediction.flatten() for output in outputs], dim=1)
        return replace(outputs[0], prediction=prediction, losses=losses)


def _for_output(batch: Batch, column: int) -> Batch:
    if batch.targets is None:
        return batch
    return replace(batch, targets=batch.targets[:, column].nan_to_num(), objective=Objective(), stream_targets={})
