"""MMIM (Han et al., 2021): late fusion that keeps the mutual information between streams, and with the fused vector.

Before each epoch, a phase of its own trains the networks that predict each other stream from the first, which is text
where the run has it. As in the authors' code, their likelihood leaves out the log-variance, and the entropy is that of
a fixed random projection.

Departures: text is read by its mean, not at its first token. The entropy's memory holds 32 rows, whatever the batch's
size. Without a score among the targets, there are no positive and negative rows, and the entropy is left out.

    B batch
"""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sentifuse.fusion.batch import Batch, Output
from sentifuse.fusion.head import Head
from sentifuse.fusion.heads.attention import key_bias
from sentifuse.fusion.heads.baselines.settings import MMIMSettings
from sentifuse.fusion.heads.recurrent import LastState, StreamSummaries
from sentifuse.numerics.masking import masked_mean

STREAM_WIDTH, ENTROPY_WIDTH, MEMORY = 16, 4, 32
LEAST_VARIANCE = 1e-5
PLATEAU = 20  # epochs without a lower validation error, after which the learning rate is halved


def contrast(x: Tensor, predicted: Tensor, present: Tensor) -> Tensor:
    """InfoNCE on cosines: each row that is present must pick its own prediction from those of the batch."""
    scores = F.normalize(x, dim=1) @ F.normalize(predicted, dim=1).T + key_bias(present[None])[0]
    return -masked_mean(scores.log_softmax(dim=1).diagonal(), present)


def mixture_entropy(x: Tensor, signs: Tensor) -> Tensor:
    """That of a Gaussian for the positive rows of x and one for the negative, up to a constant."""
    total = x.new_zeros(())
    for side in (signs > 0, signs < 0):
        centred = x - masked_mean(x, side, dim=0)
        covariance = masked_mean(centred[:, :, None] * centred[:, None], side, dim=0)
        factor, _ = torch.linalg.cholesky_ex(covariance + LEAST_VARIANCE * torch.eye(x.shape[1], device=x.device))
        total = total + factor.diagonal().log().sum() / 2
    return total


class LowerBound(nn.Module):
    """Barber and Agakov's bound on the information that one stream's vector holds about another's."""

    projection: Tensor
    memory: Tensor  # the latest rows' projections, and their signs in the last column

    def __init__(self, given: int) -> None:
        super().__init__()
        self.mean, self.log_variance = (
            nn.Sequential(nn.Linear(given, STREAM_WIDTH), nn.ReLU(), nn.Linear(STREAM_WIDTH, STREAM_WIDTH))
            for _ in range(2)
        )
        self.register_buffer("projection", torch.randn(STREAM_WIDTH, ENTROPY_WIDTH) * STREAM_WIDTH**-0.5)
        self.register_buffer("memory", torch.zeros(MEMORY, ENTROPY_WIDTH + 1), persistent=False)

    def error(self, x: Tensor, y: Tensor, present: Tensor) -> Tensor:
        precision = (-self.log_variance(x)).clamp(max=-math.log(LEAST_VARIANCE)).exp()
        return masked_mean(((self.mean(x) - y).square() * precision).sum(dim=1) / 2, present)

    def entropy(self, y: Tensor, signs: Tensor) -> Tensor:
        rows = torch.cat([torch.cat([(y @ self.projection).tanh(), signs[:, None]], dim=1), self.memory])
        self.memory.copy_(rows[:MEMORY].detach())
        return mixture_entropy(rows[:, :-1], rows[:, -1])


class MMIM(Head):
    def __init__(self, widths: Mapping[str, int], settings: MMIMSettings, outputs: int) -> None:
        super().__init__()
        self.settings, width = settings, settings.width or 128
        summaries = StreamSummaries(widths, lambda size: LastState(size, STREAM_WIDTH, 2), settings.input_dropout)
        self.first, *others = sizes = summaries.widths
        fuse = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(sum(sizes.values()), width), nn.Tanh())
        self.inputs = nn.ModuleDict({"summaries": summaries, "fuse": fuse})
        self.refine = nn.Sequential(nn.Linear(width, width), nn.Tanh())
        self.bounds = nn.ModuleDict({name: LowerBound(sizes[self.first]) for name in others})
        self.predictors = nn.ModuleDict({name: nn.Linear(width, size) for name, size in sizes.items()})
        self.outputs = nn.Linear(width, outputs)
        self._least_error, self._waited, self._halvings = math.inf, 0, 0

    def phases(self) -> dict[str, Iterable[Tensor]]:
        return {"bounds": self.bounds.parameters()} if self.bounds else {}

    def end_epoch(self, epoch: int, valid_error: float) -> None:
        self._waited = 0 if valid_error < self._least_error else self._waited + 1
        self._least_error = min(self._least_error, valid_error)
        if self._waited > PLATEAU:
            self._waited, self._halvings = 0, self._halvings + 1

    def lr_factor(self, progress: float) -> float:
        return 0.5**self._halvings

    def forward(self, batch: Batch) -> Output:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not batch.phase):
            x = self.inputs["summaries"](batch)
            fused = self.refine(self.inputs["fuse"](torch.cat(list(x.values()), dim=1)))
            prediction = self.outputs(fused)
        if batch.targets is None:
            return Output(prediction, insights={"fused": fused})

        present, weight = {name: batch.masks[name].any(dim=1) for name in x}, self.settings.information_weight
        bounds = {name: bound for name, bound in self.bounds.items() if isinstance(bound, LowerBound)}
        errors = {n: own.error(x[self.first], x[n], present[self.first] & present[n]) for n, own in bounds.items()}
        if batch.phase:
            return Output(prediction, errors)
        losses = {f"likelihood of {name}": weight * error for name, error in errors.items()}
        if (score := batch.objective.first_score(batch.targets)) is not None:
            signs = score.nan_to_num().sign()
            losses |= {f"entropy of {n}": -weight * own.entropy(x[n], signs * present[n]) for n, own in bounds.items()}
        contrasts = [contrast(x[name], predict(fused), present[name]) for name, predict in self.predictors.items()]
        return Output(prediction, losses | {"contrast": self.settings.contrast_weight * torch.stack(contrasts).sum()})
