"""What all extractors share: their interface and their base settings. Importing it loads no model code."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

from sentifuse.cache.keys import AT_LAYER
from sentifuse.errors import DERIVED, SentifuseError, require

if TYPE_CHECKING:
    from sentifuse.cache.shards import Views

WHISPER = "openai/whisper-small"  # transcribes, unless another is named
CUT_SHORT = "the file is cut short"  # a reason that the audit counts apart

Pooling = Literal["mean", "std", "sequence"]


class Unreadable(Exception):
    """Raised for content that can never give features. The row is masked, and the message is shown as the reason."""


class Extractor(Protocol):
    def read(self, turns: Sequence[Any]) -> Any:
        """Prepare one row from its turns' content (texts, clips or table rows), or raise `Unreadable`."""

    def encode(self, inputs: Sequence[Any]) -> "list[Views]":
        """Encode prepared rows. A row's result does not depend on the others."""


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    """The fields are what params.yaml may set for a feature. Unless named below, each is part of its recipe."""

    name: ClassVar[str]  # its key in EXTRACTORS
    version: ClassVar[int] = 1  # raise it when the same settings give other numbers
    reads: ClassVar[Literal["text", "audio", "video", "table"]]
    uses_torch: ClassVar[bool] = True
    rows_per_task: ClassVar[int] = 16
    outside_recipe: ClassVar[tuple[str, ...]] = ("context",)
    # A setting that is added later goes here, so that the keys of rows which do not use it stay the same.
    in_recipe_if_set: ClassVar[tuple[str, ...]] = ()

    pooling: tuple[str, ...] = ("mean",)
    context: int = 0  # also encode so many preceding turns together, for runs with `context: joined`

    def __post_init__(self) -> None:
        require(len(set(self.pooling)) == len(self.pooling) > 0, "pooling must name one or more kinds, each once")
        require(self.context >= 0, "context must be 0 or more")

    def recipe_settings(self) -> dict[str, Any]:
        settings = asdict(self) | {"pooling": sorted(self.pooling)}
        return {
            name: list(value) if isinstance(value, tuple) else value  # as JSON gives it back
            for name, value in settings.items()
            if name not in self.outside_recipe and (value or name not in self.in_recipe_if_set)
        }

    @property
    def views(self) -> list[str]:
        return sorted(self.pooling)

    @property
    def history(self) -> int:
        """How many earlier turns go into an utterance's own row."""
        return 0

    def text_of(self, speaker: str, transcript: str) -> str:
        """What a feature that reads text is given for one turn."""
        return transcript

    @property
    def is_adapted(self) -> bool:
        """Whether its encoder is first tuned on the training labels."""
        return False

    def needs_cluster(self, size: int) -> bool:
        """Whether to give a job of this size to Dask. A crashing decoder then ends only its worker."""
        return True

    def for_job(self, size: int) -> Self:
        """The settings to load the extractor with, for a job of this size. The recipe stays the same."""
        return self

    def load(self) -> Extractor:
        """Make the extractor, and load its model."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ClipSettings(FeatureSettings):
    pooling: tuple[Pooling, ...] = ("mean", "std")
    rate: float = 5.0  # steps a second in the stored sequence; for video, the frames that are looked at

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.rate <= 1000, "rate must be above 0 and at most 1000")


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(FeatureSettings):
    outside_recipe: ClassVar[tuple[str, ...]] = ("context", "try_int8")
    in_recipe_if_set: ClassVar[tuple[str, ...]] = ("keep_layers",)

    model: str  # a name on the Hugging Face hub, or a folder
    revision: str = "main"
    layers: tuple[int, ...] = (-1,)  # averaged. 0 is the input of the first layer, -1 the encoder's output
    keep_layers: tuple[int, ...] = ()  # each also stored by itself
    precision: Literal["fast", "exact"] = "fast"
    try_int8: bool = field(default=False, metadata=DERIVED)  # set by `for_job`, where the job repays the calibration

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(set(self.layers)) == len(self.layers) > 0, "layers must name one or more layers, each once")
        require(len(set(self.keep_layers)) == len(self.keep_layers), "keep_layers must name each layer once")

    def check_layers(self, depth: int) -> None:
        """Raise if a layer is asked for that a model of this depth lacks."""
        if outside := [layer for layer in (*self.layers, *self.keep_layers) if not -depth - 1 <= layer <= depth]:
            raise SentifuseError(f"{self.model} has no layer {outside[0]}. Choose layers from 0 to {depth}.")

    @property
    def views(self) -> list[str]:
        return super().views + [f"{pooling}{AT_LAYER}{n}" for pooling in super().views for n in self.keep_layers]
