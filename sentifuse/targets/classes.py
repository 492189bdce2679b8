"""One of several classes, such as an emotion."""

import math
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sentifuse.errors import DERIVED, SentifuseError, suggest
from sentifuse.targets.base import Label, Matrix, Scores, Weights
from sentifuse.targets.probabilities import Counts, ProbabilityTarget, mean_of_defined, ratio

if TYPE_CHECKING:
    from torch import Tensor

    from sentifuse.manifests.formats.tables import Table

MOST_CLASSES = 200
PRIOR_SHIFTS = [tenths / 10 for tenths in range(11)]  # how much of the training prior is taken off the logits
SHARPNESS = 3  # the factor on the logits for soft F1 scores
FEW_ROWS = 5


@dataclass(frozen=True, kw_only=True)
class Classes(ProbabilityTarget):
    kind = "class"

    ignore: tuple[str | int, ...] = ()  # classes that are learnt, but left out of the F1 scores and the mean recall
    balance: bool = True  # raise the rare classes' probabilities, as far as that helps on validation
    classes: tuple[str, ...] = field(default=(), metadata=DERIVED)

    def read(self, table: "Table", columns: Sequence[int]) -> list[list[Label]]:
        """Names that differ only in how they are typed are one class, with the spelling that is most common."""
        cells = [[name for column in columns if (name := table.name(row, column))] for row in table.rows]
        spellings: dict[str, str] = {}
        for name, _ in sorted(Counter(name for row in cells for name in row).items(), key=lambda x: (-x[1], x[0])):
            spellings.setdefault(_key(name), name)
        if len(spellings) > MOST_CLASSES:
            raise SentifuseError(
                f"{table.source}: the column '{table.header[columns[0]]}' has {len(spellings)} different values, and "
                f"a target can have {MOST_CLASSES} classes. Name the column that holds the labels."
            )
        return [[spellings[_key(name)] for name in row] for row in cells]

    def combine(self, ratings: Sequence[Label]) -> Label | None:
        """The class with the most votes. A tie gives no label."""
        leaders = Counter(ratings).most_common(2)
        return None if not leaders or (len(leaders) > 1 and leaders[0][1] == leaders[1][1]) else leaders[0][0]

    def for_labels(self, labels: Collection[Any]) -> Self:
        spellings = {_key(name): name for name in (*sorted(set(labels)), *self.classes)}
        found = replace(self, classes=tuple(spellings[key] for key in sorted(spellings, key=_natural_order)))
        for name in map(str, self.ignore):
            if _key(name) not in map(_key, found.classes):
                raise SentifuseError(f"{self.name} has no class '{name}' to ignore. {suggest(name, found.classes)}")
        return found

    def describe(self, labels: Sequence[Any]) -> dict[str, str]:
        counts = Counter(labels)
        return {name: f"{counts[name]:,}" for name in self.classes}

    def suspects(self, labels: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        counts, examples = Counter(labels.values()), {name: id_ for id_, name in reversed(list(labels.items()))}
        for name in (name for name in self.classes if 0 < counts[name] < FEW_ROWS):
            others = get_close_matches(
                name, [other for other in counts if counts[other] > counts[name]], n=1, cutoff=0.8
            )
            slip = f", perhaps a slip for '{others[0]}'" if others else ""
            yield "class with very few rows", f"'{name}' on {counts[name]}, such as {examples[name]}{slip}"

    @property
    def names(self) -> tuple[str, ...]:
        return self.classes

    def encode(self, labels: Sequence[Any]) -> Matrix:
        """One-hot. A class that this target does not know is a row of 0."""
        places = {_key(name): place for place, name in enumerate(self.classes)}
        rows = np.vstack([np.eye(self.width), np.zeros(self.width), np.full(self.width, np.nan)], dtype=np.float32)
        return rows[[-1 if label is None else places.get(_key(label), -2) for label in labels]]

    def error(self, outputs: "Tensor", targets: "Tensor", loss: str) -> "Tensor":
        return -(outputs.log_softmax(dim=-1) * targets.nan_to_num()).sum(dim=-1)

    def prior_logit(self, share: float) -> float:
        return math.log(share)

    def probabilities(self, logits: Matrix) -> Matrix:
        return np.exp(_log_softmax(logits))

    def log_loss(self, logits: Matrix, encoded: Matrix) -> float:
        smoothing = 1 / (len(encoded) + 2)
        targets = encoded * (1 - smoothing) + smoothing / self.width
        return float(-(_log_softmax(logits) * targets).sum(axis=1).mean())

    def calibrate(self, outputs: Matrix, encoded: Matrix, training: Matrix) -> Matrix:
        """Logit adjustment, then temperature scaling.

        A head rarely predicts a rare class. So as much of the training prior is taken off its logits as gives the best
        sum of the main F1 and the macro F1. Those are soft, since a few rows on the border would sway the hard ones.
        """
        log_prior = np.log((training.sum(axis=0) + 1) / (len(training) + self.width))
        is_seen = np.where(training.any(axis=0), 1, 0).astype(np.float32)  # a class with no training row gets no help
        logits = outputs * (first := self.best_scale(outputs, encoded))

        def merit(shift: Matrix) -> float:
            guess = self.probabilities((SHARPNESS * (logits + shift)).astype(np.float32))
            scores = self.metrics(encoded, guess, np.ones((1, len(encoded))))
            return float(np.nan_to_num(scores[self.main_metric] + scores["f1_macro"]).item())

        shares = PRIOR_SHIFTS if self.balance else (0,)
        shift = max((share * is_seen * (log_prior.max() - log_prior) for share in shares), key=merit)
        second = self.best_scale(logits + shift, encoded)
        return np.array([np.full(self.width, first * second), shift * second, np.zeros(self.width)], np.float32)

    def decode(self, outputs: Matrix, calibration: Matrix) -> tuple[list[Any], Matrix]:
        probabilities = self.probabilities(outputs * calibration[0] + calibration[1])
        return [self.classes[place] for place in probabilities.argmax(axis=1)], probabilities

    def ensemble(self, predictions: Sequence[Any], probabilities: Sequence[float]) -> Label:
        return self.classes[int(np.argmax(probabilities))] if probabilities else self.constant(predictions)

    def constant(self, labels: Sequence[Any]) -> Label:
        """The most common class."""
        name: str = min(Counter(labels).items(), key=lambda pair: (-pair[1], pair[0]))[0]
        return name

    @property
    def main_metric(self) -> str:
        return "f1_micro" if self.ignore else "f1_weighted"

    def metrics(self, truth: Matrix, guess: Matrix, weights: Weights) -> Scores:
        ignored = {_key(str(name)) for name in self.ignore}
        every = Counts.of(truth, guess, weights)
        scored = every.only([_key(name) not in ignored for name in self.classes])
        return {
            **({"f1_micro": scored.micro_f1} if ignored else {}),  # otherwise it is the accuracy
            "f1_weighted": ratio(np.nansum(scored.f1 * scored.true, axis=1), scored.true.sum(axis=1)),
            "f1_macro": mean_of_defined(scored.f1),
            "accuracy": ratio(every.hits.sum(axis=1), weights.sum(axis=1)),
            "mean_recall": mean_of_defined(scored.recall),
            **every.of_each(self.classes),
        }

    def explain(self) -> str:
        ignored = f" {', '.join(map(str, self.ignore))} is left out of all but the accuracy." if self.ignore else ""
        return (
            "Weighted F1 weighs each class by its rows, while macro F1 and mean recall weigh all classes alike. "
            f"The constant guess is the most common training class.{ignored}"
        )

    def colours(self, encoded: Matrix) -> Matrix:
        return (encoded @ np.arange(self.width)).astype(np.float32)


@lru_cache(maxsize=4 * MOST_CLASSES)
def _key(name: str) -> str:
    """A class's name, whatever its letter case, Unicode form, spacing or closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def _log_softmax(logits: Matrix) -> Matrix:
    shifted = logits - logits.max(axis=1, keepdims=True)
    logs: Matrix = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return logs


def _natural_order(name: str) -> tuple[int, str]:
    """2 before 10."""
    return len(name) if name.isdigit() else 0, name
