"""The settings that heads share. Each head subclasses one of these."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from sentifuse.errors import require
from sentifuse.plugins import Plugin

if TYPE_CHECKING:
    from torch import nn

# What a head's time axis holds: a vector for each turn, or the steps within the utterance. Those are resampled so that
# all streams have as many, or else `unaligned`.
Axis = Literal["turns", "steps", "unaligned"]


@dataclass(frozen=True, kw_only=True)
class HeadSettings:
    """The fields are what params.yaml may set under `model`. The class variables describe the head to the trainer."""

    name: ClassVar[str]  # its key in HEADS
    implementation: ClassVar[str]  # `module:Class` of the network, built as `Class(widths, settings, outputs)`
    version: ClassVar[int] = 1  # raise it when the same settings give other numbers
    axis: ClassVar[Axis] = "turns"
    closed_form: ClassVar[bool] = False  # the trainer calls the network's `solve` instead of training it

    def build(self, widths: Mapping[str, int], outputs: int = 1) -> "nn.Module":
        """Make the network for streams of these widths, with this many outputs."""
        head: nn.Module = pkgutil.resolve_name(self.implementation)(widths, self, outputs)
        return head

    def check_steps(self, steps: int) -> None:
        """Raise ValueError if the head can't read sequences of this length."""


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
        """The `width` that was set, or else the nearest to `default` that the attention heads divide evenly."""
        step = 2 * self.attention_heads
        return self.width or step * max(1, round(default / step))


@dataclass(frozen=True, kw_only=True)
class CustomHeadSettings(HeadSettings):
    """A class in the user's own file. It is built as `Class(widths, **options)`."""

    name = "custom"

    code: str  # path/to/file.py:Class
    axis: Axis = "turns"  # type: ignore[misc]
    options: dict[str, Any] = field(default_factory=dict)

    def build(self, widths: Mapping[str, int], outputs: int = 1) -> "nn.Module":
        """A class that takes `outputs` is given it. Any other has one output, so several of it are used for more."""
        from sentifuse.fusion.heads.copies import OneCopyPerOutput  # here, since it needs torch

        make = partial(Plugin(self.code).load(), dict(widths), **self.options)
        asked = None if "outputs" in self.options else inspect.signature(make).parameters.get("outputs")
        head: nn.Module
        if asked and (outputs > 1 or asked.default is asked.empty or asked.default == 1):
            head = make(outputs=outputs)
        else:
            head = make() if outputs == 1 else OneCopyPerOutput([make() for _ in range(outputs)])
        return head
