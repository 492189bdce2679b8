"""A user's own extractor, given decoded content and pooled like any other."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sentifuse.cache.shards import Array, Views
from sentifuse.errors import DERIVED, SentifuseError, require
from sentifuse.numerics.pooling import pool_steps
from sentifuse.pipeline.settings import ClipSettings, Pooling, Unreadable
from sentifuse.plugins import Plugin

SAMPLE_RATE = 16_000
MOST_LINES = 480


@dataclass(frozen=True, kw_only=True)
class CustomSettings(ClipSettings):
    """A class in the user's own file. It is built as `Class(**options)`, and called with each row's content."""

    name = "custom"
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

    def load(self) -> "CustomExtractor":
        return CustomExtractor(self)


class CustomExtractor:
    def __init__(self, settings: CustomSettings) -> None:
        self.settings, self._plugin = settings, Plugin(settings.code)
        with self._in_its_workspace():
            self.extractor = self._plugin.load()(**settings.options)

    @contextlib.contextmanager
    def _in_its_workspace(self) -> Iterator[None]:
        """Run the plug-in in the workspace's folder, so that relative paths in its options work on any worker."""
        with contextlib.chdir(self.settings.workspace), self._plugin.importing():
            yield

    def read(self, turns: Sequence[Any]) -> Array:
        from sentifuse.pipeline.media.decoding import read_audio, read_frames

        content: Any
        if self.settings.reads == "text":
            content = " ".join(turns)
        elif self.settings.reads == "audio":
            content = read_audio(turns, SAMPLE_RATE)
        else:
            content = (frame for clip in turns for frame in read_frames(clip, self.settings.rate, MOST_LINES))
        with self._in_its_workspace():
            steps = np.atleast_2d(np.asarray(self.extractor(content), dtype=np.float32))
        if steps.ndim > 2:
            raise SentifuseError(
                f"{self.settings.code} gave the shape {steps.shape}. Return (width,) or (steps, width)."
            )
        if not np.isfinite(steps).any():
            raise Unreadable("the extractor gave no value")
        return np.where(np.isfinite(steps), steps, np.float32(np.nan))

    def encode(self, inputs: Sequence[Array]) -> list[Views]:
        if len(widths := {steps.shape[1] for steps in inputs}) > 1:
            raise SentifuseError(f"{self.settings.code} gave the widths {sorted(widths)}. Give every row the same.")
        return [pool_steps(steps, self.settings.pooling) for steps in inputs]
