"""What classes and flags share: a head gives logits, and those become calibrated probabilities."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sentifuse.targets.base import PART, Examples, Matrix, Points, Scores, Target, Weights

if TYPE_CHECKING:
    from torch import Tensor

SCALES = np.geomspace(1 / 8, 8, 43).astype(np.float32)  # the inverse temperatures that are tried
SMALLEST_SLOPE = 0.1  # of a probability by its logit, so that a rare class's logit does not swing wildly
RELIABILITY_BINS = 10


@dataclass(frozen=True, kw_only=True)
class ProbabilityTarget(Target):
    @abstractmethod
    def probabilities(self, logits: Matrix) -> Matrix: ...

    @abstractmethod
    def log_loss(self, logits: Matrix, encoded: Matrix) -> float:
        """The mean cross-entropy. The labels are smoothed as in Platt scaling, so few rows give no certainty."""

    def best_scale(self, logits: Matrix, encoded: Matrix) -> np.float32:
        """Temperature scaling: the factor that gives these logits the lowest log loss. That loss is convex in it."""
        low, high = 0, len(SCALES) - 1
        while low < high:
            middle = (low + high) // 2
            lower, higher = (self.log_loss(logits * scale, encoded) for scale in SCALES[middle : middle + 2])
            low, high = (middle + 1, high) if higher < lower else (low, middle)
        scale: np.float32 = SCALES[low]
        return scale

    def validation_error(self, outputs: Matrix, encoded: Matrix) -> float:
        return self.log_loss(outputs * self.best_scale(outputs, encoded), encoded)

    def fit_linear(self, train: Examples, valid: Examples, loss: str, refit: bool) -> tuple["Tensor", "Tensor"]:
        """Logistic regression, with its temperature fitted too, so that the logits of several can be added."""
        from sentifuse.numerics.logistic import fit_logistic  # here, since it needs torch

        encoded = valid[1].cpu().numpy()
        weights, bias, logits = fit_logistic(
            train,
            valid,
            lambda outputs, targets: self.error(outputs, targets, loss) * self.terms,
            lambda outputs: self.validation_error(outputs.cpu().numpy(), encoded),
            refit,
        )
        scale = float(self.best_scale(logits.cpu().numpy(), encoded))
        return weights * scale, bias * scale

    def tuning_head(self, column: "Tensor") -> tuple[float, float, "Tensor"]:
        """The fit is of a probability. Its logit starts at the prior's, and moves as in discriminant analysis."""
        share = (float(column.sum()) + 1) / (len(column) + 2)
        return 1 / max(share * (1 - share), SMALLEST_SLOPE), self.prior_logit(share), column - share

    def prior_logit(self, share: float) -> float:
        return math.log(share / (1 - share))

    @property
    def terms(self) -> int:
        """How many independent log losses a row's loss is the mean of."""
        return 1

    def by_class(self, truth: Matrix, guess: Matrix) -> tuple[str, dict[str, float]]:
        scores = self.metrics(truth, guess, np.ones((1, len(truth))))
        return "F1", {name: 100 * scores[f"f1{PART}{name}"].item() for name in self.names}

    def indicators(self, truth: Matrix, guess: Matrix) -> tuple[list[str], Matrix, Matrix]:
        return list(self.names), np.nan_to_num(truth), guess

    def points(self, truth: Matrix, values: Matrix) -> Points:
        """A reliability diagram, over every probability of every row."""
        known = ~np.isnan(truth)
        truth, values = truth[known], values[known]
        bins = np.minimum((values * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)
        x, y = (np.array([own[bins == n].mean() for n in np.unique(bins)], np.float32) for own in (values, truth))
        return Points("Calibration, mean of seeds", "predicted probability", "share that is right", x, y)


class Counts(NamedTuple):
    """For each weighting of the rows and each class, (R, classes): the hits, the true rows and the guessed ones."""

    hits: Weights
    true: Weights
    guessed: Weights

    @classmethod
    def of(cls, truth: Matrix, guess: Matrix, weights: Weights) -> "Counts":
        """An unknown label counts neither for a guess nor against it."""
        guess, truth = np.where(np.isnan(truth), 0, guess), np.nan_to_num(truth)
        return cls(weights @ (truth * guess), weights @ truth, weights @ guess)

    def only(self, classes: Sequence[bool]) -> "Counts":
        return Counts(*(counts[:, classes] for counts in self))

    @property
    def f1(self) -> Weights:
        """NaN for a class that is neither true nor guessed anywhere."""
        return ratio(2 * self.hits, self.true + self.guessed)

    @property
    def recall(self) -> Weights:
        return ratio(self.hits, self.true)

    @property
    def micro_f1(self) -> Weights:
        return ratio(2 * self.hits.sum(axis=1), (self.true + self.guessed).sum(axis=1))

    def of_each(self, names: Sequence[str]) -> Scores:
        parts = (("f1", self.f1), ("recall", self.recall))
        return {f"{metric}{PART}{name}": values[:, n] for metric, values in parts for n, name in enumerate(names)}


def ratio(above: Weights, below: Weights) -> Weights:
    quotient: Weights = np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)
    return quotient


def mean_of_defined(values: Weights) -> Weights:
    return ratio(np.nansum(values, axis=1), (~np.isnan(values)).sum(axis=1))
