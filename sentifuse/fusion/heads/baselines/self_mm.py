"""Self-MM (Yu et al., 2021): late fusion, with a branch for each stream that learns labels of the model's own making.

A stream's label moves away from the row's own by how much nearer that stream lies to the centre of its positive rows
than the fused vector does to its own.

Departures: text is read by its mean, not at its first token. The centres and labels are updated after each epoch, not
after each step. All layers share one learning rate. Without a score among the targets, the branches learn the labels.

    B batch    N training rows    S streams
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.head import Head
from sentifuse.fusion.heads.baselines.settings import SelfMMSettings
from sentifuse.fusion.heads.recurrent import LastState, StreamSummaries
from sentifuse.numerics.masking import masked_mean

FUSED = "fused"
BRANCH_WIDTH = 32
TINY = 1e-8


def relative_distance(vectors: Tensor, labels: Tensor) -> Tensor:
    """How much nearer each row, (N, any), is to the centre of the positive rows than to that of the negative ones."""
    positive, negative = ((vectors - masked_mean(vectors, side, 0)).norm(dim=1) for side in (labels > 0, labels < 0))
    distance: Tensor = (negative - positive) / (positive + TINY)
    return distance


def generated_labels(labels: Tensor, fused: Tensor, own: Tensor) -> Tensor:
    """The mean of the labels when scaled, and when shifted, from the fused relative distance to the stream's own."""
    limit = labels.nan_to_num().abs().max()
    return ((labels * own / (fused + TINY) + labels + own - fused) / 2).clamp(-limit, limit)


class SelfMM(Head):
    def __init__(self, widths: Mapping[str, int], settings: SelfMMSettings, outputs: int) -> None:
        super().__init__()
        self.streams = list(widths)
        summaries = StreamSummaries(widths, lambda size: LastState(size, BRANCH_WIDTH, 1), settings.input_dropout)
        sizes = summaries.widths | {FUSED: sum(summaries.widths.values())}
        self.hidden = dict.fromkeys(widths, BRANCH_WIDTH) | {FUSED: settings.width or 128}
        self.inputs = nn.ModuleDict({"summaries": summaries})
        self.outputs = nn.ModuleDict()
        for name, hidden in self.hidden.items():
            self.inputs[name] = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(sizes[name], hidden), nn.ReLU())
            self.outputs[name] = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

    def start_training(self, rows: int) -> None:
        like = next(self.parameters())
        self.vectors = {name: like.new_zeros(rows, hidden) for name, hidden in self.hidden.items()}
        self.labels = {name: like.new_full((rows,), torch.nan) for name in self.hidden}  # NaN until a row is seen

    def forward(self, batch: Batch) -> Output:
        summaries = self.inputs["summaries"](batch)
        fused = self.inputs[FUSED](torch.cat(list(summaries.values()), dim=1))
        prediction = self.outputs[FUSED](fused)
        if batch.targets is None or batch.rows is None:
            return Output(prediction, insights={FUSED: fused})
        score, losses = batch.objective.first_score(batch.targets), {}
        if score is not None:
            self._remember(FUSED, batch.rows, fused, score, ~score.isnan())
        for name, summary in summaries.items():
            own, present = self.outputs[name](vector := self.inputs[name](summary)), batch.masks[name].any(dim=1)
            if score is None:
                losses[name] = masked_mean(batch.error(own, name), present)
                continue
            label = self._remember(name, batch.rows, vector, score, present := present & ~score.isnan()).nan_to_num()
            weight = (label - score.nan_to_num()).abs().tanh()  # only where the labels differ is there more to learn
            losses[name] = masked_mean(weight * (own[:, 0] - label).abs(), present)
        return Output(prediction, losses)

    def _remember(self, name: str, rows: Tensor, vectors: Tensor, score: Tensor, present: Tensor) -> Tensor:
        """Keep the vectors of the rows that are present. Return the labels, which start as the rows' own."""
        self.vectors[name][rows] = torch.where(present[:, None], vectors.detach(), self.vectors[name][rows])
        labels = self.labels[name][rows]
        self.labels[name][rows] = labels = torch.where(labels.isnan() & present, score, labels)
        return labels

    def end_epoch(self, epoch: int, valid_error: float) -> None:
        """From the second epoch on, a label is a mean of those generated so far, weighted by their epochs."""
        distances = {name: relative_distance(self.vectors[name], labels) for name, labels in self.labels.items()}
        for name in self.streams if epoch > 1 else ():
            new = generated_labels(self.labels[FUSED], distances[FUSED], distances[name])
            self.labels[name].lerp_(new, 2 / (epoch + 1))
