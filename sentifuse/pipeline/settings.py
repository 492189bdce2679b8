"""The register of extractors, with the settings of each. Reading it imports no model code."""

import pkgutil
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from sentifuse.cache.keys import AT_LAYER
from sentifuse.errors import require

if TYPE_CHECKING:
    from sentifuse.cache.shards import Views

WHISPER = "openai/whisper-small"  # transcribes, unless another is named
MASK = "<mask>"
TEXT = "{text}"
DERIVED = {"derived": True}  # marks a field that params.yaml can't set
CUT_SHORT = "the file is cut short"  # a reason that the audit counts apart

Pooling = Literal["mean", "std", "sequence"]
TextPooling = Literal["mean", "std", "first", "mask", "sequence"]


class Unreadable(Exception):
    """Content that gives no features, however often it is tried. The message is the reason."""


class Extractor(Protocol):
    def read(self, turns: Sequence[Any]) -> Any:
        """Prepare one row from its turns' content (texts, clips or table rows), or raise `Unreadable`."""

    def encode(self, inputs: Sequence[Any]) -> "list[Views]":
        """Encode prepared rows. A row's result does not depend on the others."""


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    name: ClassVar[str]
    implementation: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when the same settings give other numbers
    reads: ClassVar[Literal["text", "audio", "video", "table"]]
    uses_torch: ClassVar[bool] = True
    rows_per_task: ClassVar[int] = 16
    outside_recipe: ClassVar[tuple[str, ...]] = ("context",)
    # In the recipe only where they are set, so that offering a setting encodes nobody's features again.
    optional: ClassVar[tuple[str, ...]] = ("keep_layers", "trim", "search_every", "adapt", "trained_on", "adapter")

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
            if name not in self.outside_recipe and (value or name not in self.optional)
        }

    @property
    def views(self) -> list[str]:
        return sorted(self.pooling)

    def load(self) -> Extractor:
        extractor: Extractor = pkgutil.resolve_name(self.implementation)(self)
        return extractor


@dataclass(frozen=True, kw_only=True)
class ClipSettings(FeatureSettings):
    pooling: tuple[Pooling, ...] = ("mean", "std")
    rate: float = 5.0  # steps a second in the stored sequence; for video, the frames that are looked at

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.rate <= 1000, "rate must be above 0 and at most 1000")


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(FeatureSettings):
    model: str  # a name on the Hugging Face hub, or a folder
    revision: str = "main"
    layers: tuple[int, ...] = (-1,)  # averaged. 0 is the input of the first layer, -1 the encoder's output
    keep_layers: tuple[int, ...] = ()  # each also stored by itself
    precision: Literal["fast", "exact"] = "fast"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(set(self.layers)) == len(self.layers) > 0, "layers must name one or more layers, each once")
        require(len(set(self.keep_layers)) == len(self.keep_layers), "keep_layers must name each layer once")

    @property
    def views(self) -> list[str]:
        return super().views + [f"{pooling}{AT_LAYER}{n}" for pooling in super().views for n in self.keep_layers]


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How a text encoder is tuned with LoRA on the training split, before it encodes anything."""

    rank: int = 16
    depth: int = 8  # so many layers are tuned, counted down from the last that is read
    epochs: int = 3
    lr: float = 1e-3
    batch_size: int = 16
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("rank", "depth", "epochs", "lr", "batch_size"):
            require(0 < getattr(self, name) < float("inf"), f"{name} must be above 0")
        require(self.seed >= 0, "seed must be 0 or more")


@dataclass(frozen=True, kw_only=True)
class TextSettings(EncoderSettings):
    name = "text"
    implementation = "sentifuse.pipeline.text:TextEncoder"
    reads = "text"
    rows_per_task = 256
    outside_recipe = ("context", "adapter_file")

    pooling: tuple[TextPooling, ...] = ("mean",)
    prompt: str = TEXT
    adapt: Adaptation | None = None
    adapter: str = ""  # its hash. The user pins one with this; otherwise the workspace fills it in, once there is one
    # Filled in by the workspace: a hash of the rows that the adapter is tuned on, and the adapter's place.
    trained_on: str = field(default="", metadata=DERIVED)
    adapter_file: str = field(default="", metadata=DERIVED)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.adapt is None or self.layers != (0,), "adapt needs a layer above 0 in layers")
        require(not self.adapter or self.adapt is not None, "adapter needs the `adapt` settings that it was tuned with")
        require(bool(re.fullmatch("([0-9a-f]{32})?", self.adapter)), "adapter must be the hash that `store ls` shows")
        require(self.prompt.count(TEXT) == 1, f"prompt must hold {TEXT} once")
        require(
            "mask" not in self.pooling or self.prompt.count(MASK) == 1,
            f"pooling 'mask' needs a prompt with one {MASK}, such as '{TEXT}. It was {MASK}.'",
        )


@dataclass(frozen=True, kw_only=True)
class SpeechSettings(ClipSettings, EncoderSettings):
    name = "speech"
    implementation = "sentifuse.pipeline.speech:SpeechEncoder"
    reads = "audio"

    trim: bool = False  # let Whisper hear the clip alone, not filled up to 30 s


@dataclass(frozen=True, kw_only=True)
class AcousticSettings(ClipSettings):
    name = "acoustics"
    implementation = "sentifuse.pipeline.acoustics:Acoustics"
    reads = "audio"
    uses_torch = False

    mfccs: int = 20
    measures: tuple[Literal["mfcc", "pitch", "energy", "spectral"], ...] = ("mfcc", "pitch", "energy", "spectral")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.mfccs <= 64, "mfccs must be from 1 to 64")
        require(len(self.measures) > 0, "measures must name one or more")


@dataclass(frozen=True, kw_only=True)
class FaceSettings(ClipSettings, EncoderSettings):
    name = "face"
    implementation = "sentifuse.pipeline.face:FaceEncoder"
    reads = "video"
    rows_per_task = 8

    rate: float = 2.0
    size: int = 224  # a crop's side, in pixels
    search_every: float = 0.0  # seconds between searches of the whole frame, while the faces stay in view

    def __post_init__(self) -> None:
        super().__post_init__()
        require(32 <= self.size <= 1024, "size must be from 32 to 1024")
        require(0 <= self.search_every <= 3600, "search_every must be from 0 to 3600 seconds")


@dataclass(frozen=True, kw_only=True)
class PyFeatSettings(ClipSettings):
    name = "pyfeat"
    implementation = "sentifuse.pipeline.pyfeat:PyFeat"
    reads = "video"
    rows_per_task = 2

    rate: float = 2.0
    revision: str = ""  # py-feat's release, which decides its weights. Empty means the one installed at first use.


@dataclass(frozen=True, kw_only=True)
class TableSettings(FeatureSettings):
    name = "table"
    implementation = "sentifuse.pipeline.table:TableRows"
    reads = "table"
    uses_torch = False
    rows_per_task = 4096
    outside_recipe = ("context", "file")

    pooling: tuple[Pooling, ...] = ("mean",)
    file: str


@dataclass(frozen=True, kw_only=True)
class ImportedSettings(TableSettings):
    """Sequences that `sentifuse store import` brought in. `file` is the folder that it wrote."""

    name = "imported"
    implementation = "sentifuse.pipeline.table:ImportedRows"
    rows_per_task = 64


@dataclass(frozen=True, kw_only=True)
class CheckSettings(FeatureSettings):
    """The audit's look at each clip. It is no feature, so params.yaml can't name it."""

    name = "checks"
    implementation = "sentifuse.pipeline.checks:Checks"
    reads = "audio"
    uses_torch = False


@dataclass(frozen=True, kw_only=True)
class CustomSettings(ClipSettings):
    """A class in the user's own file. It is built as `Class(**options)`, and called with each row's content."""

    name = "custom"
    implementation = "sentifuse.pipeline.custom:CustomExtractor"
    outside_recipe = ("context", "code", "workspace", "rows_per_task")

    code: str  # path/to/file.py:Class
    reads: Literal["text", "audio", "video"]  # type: ignore[misc]
    revision: str = ""  # once pinned: the class's name, and a hash of its code and of the files in its options
    workspace: str = field(default=".", metadata=DERIVED)
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    pooling: tuple[Pooling, ...] = ("mean",)
    rate: float = 2.0
    rows_per_task: int = 16  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.rows_per_task > 0, "rows_per_task must be above 0")


EXTRACTORS: dict[str, type[FeatureSettings]] = {
    settings.name: settings
    for settings in (
        TextSettings,
        SpeechSettings,
        AcousticSettings,
        FaceSettings,
        PyFeatSettings,
        TableSettings,
        ImportedSettings,
    )
}
