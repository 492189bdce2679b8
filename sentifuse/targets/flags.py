"""Flags, any number of which hold, such as CMU-MOSEI's six emotions.

A label is written as the names of the flags that hold, as in `happy|surprise`, or as `none`.
`?sad` marks an unknown one.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sentifuse.errors import require
from sentifuse.targets.base import Label, Matrix, Scores, Weights
from sentifuse.targets.probabilities import Counts, ProbabilityTarget, mean_of_defined

if TYPE_CHECKING:
    from torch import Tensor

    from sentifuse.manifests.formats.tables import Row, Table

SEPARATOR, UNKNOWN, NO_FLAG = "|", "?", "none"
CELLS = dict.fromkeys(("yes", "y", "true", "x", "✓"), 1.0) | dict.fromkeys(("no", "n", "false"), 0.0)


@dataclass(frozen=True, kw_only=True)
class Flags(ProbabilityTarget):
    kind = "flags"

    def __post_init__(self) -> None:
        require(len(set(self.columns)) == len(self.columns) > 0, "columns must name one column for each flag")
        require(not self.streams, "flags can't have a label for each stream")
        for name in self.columns:
            is_plain = SEPARATOR not in name and not name.startswith(UNKNOWN) and name != NO_FLAG
            require(is_plain, f"a flag can't be called '{name}'; rename its column")

    def read(self, table: "Table", columns: Sequence[int]) -> list[list[Label]]:
        """An empty cell is unknown. But if no cell says that a flag is absent, then the empty ones say so."""
        values = np.array([[_value(table, row, column) for column in columns] for row in table.rows], np.float32)
        if not (values == 0).any():
            values = np.nan_to_num(values)
        return [[] if np.isnan(row).all() else [self._label(row)] for row in values]

    def combine(self, ratings: Sequence[Label]) -> Label | None:
        """Each flag holds if at least half of those who rated it say so."""
        if len(ratings) < 2:
            return next(iter(ratings), None)
        votes = self.encode(ratings)
        raters = (~np.isnan(votes)).sum(axis=0)
        return self._label(np.where(raters > 0, 2 * np.nansum(votes, axis=0) >= raters, np.nan))

    def for_labels(self, labels: Collection[Label]) -> Self:
        return self

    def describe(self, labels: Sequence[Any]) -> dict[str, str]:
        return {
            name: f"{count:,.0f}" for name, count in zip(self.names, np.nansum(self.encode(labels), 0), strict=True)
        }

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns

    def encode(self, labels: Sequence[Any]) -> Matrix:
        rows = {None: [np.nan] * self.width}
        for label in set(labels) - {None}:
            parts = label.split(SEPARATOR)
            rows[label] = [np.nan if UNKNOWN + name in parts else float(name in parts) for name in self.names]
        return np.array([rows[label] for label in labels], np.float32).reshape(-1, self.width)

    def error(self, outputs: "Tensor", targets: "Tensor", loss: str) -> "Tensor":
        softplus = outputs.logaddexp(outputs.new_zeros(()))
        return ((softplus - outputs * targets.nan_to_num()) * ~targets.isnan()).mean(dim=-1)

    @property
    def terms(self) -> int:
        return self.width

    def probabilities(self, logits: Matrix) -> Matrix:
        probabilities: Matrix = np.exp(-np.logaddexp(0, -logits))
        return probabilities

    def log_loss(self, logits: Matrix, encoded: Matrix) -> float:
        smoothing = 1 / (len(encoded) + 2)
        return float(np.nanmean(np.logaddexp(0, logits) - logits * (encoded * (1 - smoothing) + smoothing / 2)))

    def calibrate(self, outputs: Matrix, encoded: Matrix, training: Matrix) -> Matrix:
        """Temperature scaling, and for each flag the threshold that gives its best F1."""
        calibration = super().calibrate(outputs, encoded, training)
        calibration[0] = self.best_scale(outputs, encoded)
        probabilities = self.probabilities(outputs * calibration[0])
        calibration[2] = [_best_threshold(*pair) for pair in zip(probabilities.T, encoded.T, strict=True)]
        return calibration

    def decode(self, outputs: Matrix, calibration: Matrix) -> tuple[list[Any], Matrix]:
        probabilities = self.probabilities(outputs * calibration[0] + calibration[1])
        return [self._label(row) for row in (probabilities > calibration[2]).astype(np.float32)], probabilities

    def ensemble(self, predictions: Sequence[Any], probabilities: Sequence[float]) -> Label:
        """Each seed has thresholds of its own, so the seeds vote."""
        return self.combine(predictions) or NO_FLAG

    def constant(self, labels: Sequence[Any]) -> Label:
        """The most common flags: as many as give the best micro F1."""
        counts = np.nansum(self.encode(labels), axis=0)
        order = np.argsort(-counts, kind="stable")
        f1 = counts[order].cumsum() / (counts.sum() + len(labels) * np.arange(1, self.width + 1))
        return self._label(np.isin(np.arange(self.width), order[: f1.argmax() + 1]).astype(np.float32))

    @property
    def main_metric(self) -> str:
        return "f1_micro"

    def metrics(self, truth: Matrix, guess: Matrix, weights: Weights) -> Scores:
        counts = Counts.of(truth, guess, weights)
        return {"f1_micro": counts.micro_f1, "f1_macro": mean_of_defined(counts.f1), **counts.of_each(self.names)}

    def explain(self) -> str:
        return (
            "Micro F1 counts every flag of every row alike, and macro F1 is the mean of the flags' own F1. Each flag's "
            "threshold was chosen on validation rows. The constant guess is the most common training flags."
        )

    def colours(self, encoded: Matrix) -> Matrix:
        """The first flag."""
        return encoded[:, 0]

    def _label(self, values: Matrix) -> str:
        pairs = zip(self.names, values.tolist(), strict=True)
        return SEPARATOR.join(UNKNOWN + name if math.isnan(x) else name for name, x in pairs if x != 0) or NO_FLAG


def _value(table: "Table", row: "Row", column: int) -> float:
    """1 for a mark or an intensity above 0, 0 for the opposite, and NaN for an empty cell."""
    if (cell := row.cells[column].casefold()) in CELLS:
        return CELLS[cell]
    if (number := table.number(row, column)) < -1:
        raise table.error(row, f"'{cell}' is no value of a flag. Write 0 or 1, or leave it empty if it is unknown.")
    return number if math.isnan(number) else float(number > 0)


def _best_threshold(probabilities: Matrix, truth: Matrix) -> float:
    """Halfway between two neighbouring probabilities. It is 0.5 if the flag never holds."""
    known = ~np.isnan(truth)
    order = np.argsort(-probabilities[known], kind="stable")
    ranked, hits = np.append(probabilities[known][order], 0), truth[known][order].cumsum()
    if not hits.any():
        return 0.5
    f1 = np.where(ranked[:-1] > ranked[1:], hits / (hits[-1] + np.arange(1, len(hits) + 1)), 0)
    return float(ranked[f1.argmax() : f1.argmax() + 2].mean())
