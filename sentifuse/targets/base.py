"""The interface of a kind of target: its parsing, its outputs and loss, its decoding, and its metrics.

A label has three forms:
    label     as a table shows it: a number, a class's name, or the names of the flags that hold
    encoded   (N, width) numbers, with NaN where the label is unknown
    outputs   (N, width) numbers from a head: the standardised score, or logits
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sentifuse.errors import DERIVED

if TYPE_CHECKING:
    from torch import Tensor

    from sentifuse.manifests.formats.tables import Row, Table

Label = float | str
Matrix = NDArray[np.float32]
Weights = NDArray[np.float64]  # (R, N): several weightings of the rows at once, which is all that a bootstrap needs
Scores = dict[str, NDArray[np.float64]]  # (R,) each
Examples = tuple["Tensor", "Tensor"]  # the inputs of a linear model, and their encoded labels

DEFAULT_NAME = "label"
PART = ":"  # in f1:joy, the metric of one class; and in sentiment:text, the label of one stream


class Points(NamedTuple):
    """What the report plots against the diagonal on which a perfect model would lie."""

    title: str
    x_title: str
    y_title: str
    x: Matrix
    y: Matrix


@dataclass(frozen=True, kw_only=True)
class Target(ABC):
    """The fields are what params.yaml may set under dataset.targets, apart from those marked as derived."""

    kind: ClassVar[str]
    losses: ClassVar[tuple[str, ...]] = ()  # the values of a run's `loss` that make a difference to it

    name: str = field(default=DEFAULT_NAME, metadata=DERIVED)
    columns: tuple[str, ...] = ()  # by default, those of the role `label`
    table: str = ""  # a second table that holds these columns
    streams: dict[Literal["text", "audio", "face"], str] = field(default_factory=dict)  # columns of their own labels

    def as_json(self) -> dict[str, Any]:
        """All that its predictions and scores depend on, without the place of its labels."""
        return {"kind": self.kind} | asdict(self) | {"table": ""}

    def for_other_corpus(self) -> Self:
        """Without what holds only for the corpus that it was set up for."""
        return replace(self, table="", streams={})

    # Reading labels

    @abstractmethod
    def read(self, table: "Table", columns: Sequence[int]) -> list[list[Label]]:
        """Each row's ratings. There are none for a row with no label."""

    @abstractmethod
    def combine(self, ratings: Sequence[Label]) -> Label | None:
        """The label that these ratings give, or None if they give none."""

    @abstractmethod
    def for_labels(self, labels: Collection[Label]) -> Self:
        """Fill in the derived fields, from all of a corpus's labels."""

    def unbounded(self, ratings: Sequence[Any]) -> Sequence[float]:
        """Those of the ratings that are numbers with no stated range, and so may be codes for a missing label."""
        return ()

    def parse(self, table: "Table", row: "Row", column: int) -> Label | None:
        """Read a label or a prediction as `predictions.csv` has it."""
        return row.cells[column] or None

    @abstractmethod
    def describe(self, labels: Sequence[Any]) -> dict[str, str]:
        """The audit's figures for some labels, by their titles."""

    def suspects(self, labels: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        """The audit's findings about the labels, which are given by id."""
        return iter(())

    def format(self, label: Any) -> str:
        return str(label)

    # Training

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the probabilities that a prediction has."""
        return ()

    @property
    def width(self) -> int:
        return len(self.names) or 1

    @abstractmethod
    def encode(self, labels: Sequence[Any]) -> Matrix: ...

    def scaling(self, encoded: Matrix) -> tuple[Matrix, Matrix]:
        """The mean and std that standardise these training labels for the head."""
        return np.zeros(self.width, np.float32), np.ones(self.width, np.float32)

    @abstractmethod
    def error(self, outputs: "Tensor", targets: "Tensor", loss: str) -> "Tensor":
        """Each row's loss, (..., N), for outputs of (..., N, width). It is 0 where the label is unknown."""

    @abstractmethod
    def fit_linear(self, train: Examples, valid: Examples, loss: str, refit: bool) -> tuple["Tensor", "Tensor"]:
        """A linear model's weights, (width, inputs), and biases.

        The validation rows choose its penalty. With `refit` it is then fitted on those too.
        """

    def tuning_targets(self, encoded: "Tensor") -> "Tensor":
        """What an encoder is tuned towards, from the encoded labels of the training rows."""
        return encoded

    @abstractmethod
    def tuning_head(self, column: "Tensor") -> tuple[float, float, "Tensor"]:
        """For one column of those: the gain and bias that turn a linear fit into an output, and the values to fit."""

    def as_score(self, targets: "Tensor") -> "Tensor | None":
        """Each row's signed distance from neutral, for a target that has one."""
        return None

    # Predicting

    def calibrate(self, outputs: Matrix, encoded: Matrix, training: Matrix) -> Matrix:
        """Fit the (3, width) scale, shift and threshold of `decode`, on validation rows and the training labels."""
        return np.array([[1], [0], [0.5]], np.float32).repeat(self.width, axis=1)

    @abstractmethod
    def decode(self, outputs: Matrix, calibration: Matrix) -> tuple[list[Any], Matrix]:
        """The predicted labels, and their (N, len(names)) probabilities."""

    def values(self, outputs: Matrix, calibration: Matrix) -> Matrix:
        """The numbers behind a prediction, (N, width): its probabilities, or else the score itself."""
        return self.decode(outputs, calibration)[1] if self.names else outputs

    @abstractmethod
    def ensemble(self, predictions: Sequence[Any], probabilities: Sequence[float]) -> Label:
        """One prediction from those of several seeds, and their mean probabilities if there are any."""

    @abstractmethod
    def constant(self, labels: Sequence[Any]) -> Label:
        """The best guess that ignores the utterance, for these training labels."""

    # Scoring

    @property
    @abstractmethod
    def main_metric(self) -> str:
        """The metric that settings are chosen by, and that verdicts go by."""

    @abstractmethod
    def validation_error(self, outputs: Matrix, encoded: Matrix) -> float:
        """What epochs are chosen by. It is smooth, unlike an F1 on a few rows, and lower is better."""

    @abstractmethod
    def metrics(self, truth: Matrix, guess: Matrix, weights: Weights) -> Scores:
        """Every metric of encoded predictions against encoded labels."""

    def score(self, labels: Sequence[Any], predictions: Sequence[Any]) -> dict[str, float]:
        scores = self.metrics(self.encode(labels), self.encode(predictions), np.ones((1, len(labels))))
        return {name: values.item() for name, values in scores.items()}

    def is_neutral(self, label: Any) -> bool:
        """Whether the two-class scores of a polarity leave this label out."""
        return False

    def badness(self, value: float) -> float:
        """Turn a value of the main metric into one that is lower where it is better."""
        return -value

    # The report

    @abstractmethod
    def explain(self) -> str:
        """Say what the metrics and the constant guess are."""

    @abstractmethod
    def indicators(self, truth: Matrix, guess: Matrix) -> tuple[list[str], Matrix, Matrix]:
        """Name some classes, and say which of them each label and each prediction is in, as (N, classes)."""

    @abstractmethod
    def by_class(self, truth: Matrix, guess: Matrix) -> tuple[str, dict[str, float]]:
        """A metric's title, and its value for each of those classes."""

    @abstractmethod
    def points(self, truth: Matrix, values: Matrix) -> Points:
        """`values` are the probabilities, or the encoded predictions where there are none."""

    @abstractmethod
    def colours(self, encoded: Matrix) -> Matrix:
        """One number for each label, to colour a point by."""
