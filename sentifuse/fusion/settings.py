"""What a run is: its streams, its training schedule and its head. Reading it imports no torch."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from sentifuse.errors import require
from sentifuse.plugins import Plugin

if TYPE_CHECKING:
    from torch import nn

TRAINER_VERSION = 3  # raise it, or a head's version, when the same settings give other numbers

StreamName = Literal["text", "audio", "face"]
STREAMS: tuple[StreamName, ...] = ("text", "audio", "face")
Axis = Literal["turns", "steps"]  # what a head's time axis holds: a vector for each turn, or steps within the utterance


@dataclass(frozen=True, kw_only=True)
class HeadSettings:
    name: ClassVar[str]
    implementation: ClassVar[str]
    version: ClassVar[int] = 1
    axis: ClassVar[Axis] = "turns"

    def build(self, widths: Mapping[str, int]) -> "nn.Module":
        """The head, for streams of these widths."""
        head: nn.Module = pkgutil.resolve_name(self.implementation)(widths, self)
        return head


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(HeadSettings):
    width: int | None = None  # by default, for GCMN and MCAF, that which gives about 0.8M parameters
    dropout: float = 0.3
    input_dropout: float = 0.3

    def __post_init__(self) -> None:
        require(self.width is None or self.width > 0, "width must be above 0")
        require(0 <= self.dropout < 1 and 0 <= self.input_dropout < 1, "dropout must be at least 0 and below 1")


@dataclass(frozen=True, kw_only=True)
class AttentionSettings(NetworkSettings):
    dropout: float = 0.1
    layers: int = 2
    attention_heads: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.layers > 0 and self.attention_heads > 0, "layers and attention_heads must be above 0")
        require((self.width or 0) % (2 * self.attention_heads) == 0, "width must be a multiple of 2 x attention_heads")

    def width_near(self, default: int) -> int:
        """The width that was set, or else one near the default that the attention heads can share."""
        step = 2 * self.attention_heads
        return self.width or step * max(1, round(default / step))


@dataclass(frozen=True, kw_only=True)
class GCMNSettings(NetworkSettings):
    name = "gcmn"
    implementation = "sentifuse.fusion.heads.gcmn:GCMN"

    layers: int = 2
    state_size: int = 16
    kernel_size: int = 4
    expansion: int = 2
    branch_weight: float = 0.5  # of each stream's own loss, beside the fused one's 1
    gate: Literal["learned", "fixed", "none"] = "learned"  # `none` keeps the cross-modal path alone
    ordered: bool = True  # context and main as a sequence; otherwise concatenated into one step
    block: Literal["bssm", "mamba", "transformer"] = "bssm"

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = (self.layers, self.state_size, self.kernel_size, self.expansion)
        require(min(sizes) > 0, "layers, state_size, kernel_size and expansion must be above 0")


@dataclass(frozen=True, kw_only=True)
class MCAFSettings(AttentionSettings):
    name = "mcaf"
    implementation = "sentifuse.fusion.heads.mcaf:MCAF"
    axis = "steps"

    feedforward: int | None = None  # by default, twice the width
    disentangle: bool = True
    route: bool = True  # otherwise the streams are added up
    renormalise: bool = False  # make each row of the routing matrix sum to 1 after gating
    flatten_maps: int = 0  # give the router its maps whole, at this many steps; 0 gives it their summaries
    denoising_steps: int = 2  # 0 switches the denoiser off
    reconstruction_weight: float = 0.1
    independence_weight: float = 0.1
    alignment_weight: float = 0.01
    class_weight: float = 0.1
    denoising_weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.denoising_steps, self.flatten_maps) >= 0, "denoising_steps and flatten_maps must be 0 or more")
        require(self.feedforward is None or self.feedforward > 0, "feedforward must be above 0")


@dataclass(frozen=True, kw_only=True)
class RidgeSettings(HeadSettings):
    name = "ridge"
    implementation = "sentifuse.fusion.heads.ridge:Ridge"


@dataclass(frozen=True, kw_only=True)
class LateSettings(NetworkSettings):
    name = "late"
    implementation = "sentifuse.fusion.heads.late:LateFusion"


@dataclass(frozen=True, kw_only=True)
class TFNSettings(NetworkSettings):
    name = "tfn"
    implementation = "sentifuse.fusion.heads.tfn:TFN"


@dataclass(frozen=True, kw_only=True)
class LMFSettings(NetworkSettings):
    name = "lmf"
    implementation = "sentifuse.fusion.heads.lmf:LMF"

    rank: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.rank > 0, "rank must be above 0")


@dataclass(frozen=True, kw_only=True)
class MulTSettings(AttentionSettings):
    name = "mult"
    implementation = "sentifuse.fusion.heads.mult:MulT"
    axis = "steps"


@dataclass(frozen=True, kw_only=True)
class MMMLSettings(AttentionSettings):
    name = "mmml"
    implementation = "sentifuse.fusion.heads.mmml:MMML"

    branch_weight: float = 0.5


@dataclass(frozen=True, kw_only=True)
class CustomHeadSettings(HeadSettings):
    """A class in the user's own file. It is built as `Class(widths, **options)`."""

    name = "custom"

    code: str  # path/to/file.py:Class
    axis: Axis = "turns"  # type: ignore[misc]
    options: dict[str, Any] = field(default_factory=dict)

    def build(self, widths: Mapping[str, int]) -> "nn.Module":
        head: nn.Module = Plugin(self.code).load()(dict(widths), **self.options)
        return head


HEADS: dict[str, type[HeadSettings]] = {
    settings.name: settings
    for settings in (
        GCMNSettings,
        MCAFSettings,
        RidgeSettings,
        LateSettings,
        TFNSettings,
        LMFSettings,
        MulTSettings,
        MMMLSettings,
    )
}


@dataclass(frozen=True, kw_only=True)
class Disturbance:
    """What is done to the streams at test time, after training on whole ones."""

    drop: tuple[StreamName, ...] = ()
    noise: dict[StreamName, float] = field(default_factory=dict)  # Gaussian, in the features' own standard deviations

    def __post_init__(self) -> None:
        require(all(0 <= level < float("inf") for level in self.noise.values()), "noise must be 0 or more")


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    model: HeadSettings
    streams: dict[StreamName, tuple[str, ...]]  # each stream's features, as `feature` or `feature:pooling`
    context: Literal["pooled", "turns", "joined", "random"] = "pooled"
    window: dict[StreamName, int] = field(default_factory=dict)  # preceding turns that each stream sees
    steps: int = 50  # the longest sequence; a longer one is resampled to it
    stretch: bool = False  # stretch audio and face to `steps` and pad the text, as MCAF's paper does

    seeds: int = 5
    lr: float = 1e-3
    weight_decay: float = 0.01
    input_decay: float = 10.0  # the weight decay of the head's `inputs` layers
    batch_size: int = 32
    epochs: int = 60
    patience: int = 6  # epochs without a lower validation MAE
    loss: Literal["l1", "mse"] = "l1"
    average: float = 1.0  # the weights that are scored are a moving average over about so many epochs; 0 for none
    stream_dropout: float = 0.0  # the chance that a training row is shown without a stream
    linear_path: float = 0.0  # the share of the ridge solution that is added to the head's prediction

    folds: int = 0  # also score by cross-validation over the training and validation rows
    group: Literal["dataset", "dialogue", "speaker"] = "dataset"  # what no two folds share: by default, its group_by
    tuned: bool = False  # these settings were chosen by the validation or cross-validation scores, which so flatter

    def __post_init__(self) -> None:
        require(len(self.streams) > 0 and all(self.streams.values()), "streams must each name one or more features")
        for name in ("seeds", "lr", "batch_size", "epochs", "patience", "steps"):
            require(0 < getattr(self, name) < float("inf"), f"{name} must be above 0")
        require(min(self.weight_decay, self.input_decay, self.average) >= 0, "the decays and average must be 0 or more")
        require(0 <= self.stream_dropout < 1, "stream_dropout must be at least 0 and below 1")
        require(0 <= self.linear_path <= 1, "linear_path must be from 0 to 1")
        require(all(0 <= turns <= 100 for turns in self.window.values()), "a window must be from 0 to 100 turns")
        require(
            self.model.axis == "turns" or not any(self.window.values()),
            f"{self.model.name} reads one utterance at a time, so it takes no window",
        )
        require(self.lr * self.input_decay < 1, "lr times input_decay must be below 1, or each step wipes the weights")
        require(self.folds == 0 or self.folds >= 3, "folds must be 3 or more, or 0 for no cross-validation")
        maps = self.model.flatten_maps if isinstance(self.model, MCAFSettings) else 0
        require(maps == 0 or maps >= self.steps, "model.flatten_maps must be at least as large as steps")

    @property
    def has_linear_path(self) -> bool:
        return bool(self.linear_path) and not isinstance(self.model, RidgeSettings)

    def build(self, widths: Mapping[str, int]) -> "nn.Module":
        from sentifuse.fusion.heads.linear import WithLinearPath  # here, since it needs torch

        head = self.model.build(widths)
        return WithLinearPath(head, widths, self.model.axis, self.linear_path) if self.has_linear_path else head

    def on_text_alone(self) -> "RunSettings | None":
        """The same run without its other streams. None where there is no text, or nothing else."""
        if "text" not in self.streams or len(self.streams) == 1:
            return None
        window: dict[StreamName, int] = {"text": self.window["text"]} if "text" in self.window else {}
        context = self.context if window else "pooled"
        return replace(self, streams={"text": self.streams["text"]}, window=window, context=context)

    @property
    def features(self) -> list[str]:
        return sorted({source.partition(":")[0] for sources in self.streams.values() for source in sources})
