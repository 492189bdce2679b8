"""What `Predictor` returns for one utterance."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sentifuse.cache.shards import Array
from sentifuse.fusion.evaluation.predictions import Prediction, ensembled
from sentifuse.manifests.media import Clip
from sentifuse.manifests.utterances import Utterance
from sentifuse.targets.base import Label, Target
from sentifuse.targets.objective import Objective

IF_ANY = ("speaker", "probabilities", "explained", "baseline", "contributions", "words", "by_name")  # of JSON's keys


class Explanation(NamedTuple):
    """For one utterance. Each array has a number for every output of the run's targets."""

    baseline: Array
    contributions: dict[str, Array]  # by stream, and for the context
    words: list[tuple[str, Array]]

    def of_output(self, column: int) -> dict[str, Any]:
        return {
            "baseline": float(self.baseline[column]),
            "contributions": {name: float(values[column]) for name, values in self.contributions.items()},
            "words": [{"word": word, "effect": float(values[column])} for word, values in self.words],
        }


@dataclass(frozen=True, kw_only=True)
class TargetPrediction:
    # From all seeds: a score's mean, the most probable class, or the flags that most seeds set.
    prediction: Label | None = None  # None if every feature of the utterance is missing
    seeds: list[Label] = field(default_factory=list)
    label: Label | None = None
    probabilities: dict[str, float] = field(default_factory=dict)  # the seeds' mean for each class or flag
    # Only if it was explained:
    explained: str = ""  # the most probable class or flag, whose probability is split. Empty for a score
    baseline: float | None = None
    contributions: dict[str, float] = field(default_factory=dict)  # these and `baseline` sum to what is split
    words: list[dict[str, Any]] = field(default_factory=list)  # each `word`, with its `effect`
    by_name: dict[str, dict[str, Any]] = field(default_factory=dict)  # the three above, for every class or flag

    @classmethod
    def of(
        cls, target: Target, columns: slice, rows: Sequence[Prediction], explanation: Explanation | None
    ) -> "TargetPrediction":
        [joined], more = ensembled(rows, [target]), dict[str, Any]()
        if explanation:
            by_name = {name: explanation.of_output(columns.start + n) for n, name in enumerate(target.names)}
            name = target.names[int(np.argmax(joined.probabilities))] if target.names else ""
            more = (by_name.get(name) or explanation.of_output(columns.start)) | {"explained": name, "by_name": by_name}
        return cls(
            prediction=joined.prediction,
            seeds=[row.prediction for row in rows],
            label=joined.label,
            probabilities=dict(zip(target.names, joined.probabilities, strict=True)),
            **more,
        )


@dataclass(frozen=True, kw_only=True)
class Predicted(TargetPrediction):
    """The fields that it has from `TargetPrediction` are those of the run's first target."""

    id: str
    start: float | None  # in seconds
    end: float | None
    speaker: str
    split: str
    text: str
    transcribed: bool
    missing: dict[str, str]  # feature -> why it was masked
    targets: dict[str, TargetPrediction]
    rows: list[Prediction] = field(repr=False)  # for each seed and target, as in predictions.csv
    clip: Clip | None = field(repr=False)  # what to play

    @classmethod
    def of_utterance(
        cls,
        utterance: Utterance,
        clip: Clip | None,
        rows: list[Prediction],
        objective: Objective,
        explanation: Explanation | None,
        transcribed: bool,
        missing: dict[str, str],
        is_blank: bool,
    ) -> "Predicted":
        """With `is_blank` there was nothing to go on, so the heads' outputs are no prediction."""
        own = {}
        for target, columns in objective.parts:
            seeds = [row for row in rows if row.target == target.name]
            blank = TargetPrediction(label=seeds[0].label)
            own[target.name] = blank if is_blank else TargetPrediction.of(target, columns, seeds, explanation)
        timed = clip if clip and utterance.start is None else utterance
        return cls(
            id=utterance.id,
            start=timed.start,
            end=timed.end,
            speaker=utterance.speaker,
            split=utterance.split,
            text=utterance.text,
            transcribed=transcribed,
            missing=missing,
            targets=own,
            rows=rows,
            clip=clip,
            **vars(own[objective.targets[0].name]),
        )

    def as_json(self) -> dict[str, Any]:
        """Keys that do not apply are left out, and `targets` is there only if there are several."""
        own = {name: value for name, value in vars(self).items() if name not in ("targets", "rows", "clip")}
        targets = {n: _filled(asdict(one)) | {"probabilities": one.probabilities} for n, one in self.targets.items()}
        return {"id": self.id} | _filled(own) | ({"targets": targets} if len(targets) > 1 else {})


def _filled(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entries.items() if name not in IF_ANY or value or value == 0}
