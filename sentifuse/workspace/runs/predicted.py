"""What `Predictor` returns for one utterance."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sentifuse.fusion.evaluation.predictions import Prediction, ensembled
from sentifuse.manifests.utterances import Utterance
from sentifuse.targets.base import Label, Target


@dataclass(frozen=True)
class TargetPrediction:
    prediction: Label  # from all seeds: a score's mean, the most probable class, or the flags that most seeds set
    seeds: list[Label]
    label: Label | None
    probabilities: dict[str, float]  # the seeds' mean for each class or flag


@dataclass(frozen=True)
class Predicted:
    """`prediction`, `seeds`, `label` and `probabilities` are those of the run's first target."""

    id: str
    prediction: Label
    seeds: list[Label]
    label: Label | None
    split: str
    text: str
    transcribed: bool
    missing: dict[str, str]  # feature -> why it was masked
    probabilities: dict[str, float]
    targets: dict[str, TargetPrediction]
    rows: list[Prediction] = field(repr=False)  # for each seed and target, as in predictions.csv

    @classmethod
    def of(
        cls,
        utterance: Utterance,
        rows: list[Prediction],
        targets: Sequence[Target],
        transcribed: bool,
        missing: dict[str, str],
    ) -> "Predicted":
        own = {}
        for target, joined in zip(targets, ensembled(rows, targets), strict=True):
            seeds = [row.prediction for row in rows if row.target == target.name]
            probabilities = dict(zip(target.names, joined.probabilities, strict=True))
            own[target.name] = TargetPrediction(joined.prediction, seeds, joined.label, probabilities)
        return cls(
            id=utterance.id,
            split=utterance.split,
            text=utterance.text,
            transcribed=transcribed,
            missing=missing,
            targets=own,
            rows=rows,
            **vars(own[targets[0].name]),
        )

    def as_json(self) -> dict[str, Any]:
        """`probabilities` is there for classes and flags, and `targets` if there are several."""
        entries = {
            name: value for name, value in vars(self).items() if name not in ("probabilities", "targets", "rows")
        }
        entries |= {"probabilities": self.probabilities} if self.probabilities else {}
        return entries | (
            {"targets": {n: vars(own) for n, own in self.targets.items()}} if len(self.targets) > 1 else {}
        )
