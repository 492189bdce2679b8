"""A user's own extractor, given decoded content and pooled like any other."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sentifuse.cache.shards import Array, Views
from sentifuse.errors import SentifuseError
from sentifuse.pipeline.decoding import read_audio, read_frames
from sentifuse.pipeline.pooling import pool
from sentifuse.pipeline.settings import CustomSettings, Unreadable
from sentifuse.plugins import Plugin

SAMPLE_RATE = 16_000
MOST_LINES = 480


class CustomExtractor:
    def __init__(self, settings: CustomSettings) -> None:
        self.settings, self._plugin = settings, Plugin(settings.code)
        with self._in_its_workspace():
            self.extractor = self._plugin.load()(**settings.options)

    @contextlib.contextmanager
    def _in_its_workspace(self) -> Iterator[None]:
        """A path in the options starts at the workspace, wherever the worker was started."""
        with contextlib.chdir(self.settings.workspace), self._plugin.importing():
            yield

    def read(self, turns: Sequence[Any]) -> Array:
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
        return [pool(steps, self.settings.pooling) for steps in inputs]
