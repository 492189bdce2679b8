"""Facts about a clip for the audit. They need no encoder, and are cached like a feature."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sentifuse.cache.shards import Array, Views
from sentifuse.manifests.audit import ClipStats
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media.face_tracking import prominent
from sentifuse.pipeline.settings import FeatureSettings

SAMPLE_RATE, FRAME = 8000, 400
FRAMES_A_SECOND = 1
ENOUGH_SIGHTINGS = 3
UNKNOWN_SIZE = 2**31 - 2**12  # a WAV file that was written to a pipe claims about this much, or more


@dataclass(frozen=True, kw_only=True)
class CheckSettings(FeatureSettings):
    """The settings of the audit's measurements. They are no feature, so params.yaml can't name them."""

    name = "checks"
    reads = "audio"
    uses_torch = False

    def load(self) -> "ClipChecker":
        return ClipChecker(self)


class ClipChecker:
    def __init__(self, settings: CheckSettings) -> None:
        import cv2

        from sentifuse.pipeline.media.face_detection import FaceFinder

        cv2.setNumThreads(1)
        self.find = FaceFinder(size=8)

    def read(self, turns: Sequence[Clip]) -> ClipStats:
        from sentifuse.pipeline.media.decoding import describe, read_audio

        [clip] = turns
        stated, tracks = describe(clip.path)
        seconds = expected = stated if clip.start is None or clip.end is None else min(clip.end, stated) - clip.start
        decibels = math.nan
        if "audio" in tracks or not tracks:
            waveform = read_audio([clip], SAMPLE_RATE)
            frames = np.pad(waveform, (0, -len(waveform) % FRAME)).reshape(-1, FRAME)
            seconds, decibels = len(waveform) / SAMPLE_RATE, 20 * math.log10(frames.std(axis=1).max() + 1e-6)
        if clip.start is None:
            expected *= _claimed_share(clip)
        return ClipStats(seconds, decibels, self._faces(clip) if "video" in tracks else math.nan, expected - seconds)

    def encode(self, inputs: Sequence[ClipStats]) -> list[Views]:
        rows: Array = np.array(inputs, dtype=np.float32)
        return [{"mean": row[None]} for row in rows]

    def _faces(self, clip: Clip) -> float:
        from sentifuse.pipeline.media.decoding import read_frames
        from sentifuse.pipeline.media.face_detection import SEARCH_LINES

        counts = []
        for frame in read_frames(clip, FRAMES_A_SECOND, SEARCH_LINES):
            if faces := prominent(self.find(frame)):
                counts.append(len(faces))
            if len(counts) == ENOUGH_SIGHTINGS:
                break
        return sorted(counts)[(len(counts) - 1) // 2] if counts else 0


def _claimed_share(clip: Clip) -> float:
    """A WAV file's claimed size divided by its real size. FFmpeg uses the real size, so it never notices a cut."""
    with clip.path.open("rb") as file:
        kind, claimed = struct.unpack("<4sI", file.read(8).ljust(8))
    return max(1.0, claimed / clip.path.stat().st_size) if kind == b"RIFF" and claimed < UNKNOWN_SIZE else 1.0
