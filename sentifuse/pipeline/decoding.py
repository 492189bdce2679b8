"""Decoding clips in process, with PyAV."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from sentifuse.cache.shards import Array
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.settings import CUT_SHORT, Unreadable

MAX_SECONDS = 30 * 60
TOO_LONG = f"longer than {MAX_SECONDS // 60} minutes; give its utterances start and end times"
OVERRUN_SECONDS = 1.0  # by which an end time may pass the end of its recording
SEEK_LEADS = (1, 15, math.inf)  # seconds

Image = NDArray[np.uint8]  # (height, width, 3), RGB


def read_audio(clips: Sequence[Clip], sample_rate: int) -> Array:
    """The clips' sound, one after the other: the channel that each names, or the mean of all."""
    return np.concatenate([_waveform(clip, sample_rate) for clip in clips])


class _Sampler:
    """Takes the first frame of each tick. Ticks are counted from the clip's first frame."""

    def __init__(self, rate: float, start: float | None) -> None:
        self.rate, self.start = rate, -math.inf if start is None else start
        self.first: float | None = None
        self._next_tick = 0
        self._earliest: dict[int, float] = {}  # of the times that each tick was offered

    def takes(self, time: float) -> bool:
        """Asked in the order in which frames are shown."""
        if time < self.start or (tick := self._tick(time)) < self._next_tick:
            return False
        self.first, self._next_tick = time if self.first is None else self.first, tick + 1
        return True

    def may_take(self, time: float) -> bool:
        """Asked before a frame is decoded, and so out of order."""
        if self.first is None:
            return True
        tick = self._tick(time)
        self._earliest[tick] = min(time, self._earliest.get(tick, time))
        return time == self._earliest[tick]

    def _tick(self, time: float) -> int:
        return 0 if self.first is None else math.floor((time - self.first) * self.rate + 1e-6)


def read_frames(clip: Clip, rate: float, max_side: int) -> Iterator[Image]:
    """Upright frames, `rate` a second by their timestamps, with the shorter side at most `max_side`."""
    with _open(clip.path) as file:
        if not (videos := _videos(file)):
            raise Unreadable("no video track")
        stream = videos[0]
        stream.codec_context.thread_count = 1  # the workers already fill the cores
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        sampler = _Sampler(rate, clip.start)
        for time, frame in _timed_frames(file, stream, clip, sampler.may_take):
            if not sampler.takes(time):
                continue
            scale = min(1.0, max_side / min(frame.width * pixel_aspect, frame.height))
            width, height = round(frame.width * pixel_aspect * scale), round(frame.height * scale)
            image = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
            yield np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)), dtype=np.uint8)
        if sampler.first is None:
            raise Unreadable("the video track is empty" if clip.start is None else "no frame between its times")


def describe(path: Path) -> tuple[float, set[str]]:
    """How long the file says that it is, or 0, and which of 'audio' and 'video' it has."""
    with _open(path) as file:
        tracks = {kind for kind, streams in (("audio", file.streams.audio), ("video", _videos(file))) if streams}
        return (file.duration or 0) / av.time_base, tracks


def tracks_of(path: Path) -> set[str]:
    """None, if the file can't be opened."""
    with suppress(Unreadable):
        return describe(path)[1]
    return set()


def _videos(clip: InputContainer) -> list[av.VideoStream]:
    """Cover art is stored as a video track, but is none."""
    return [stream for stream in clip.streams.video if not stream.disposition & av.stream.Disposition.attached_pic]


def _timed_frames(
    file: InputContainer, stream: Any, clip: Clip, may_need: Callable[[float], bool] | None = None
) -> Iterator[tuple[float, Any]]:
    """Each frame with its time as a player shows it, from a little before the clip's start up to its end.

    A frame that is not needed is left out, if no other is decoded from it. Only H.264 marks those reliably.
    """
    origin, stated = (file.start_time or 0) / av.time_base, (file.duration or 0) / av.time_base
    start, end = clip.start or 0.0, clip.end or math.inf
    if (stated if clip.end is None else end - start) > MAX_SECONDS:
        raise Unreadable(TOO_LONG)
    if stated and clip.end is not None and (start >= stated or end > stated + OVERRUN_SECONDS):
        raise Unreadable(f"the recording is over after {stated:.1f} s; correct the row's times, or ignore them")

    def decoded() -> Iterator[Any]:
        for packet in file.demux(stream):
            if may_need and stream.codec_context.name == "h264":
                needed = packet.pts is None or may_need(float(packet.pts * stream.time_base) - origin)
                stream.codec_context.skip_frame = "DEFAULT" if needed else "NONREF"
            yield from packet.decode()

    frames = decoded()
    # Some formats land after the time asked for, and a decoder needs a run-up. So go further back until it is before.
    for lead in (lead for lead in SEEK_LEADS if start > SEEK_LEADS[0]):
        # Even before the origin: some formats seek by when a frame is decoded, which is before it is shown.
        file.seek(int(max(min(origin, 0), origin + start - lead) / stream.time_base), stream=stream)
        first = list(islice(frames := decoded(), 1))
        frames = chain(first, frames)
        if lead >= start or (first and first[0].time is not None and first[0].time - origin <= start):
            break
    expected = 0.0
    for frame in frames:
        if (time := expected if frame.time is None else frame.time - origin) >= end:
            return
        if time - start > MAX_SECONDS:
            raise Unreadable(TOO_LONG)
        expected = time + (
            frame.samples / frame.sample_rate if stream.type == "audio" else 1 / (stream.guessed_rate or 25)
        )
        yield time, frame


def _waveform(clip: Clip, sample_rate: int) -> Array:
    with _open(clip.path) as file:
        if not file.streams.audio:
            raise Unreadable("no audio track")
        if clip.channel > (channels := file.streams.audio[0].channels):
            raise Unreadable(f"it has no channel {clip.channel}, only {channels}")
        resampler = av.AudioResampler(format="fltp", rate=sample_rate)

        def mono(frame: av.AudioFrame | None) -> list[Array]:
            pieces = (piece.to_ndarray() for piece in resampler.resample(frame))
            return [p[clip.channel - 1] if clip.channel else p.mean(axis=0, dtype=np.float32) for p in pieces]

        pieces, first = [], None
        for time, frame in _timed_frames(file, file.streams.audio[0], clip):
            first = time if first is None else first
            pieces += mono(frame)
        pieces += mono(None)
    waveform = np.concatenate([np.zeros(0, np.float32), *pieces])
    if clip.start is not None and clip.end is not None and first is not None:
        waveform = waveform[slice(*(max(0, round((time - first) * sample_rate)) for time in (clip.start, clip.end)))]
    if not len(waveform):
        raise Unreadable("the audio track is empty" if clip.start is None else "no sound between its times")
    if not np.isfinite(waveform).all():
        raise Unreadable("the audio holds samples that are not numbers")
    return waveform


@contextmanager
def _open(path: Path) -> Iterator[InputContainer]:
    # Python opens the file, so that trouble with the disk stays an OSError: a passing failure, not the clip's fault.
    with path.open("rb") as file:
        if not file.peek(1):
            raise Unreadable("the file is empty")
        try:
            # With no protocol allowed, a playlist posing as a clip can reach no other file or host.
            with av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore") as clip:
                size = path.stat().st_size
                if any(e.pos + e.size > size for stream in clip.streams for e in stream.index_entries[-1:]):
                    raise Unreadable(CUT_SHORT)
                yield clip
        except av.error.MemoryError:
            raise
        except (av.FFmpegError, ValueError) as error:
            raise Unreadable(f"can't be decoded: {getattr(error, 'strerror', error)}") from None
