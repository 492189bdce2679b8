"""Classic acoustic measures from librosa: MFCCs, pitch, energy and spectral shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import librosa  # which loads its parts on first use
import numpy as np
from filelock import FileLock

from sentifuse.cache.shards import Array, Views
from sentifuse.errors import require
from sentifuse.manifests.media import Clip
from sentifuse.numerics.pooling import pool_steps
from sentifuse.pipeline.settings import ClipSettings

SAMPLE_RATE = 16_000
FRAME, HOP = 1024, 256  # 64 ms every 16 ms: room for three periods of a deep voice
MEL_BANDS = 64
LOWEST_PITCH, HIGHEST_PITCH = 60.0, 500.0  # Hz
VOICED_FROM = 0.6  # correlation of a frame with itself one period later
SILENT_BELOW = 1e-4  # root mean square, -80 dB
BLOCK_SECONDS = 120  # a longer clip is measured in blocks, so memory stays bounded
COMPILE_LOCK = Path.home() / ".cache" / "sentifuse" / "librosa.lock"


@dataclass(frozen=True, kw_only=True)
class AcousticSettings(ClipSettings):
    name = "acoustics"
    reads = "audio"
    uses_torch = False

    mfccs: int = 20
    measures: tuple[Literal["mfcc", "pitch", "energy", "spectral"], ...] = ("mfcc", "pitch", "energy", "spectral")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 <= self.mfccs <= 64, "mfccs must be from 1 to 64")
        require(len(self.measures) > 0, "measures must name one or more")

    def load(self) -> "AcousticExtractor":
        return AcousticExtractor(self)


class Measures:
    """Each method gives (columns, frames) for one waveform. All values are finite, in silence too."""

    def __init__(self, waveform: Array, mfccs: int) -> None:
        self.waveform, self.mfccs = np.pad(waveform, (0, max(0, FRAME - len(waveform)))), mfccs

    @cached_property
    def magnitudes(self) -> Array:
        return np.abs(librosa.stft(self.waveform, n_fft=FRAME, hop_length=HOP))

    @cached_property
    def frames(self) -> Array:
        return librosa.util.frame(np.pad(self.waveform, FRAME // 2), frame_length=FRAME, hop_length=HOP, axis=0)

    @cached_property
    def rms(self) -> Array:
        return np.sqrt(np.einsum("ft,ft->f", self.frames, self.frames) / FRAME)

    def mfcc(self) -> Array:
        mel = librosa.feature.melspectrogram(S=self.magnitudes**2, sr=SAMPLE_RATE, n_mels=MEL_BANDS)
        return librosa.feature.mfcc(S=librosa.power_to_db(mel), n_mfcc=self.mfccs)

    def pitch(self) -> Array:
        """Semitones above 27.5 Hz, bridged over unvoiced frames (0 if all are), and 1 where the frame is voiced."""
        hertz = librosa.yin(
            self.waveform, fmin=LOWEST_PITCH, fmax=HIGHEST_PITCH, sr=SAMPLE_RATE, frame_length=FRAME, hop_length=HOP
        )
        # YIN names a period for every frame, so ask how well the frame repeats after it.
        first = self.frames[:, : FRAME // 2]
        later = np.take_along_axis(
            self.frames, (SAMPLE_RATE / hertz).round().astype(int)[:, None] + np.arange(FRAME // 2), 1
        )
        norms = np.linalg.norm(first, axis=1) * np.linalg.norm(later, axis=1)
        voiced = ((first * later).sum(axis=1) > VOICED_FROM * norms) & (self.rms > SILENT_BELOW)
        semitones = np.zeros(len(hertz))
        if voiced.any():
            semitones = np.interp(np.arange(len(hertz)), np.flatnonzero(voiced), 12 * np.log2(hertz[voiced] / 27.5))
        return np.array([semitones, voiced], dtype=np.float32)

    def energy(self) -> Array:
        """Decibels below full scale."""
        return np.array([20 * np.log10(np.maximum(self.rms, SILENT_BELOW))], dtype=np.float32)

    def spectral(self) -> Array:
        """Centroid, bandwidth and roll-off in Hz, flatness, and the zero-crossing rate."""
        centroid = librosa.feature.spectral_centroid(S=self.magnitudes, sr=SAMPLE_RATE)
        return np.concatenate(
            [
                centroid,
                librosa.feature.spectral_bandwidth(S=self.magnitudes, sr=SAMPLE_RATE, centroid=centroid),
                librosa.feature.spectral_rolloff(S=self.magnitudes, sr=SAMPLE_RATE),
                librosa.feature.spectral_flatness(S=self.magnitudes),
                np.diff(np.signbit(self.frames), axis=1).mean(axis=1)[None],
            ]
        )


class AcousticExtractor:
    def __init__(self, settings: AcousticSettings) -> None:
        self.settings = settings
        # librosa compiles on first use, into a cache on disk that two processes must not write at once.
        with FileLock(COMPILE_LOCK):
            self._steps(np.zeros(FRAME, dtype=np.float32))

    def read(self, turns: Sequence[Clip]) -> Array:
        from sentifuse.pipeline.media.decoding import read_audio

        return read_audio(turns, SAMPLE_RATE)

    def encode(self, inputs: Sequence[Array]) -> list[Views]:
        return [
            pool_steps(self._steps(wave), self.settings.pooling, round(len(wave) / SAMPLE_RATE * self.settings.rate))
            for wave in inputs
        ]

    def _steps(self, waveform: Array) -> Array:
        blocks = []
        for block in np.array_split(waveform, 1 + len(waveform) // (BLOCK_SECONDS * SAMPLE_RATE)):
            measures = Measures(block, self.settings.mfccs)
            blocks.append(np.concatenate([getattr(measures, name)() for name in self.settings.measures]).T)
        return np.concatenate(blocks, dtype=np.float32)
