"""A score: a number on any scale, such as sentiment from -3 to 3 or arousal from 1 to 9."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from statistics import fmean, median
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from sentifuse.errors import DERIVED, SentifuseError, require
from sentifuse.targets.base import Examples, Label, Matrix, Points, Scores, Target, Weights
from sentifuse.targets.score_metrics import classes, fitting_protocol, weighted_scores

if TYPE_CHECKING:
    from torch import Tensor

    from sentifuse.manifests.formats.tables import Row, Table

WORDS = {"negative": -1.0, "neg": -1.0, "neutral": 0.0, "neu": 0.0, "positive": 1.0, "pos": 1.0}
LARGEST = 1e15
FAR_OUT = 2  # a label is suspect if it lies beyond the middle 90% by more than this many times their span


@dataclass(frozen=True, kw_only=True)
class Score(Target):
    kind = "score"
    losses = ("l1", "mse")

    range: tuple[float, float] | None = None  # a label outside it is an error
    neutral: float | None = None  # by default 0, if there are labels on both sides of it
    protocol: Literal["mosi", "sims", "plain"] = "mosi"
    scored_as: str = field(default="mosi", metadata=DERIVED)  # as much of the protocol as fits the labels

    def __post_init__(self) -> None:
        require(self.range is None or self.range[0] < self.range[1], "range must be the lowest label, then the highest")

    def for_other_corpus(self) -> Self:
        return replace(super().for_other_corpus(), range=None)

    @staticmethod
    def suits(cells: Sequence[str], numbers: int) -> bool:
        """Whether a column is meant as a score: most of its cells are numbers, or all are words for a polarity."""
        words = {cell.casefold() for cell in cells}
        # With a slip such as "postive" too, which `read` then names.
        return 2 * numbers >= len(cells) or all(get_close_matches(word, WORDS, cutoff=0.8) for word in words)

    def read(self, table: "Table", columns: Sequence[int]) -> list[list[Label]]:
        cells = sorted({table.name(row, column) for row in table.rows for column in columns} - {""})
        if len(cells) > 1 and not any(map(str.isdigit, "".join(cells))) and not self.suits(cells, 0):
            raise SentifuseError(
                f"{table.source}: the labels are words, such as '{cells[0]}', and a score is a number. If they are "
                f"classes, give dataset.targets in params.yaml the entry {self.name}: {{kind: class}}."
            )
        first: dict[str, Row] = {}  # the first row whose label is a word, and the first with a number
        ratings: list[list[Label]] = []
        for row in table.rows:
            ratings.append([])
            for column in columns:
                is_word = (cell := row.cells[column]).casefold() in WORDS
                value = WORDS[cell.casefold()] if is_word else table.number(row, column)
                if abs(value) > LARGEST:
                    fault = "is not finite" if math.isinf(value) else "is too large"
                    raise table.error(row, f"the label '{cell}' {fault}. Correct it, or leave it empty.")
                if not math.isnan(value):
                    self._check_range(table, row, value)
                    ratings[-1].append(value)
                    first.setdefault("word" if is_word else "number", row)
            if len(first) > 1:
                word, number = first["word"].line, first["number"].line
                raise table.error(
                    row,
                    f"the label on line {word} is a word, and that on line {number} a number. Write all in one way.",
                )
        return ratings

    def _check_range(self, table: "Table", row: "Row", value: float) -> None:
        if self.range and not self.range[0] <= value <= self.range[1]:
            raise table.error(
                row,
                f"the label {value:g} is outside {self.range[0]:g} to {self.range[1]:g}. "
                "Correct it, or the range: --range, or dataset.range in params.yaml.",
            )

    def combine(self, ratings: Sequence[Any]) -> Label | None:
        return sum(ratings) / len(ratings) if ratings else None

    def for_labels(self, labels: Collection[Any]) -> Self:
        zero = self.neutral or 0
        bounds = self.range and (self.range[0] - zero, self.range[1] - zero)
        return replace(self, scored_as=fitting_protocol((label - zero for label in labels), self.protocol, bounds))

    def unbounded(self, ratings: Sequence[Any]) -> Sequence[float]:
        return () if self.range else ratings

    def parse(self, table: "Table", row: "Row", column: int) -> Label | None:
        if math.isinf(value := table.number(row, column)):
            raise table.error(row, "the prediction or the label is not a finite number. Correct it, or remove the row.")
        return None if math.isnan(value) else value

    def describe(self, labels: Sequence[Any]) -> dict[str, str]:
        values = np.array(labels)
        signs = np.sign(values - (self.neutral or 0))
        return {
            "Labels, mean and spread": f"{values.mean():.2f} ± {values.std():.2f}",
            "Lowest and highest": f"{values.min():.3g} to {values.max():.3g}",
            "Negative, zero, positive": " / ".join(str((signs == sign).sum()) for sign in (-1, 0, 1)),
        }

    def suspects(self, labels: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        ordered = sorted(labels.values())
        tail = min(1 + len(ordered) // 20, len(ordered) // 2)
        low, high = ordered[tail], ordered[-1 - tail]
        for id_, label in labels.items():
            if low < high and max(low - label, label - high) > FAR_OUT * (high - low):
                yield "label far from all others", f"{id_}: {label:g}"

    def format(self, label: Any) -> str:
        return f"{label:+.3f}"

    def encode(self, labels: Sequence[Any]) -> Matrix:
        return np.array([np.nan if label is None else label for label in labels], np.float32).reshape(-1, 1)

    def scaling(self, encoded: Matrix) -> tuple[Matrix, Matrix]:
        """The head's 0 is the neutral point. On a scale such as 1 to 5 that names none, it is the mean."""
        labels = encoded[:, 0]
        zero = self.neutral if self.neutral is not None else 0.0 if labels.min() < 0 < labels.max() else labels.mean()
        return np.array([zero], np.float32), np.array([labels.std() or 1.0], np.float32)

    def error(self, outputs: "Tensor", targets: "Tensor", loss: str) -> "Tensor":
        known = ~targets[..., 0].isnan()
        x, y = outputs[..., 0], targets[..., 0].nan_to_num()
        if loss == "ccc":
            return _one_minus_ccc(x, y, known) * known
        return ((x - y).square() if loss == "mse" else (x - y).abs()) * known

    def fit_linear(self, train: Examples, valid: Examples, loss: str, refit: bool) -> tuple["Tensor", "Tensor"]:
        from sentifuse.numerics.ridge import fit_ridge  # here, since it needs torch

        (x, y), (valid_x, valid_y) = train, valid
        weights, bias = fit_ridge(
            x,
            y[:, 0],
            valid_x,
            lambda values: self.error(values[..., None], valid_y, loss),
            valid_y[:, 0] if refit else None,
        )
        return weights[None], bias[None]

    def tuning_targets(self, encoded: "Tensor") -> "Tensor":
        known = encoded[~encoded.isnan()]
        return (encoded - known.mean()) / known.std(correction=0).clamp(min=1e-6)

    def tuning_head(self, column: "Tensor") -> tuple[float, float, "Tensor"]:
        return 1.0, 0.0, column

    def as_score(self, targets: "Tensor") -> "Tensor":
        return targets[:, 0]

    def decode(self, outputs: Matrix, calibration: Matrix) -> tuple[list[Any], Matrix]:
        return outputs[:, 0].tolist(), outputs[:, :0]

    def ensemble(self, predictions: Sequence[Any], probabilities: Sequence[float]) -> Label:
        return fmean(predictions)

    def constant(self, labels: Sequence[Any]) -> Label:
        """The median, since no other constant has a lower MAE."""
        return float(median(labels))

    @property
    def main_metric(self) -> str:
        return "mae"

    def validation_error(self, outputs: Matrix, encoded: Matrix) -> float:
        return float(np.abs(outputs[:, 0] - encoded[:, 0]).mean())

    def metrics(self, truth: Matrix, guess: Matrix, weights: Weights) -> Scores:
        zero = self.neutral or 0
        return weighted_scores(truth[:, 0] - zero, guess[:, 0] - zero, self.scored_as, weights)

    def is_neutral(self, label: Any) -> bool:
        return bool(label == (self.neutral or 0))

    def badness(self, value: float) -> float:
        return value

    def explain(self) -> str:
        protocol = {"mosi": "the MOSI/MOSEI protocol", "sims": "the CH-SIMS protocol"}.get(self.scored_as)
        return (
            "MAE is the mean absolute error, so lower is better. r is the correlation with the label, and CCC the "
            "concordance correlation. The constant guess is the median training label."
        ) + (f" The scores follow {protocol}." if protocol else "")

    def indicators(self, truth: Matrix, guess: Matrix) -> tuple[list[str], Matrix, Matrix]:
        both = np.hstack([truth, guess]).T - (self.neutral or 0)
        if self.scored_as in ("plain", "sign"):  # five classes, from the lowest label to the highest
            levels = 1 + np.searchsorted(np.linspace(both[0].min(), both[0].max(), 9)[1::2], both)
        else:
            levels = classes(both, self.scored_as)
        names = np.unique(levels)
        true, guessed = (levels[..., None] == names).astype(np.float32)
        return list(map(str, names)), true, guessed

    def by_class(self, truth: Matrix, guess: Matrix) -> tuple[str, dict[str, float]]:
        names, members, _ = self.indicators(truth, guess)
        errors = np.abs(truth - guess)[:, 0]
        return "MAE", {
            name: float(errors[own > 0].mean()) for name, own in zip(names, members.T, strict=True) if own.any()
        }

    def points(self, truth: Matrix, values: Matrix) -> Points:
        return Points("Prediction, mean of seeds", "label", "prediction", truth[:, 0], values[:, 0])

    def colours(self, encoded: Matrix) -> Matrix:
        return encoded[:, 0]


def _one_minus_ccc(x: "Tensor", y: "Tensor", known: "Tensor") -> "Tensor":
    """The concordance loss of a whole batch, (..., 1). It is 1 - 2 cov / (var x + var y + (mean x - mean y)^2)."""
    share = known / known.sum().clamp(min=1)
    x_mean, y_mean = ((values * share).sum(-1, keepdim=True) for values in (x, y))
    covariance = ((x - x_mean) * (y - y_mean) * share).sum(-1, keepdim=True)
    squared_error = ((x - y).square() * share).sum(-1, keepdim=True)
    return squared_error / (squared_error + 2 * covariance + 1e-8)
