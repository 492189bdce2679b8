"""A run's settings: its streams, its training schedule and its head. Importing this module loads no torch."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from sentifuse.errors import require
from sentifuse.fusion.heads.settings import HeadSettings

TRAINER_VERSION = 7  # raise it, or a head's version, when the same settings give other numbers or other files
MOST_TURNS, WHOLE_DIALOGUE = 100, 10**9  # of a window

StreamName = Literal["text", "audio", "face"]
STREAMS: tuple[StreamName, ...] = ("text", "audio", "face")


class FeatureView(NamedTuple):
    """An entry of a stream, written `feature` or `feature:view`, such as `roberta:mask`."""

    feature: str
    view: str = ""

    @classmethod
    def parse(cls, text: str) -> "FeatureView":
        feature, _, view = text.partition(":")
        return cls(feature, view)

    def __str__(self) -> str:
        return f"{self.feature}:{self.view}" if self.view else self.feature


@dataclass(frozen=True, kw_only=True)
class Perturbation:
    """What is done to the streams at test time only. Training sees them unchanged."""

    drop: tuple[StreamName, ...] = ()
    noise: dict[StreamName, float] = field(default_factory=dict)  # Gaussian, in the features' own standard deviations
    erase: dict[StreamName, float] = field(default_factory=dict)  # the chance that a token or frame is lost

    def __post_init__(self) -> None:
        require(all(0 <= level < float("inf") for level in self.noise.values()), "noise must be 0 or more")
        require(all(0 < rate <= 1 for rate in self.erase.values()), "erase must be above 0 and at most 1")


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    model: HeadSettings
    streams: dict[StreamName, tuple[str, ...]]  # each stream's entries; see FeatureView
    context: Literal["pooled", "turns", "joined", "random"] = "pooled"
    window: dict[StreamName, int] = field(default_factory=dict)  # preceding turns that each stream sees
    future: int = 0  # following turns that every stream sees too, pooled into a step of their own
    speakers: Literal["all", "own", "others", "apart"] = "all"  # whose turns, within the window, are the context
    steps: int = 50  # the longest sequence; a longer one is resampled to it
    stretch: bool = False  # stretch audio and face to `steps` and pad the text, as MCAF's paper does

    targets: tuple[str, ...] = ()  # by default, all of the corpus's
    seeds: int = 5
    lr: float = 1e-3
    weight_decay: float = 0.01
    input_decay: float = 10.0  # the weight decay of the head's `inputs` layers
    batch_size: int = 32
    epochs: int = 60
    patience: int = 6  # epochs without a lower validation error
    anneal: bool = False  # the learning rate warms up, holds, and falls to 0 at the end of `epochs`
    loss: Literal["l1", "mse", "ccc"] = "l1"  # of a score
    average: float = 1.0  # the weights that are scored are a moving average over about so many epochs; 0 for none
    stream_dropout: float = 0.0  # the chance that a training row is shown without a stream
    linear_path: float = 0.0  # the share of the ridge solution that is added to the head's prediction

    folds: int = 0  # also score by cross-validation over the training and validation rows
    group: Literal["dataset", "dialogue", "speaker"] = "dataset"  # what no two folds share: by default, its group_by
    refit: bool = False  # in cross-validation, train again with the validation folds once they have chosen the epochs
    tuned: bool = False  # these settings were chosen by the validation or cross-validation scores, which so flatter

    def __post_init__(self) -> None:
        require(len(self.streams) > 0 and all(self.streams.values()), "streams must each name one or more features")
        for name in ("seeds", "lr", "batch_size", "epochs", "patience", "steps"):
            require(0 < getattr(self, name) < float("inf"), f"{name} must be above 0")
        require(min(self.weight_decay, self.input_decay, self.average) >= 0, "the decays and average must be 0 or more")
        require(0 <= self.stream_dropout < 1, "stream_dropout must be at least 0 and below 1")
        require(0 <= self.linear_path <= 1, "linear_path must be from 0 to 1")
        most = WHOLE_DIALOGUE if self.context in ("pooled", "turns") else MOST_TURNS
        require(
            all(0 <= turns <= MOST_TURNS or turns == most for turns in self.window.values()),
            f"a window must be from 0 to {MOST_TURNS} turns, or `all` with a pooled or turns context",
        )
        require(0 <= self.future <= MOST_TURNS, f"future must be from 0 to {MOST_TURNS} turns")
        require(
            self.speakers == "all" or self.context in ("pooled", "turns"), "speakers needs a pooled or turns context"
        )
        require(len(set(self.targets)) == len(self.targets), "targets must name each target once")
        require(
            self.model.axis == "turns" or not self.has_context,
            f"{self.model.name} reads one utterance at a time, so it takes no window",
        )
        require(self.lr * self.input_decay < 1, "lr times input_decay must be below 1, or each step wipes the weights")
        require(self.folds == 0 or self.folds >= 3, "folds must be 3 or more, or 0 for no cross-validation")
        self.model.check_steps(self.steps)

    @property
    def has_context(self) -> bool:
        return any(self.window.values()) or self.future > 0

    @property
    def has_linear_path(self) -> bool:
        return bool(self.linear_path) and not self.model.closed_form

    def on_text_alone(self) -> "RunSettings | None":
        """The same run with only its text stream. None if it has no text, or only text."""
        if "text" not in self.streams or len(self.streams) == 1:
            return None
        window: dict[StreamName, int] = {"text": self.window["text"]} if "text" in self.window else {}
        alone = replace(self, streams={"text": self.streams["text"]}, window=window)
        return alone if window else replace(alone, context="pooled", speakers=self.speakers if self.future else "all")

    @property
    def features(self) -> list[str]:
        return sorted({feature for stream in self.streams for feature in self.features_of(stream)})

    def features_of(self, stream: StreamName) -> list[str]:
        return [FeatureView.parse(name).feature for name in self.streams[stream]]

    def joined_turns(self, stream: StreamName) -> int:
        """How many preceding turns the stream needs encoded together. A window of one turn is that turn's own row."""
        turns = self.window.get(stream, 0)
        return turns if self.context == "joined" and turns > 1 else 0
