"""Speech features from any transformers speech encoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from sentifuse.cache.shards import Array, Views
from sentifuse.manifests.media import Clip
from sentifuse.numerics.batching import map_by_length
from sentifuse.numerics.pooling import pool_steps
from sentifuse.pipeline.encoders import calibration
from sentifuse.pipeline.settings import ClipSettings, EncoderSettings

WINDOW_SECONDS = 20  # a longer clip is encoded in equal windows, so memory stays bounded
SHORTEST_SECONDS = 0.1  # a shorter clip is padded with silence, since the convolutions need some samples
SECONDS_PER_BATCH = {"cpu": 20, "gpu": 600}
LARGE_JOB = 20 * 2**20  # bytes of clips, from which int8 repays its calibration


@dataclass(frozen=True, kw_only=True)
class SpeechSettings(ClipSettings, EncoderSettings):
    name = "speech"
    reads = "audio"
    in_recipe_if_set = (*EncoderSettings.in_recipe_if_set, "trim")

    trim: bool = False  # let Whisper hear the clip alone, not filled up to 30 s

    def for_job(self, size: int) -> Self:
        return replace(self, try_int8=size >= LARGE_JOB)

    def load(self) -> "SpeechExtractor":
        return SpeechExtractor(self)


class SpeechExtractor:
    def __init__(self, settings: SpeechSettings) -> None:
        from sentifuse.device import BatchSize
        from sentifuse.pipeline.encoders.speech import SpeechEncoder

        self.settings, self.encoder = settings, SpeechEncoder(settings, settings.trim)
        self.sample_rate = self.encoder.sample_rate
        self.seconds = BatchSize(self.encoder.device, **SECONDS_PER_BATCH)
        self.encoder.try_int8(partial(self.encode, calibration.sounds(self.sample_rate)))

    def read(self, turns: Sequence[Clip]) -> Array:
        from sentifuse.pipeline.media.decoding import read_audio

        return read_audio(turns, self.sample_rate)

    def encode(self, inputs: Sequence[Array]) -> list[Views]:
        """`inputs` are mono waveforms at `self.sample_rate`."""
        windows = [self._windows(waveform) for waveform in inputs]
        states = self.seconds.run(
            lambda seconds: map_by_length(self.encoder.frame_states, windows, len, seconds * self.sample_rate)
        )
        lengths = [round(len(waveform) / self.sample_rate * self.settings.rate) for waveform in inputs]
        return [
            self.encoder.split(pool_steps(np.concatenate(row), self.settings.pooling, length))
            for row, length in zip(states, lengths, strict=True)
        ]

    def _windows(self, waveform: Array) -> list[Array]:
        waveform = np.pad(waveform, (0, max(0, int(SHORTEST_SECONDS * self.sample_rate) - len(waveform))))
        return np.array_split(waveform, math.ceil(len(waveform) / (WINDOW_SECONDS * self.sample_rate)))
