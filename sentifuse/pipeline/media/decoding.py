"""Decoding clips in process, with PyAV."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from sentifuse.cache.shards import Array
from sentifuse.manifests.media import Clip, MediaInfo
from sentifuse.pipeline.media import Image
from sentifuse.pipeline.settings import CUT_SHORT, Unreadable

MAX_SECONDS = 30 * 60
TOO_LONG = f"longer than {MAX_SECONDS // 60} minutes; give its utterances start and end times"
GAP_SECONDS = 0.05  # by which sound must lag its timestamps for silence to be put in. Less is a container's rounding
UNTIMED_FORMATS = ("wav", "w64", "aiff", "flac", "mp3", "aac")  # their sound has no timestamps, and so no gaps
SEEK_LEADS = (1, 15, math.inf)  # seconds
# FFmpeg's numbers of the colour matrices that it converts to RGB. YCgCo, for one, is not among them.
UNTAGGED_COLOURS, CONVERTIBLE_COLOURS = 2, (0, 1, 2, 4, 5, 6, 7, 9)


class NothingThere(Unreadable):
    """The file is intact, but holds nothing between the clip's times."""


def read_audio(clips: Sequence[Clip], sample_rate: int) -> Array:
    """Decode the clips' sound and concatenate it. Each gives the channel that it names, or the mean of all."""
    return np.concatenate([_waveform(clip, sample_rate) for clip in clips])


class _Sampler:
    """Samples frames at a fixed rate, by taking the first of each tick. Ticks start at the clip's first frame."""

    def __init__(self, rate: float, start: float | None) -> None:
        self.rate, self.start = rate, -math.inf if start is None else start
        self.first: float | None = None
        self._next_tick = 0
        self._earliest: dict[int, float] = {}  # of the times that each tick was offered

    def takes(self, time: float) -> bool:
        """Whether to take this frame. Call it in the order in which frames are shown."""
        if time < self.start or (tick := self._tick(time)) < self._next_tick:
            return False
        self.first, self._next_tick = time if self.first is None else self.first, tick + 1
        return True

    def may_take(self, time: float) -> bool:
        """Whether a frame may be needed. This is called before decoding, so the times are out of order."""
        if self.first is None:
            return True
        tick = self._tick(time)
        self._earliest[tick] = min(time, self._earliest.get(tick, time))
        return time == self._earliest[tick]

    def _tick(self, time: float) -> int:
        return 0 if self.first is None else math.floor((time - self.first) * self.rate + 1e-6)


def read_frames(clip: Clip, rate: float, max_side: int) -> Iterator[Image]:
    """Yield `rate` upright frames a second, by their timestamps, with the shorter side at most `max_side`."""
    with _open(clip.path) as file:
        if not (videos := _videos(file)):
            raise Unreadable("no video track")
        stream = videos[0]
        stream.codec_context.thread_count = 1  # the workers already fill the cores
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        sampler = _Sampler(rate, clip.start)
        for time, frame in _timed_frames(file, stream, clip, sampler.may_take):
            if frame is None or not sampler.takes(time):
                continue
            scale = min(1.0, max_side / min(frame.width * pixel_aspect, frame.height))
            width, height = round(frame.width * pixel_aspect * scale), round(frame.height * scale)
            if frame.colorspace not in CONVERTIBLE_COLOURS:  # a player shows it as if it were not tagged
                frame.colorspace = UNTAGGED_COLOURS
            image = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
            yield np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)), dtype=np.uint8)
        if sampler.first is None:
            raise Unreadable("the video track is empty" if clip.start is None else "no frame between its times")


def describe(path: Path) -> tuple[float, set[str]]:
    """Return the file's stated duration, or 0, and which of 'audio' and 'video' it has."""
    with _open(path) as file:
        tracks = {kind for kind, streams in (("audio", _sounds(file)), ("video", _videos(file))) if streams}
        return (file.duration or 0) / av.time_base, tracks


def count_channels(path: Path) -> int:
    """The channels of sound, in all of the file's tracks."""
    with _open(path) as file:
        return sum(stream.codec_context.channels for stream in _sounds(file))


def media_info(path: Path) -> MediaInfo:
    """Find a file's `MediaInfo`. The sound is decoded only if its packets' times are uneven."""
    with suppress(Unreadable), _open(path) as file:
        seconds, sounds = (file.duration or 0) / av.time_base, _sounds(file)
        if len(sounds) != 1 or file.format.name in UNTIMED_FORMATS:
            return MediaInfo(seconds, mute=not sounds, tracks=len(sounds) > 1)
        [stream] = sounds
        packets = [packet.pts for packet in file.demux(stream) if packet.pts is not None]
        times = np.array(packets or [0]) * float(stream.time_base or 0) - (file.start_time or 0) / av.time_base
        steps = np.diff(times)
        usual = stream.codec_context.frame_size / (stream.codec_context.rate or 1) or (
            np.median(steps) if len(steps) else 0
        )
        is_uneven = np.cumsum(steps - usual).max(initial=0) > GAP_SECONDS / 2 or steps.max(initial=0) > 1.5 * usual
        return MediaInfo(seconds, gaps=bool(is_uneven) and _has_gaps(path), late=bool(times[0] > GAP_SECONDS / 2))
    return MediaInfo()


def _has_gaps(path: Path) -> bool:
    with suppress(Unreadable), _open(path) as file:
        frames = _timed_frames(file, _sounds(file)[0], Clip(path), most_seconds=math.inf)
        return any(silence for silence, _, _ in _after_gaps(frames))
    return True


def tracks_of(path: Path) -> set[str]:
    """Which of 'audio' and 'video' the file has. The set is empty if the file can't be opened."""
    with suppress(Unreadable):
        return describe(path)[1]
    return set()


def _videos(clip: InputContainer) -> list[av.VideoStream]:
    """The video tracks, without cover art, which is stored as one."""
    return [stream for stream in clip.streams.video if not stream.disposition & av.stream.Disposition.attached_pic]


def _sounds(clip: InputContainer) -> list[av.AudioStream]:
    """The audio tracks that FFmpeg can decode. A phone may add one of spatial sound that it can't."""
    return [
        stream for stream in clip.streams.audio if stream.codec_context is not None and stream.codec_context.channels
    ]


def _timed_frames(
    file: InputContainer,
    stream: Any,
    clip: Clip,
    may_need: Callable[[float], bool] | None = None,
    most_seconds: float | None = None,
) -> Iterator[tuple[float, Any]]:
    """Each frame with its time as a player shows it, from a little before the clip's start.

    Where the recording goes on past the clip's end, the last item is the next frame's time, with None.
    A frame that is not needed is left out, if no other is decoded from it. Only H.264 marks those reliably.
    """
    origin, stated = (file.start_time or 0) / av.time_base, (file.duration or 0) / av.time_base
    start, end, most = (
        max(0.0, clip.start or 0.0),
        math.inf if clip.end is None else clip.end,
        most_seconds or MAX_SECONDS,
    )
    if end <= start:
        raise Unreadable("its times give no stretch of the recording")
    if (stated if clip.end is None else end - start) > most:
        raise Unreadable(TOO_LONG)
    is_mp4 = file.format.name.startswith("mov,")
    packets = Counter[str]()  # "good" and "bad"

    def decoded() -> Iterator[Any]:
        packets.clear()
        for packet in file.demux(stream):
            if may_need and stream.codec_context.name == "h264":
                needed = packet.pts is None or may_need(float(packet.pts * stream.time_base) - origin)
                stream.codec_context.skip_frame = "DEFAULT" if needed else "NONREF"
            if is_mp4 and packet.has_sidedata("skip_samples"):
                _keep_end_padding(packet)
            try:
                frames = packet.decode()
            except av.error.MemoryError:
                raise
            except av.FFmpegError:
                packets["bad"] += 1
            else:
                packets["good"] += 1
                yield from frames

    frames = decoded()
    # Some formats land after the time asked for, and a decoder needs a run-up. So go further back until it is before.
    for lead in (lead for lead in SEEK_LEADS if start > SEEK_LEADS[0]):
        # Even before the origin: some formats seek by when a frame is decoded, which is before it is shown.
        try:
            file.seek(int(max(min(origin, 0), origin + start - lead) / stream.time_base), stream=stream)
        except av.FFmpegError:  # as past the end
            if lead < start:
                continue
            raise
        first = list(islice(frames := decoded(), 1))
        frames = chain(first, frames)
        if lead >= start or (first and first[0].time is not None and first[0].time - origin <= start):
            break
    expected = 0.0
    for frame in frames:
        if (time := expected if frame.time is None else frame.time - origin) >= end:
            yield time, None
            break
        if time - start > most:
            raise Unreadable(TOO_LONG)
        expected = time + (
            frame.samples / frame.sample_rate if stream.type == "audio" else 1 / (stream.guessed_rate or 25)
        )
        yield time, frame
    else:
        if clip.start is not None and 0 < expected <= start:
            raise NothingThere(f"the recording is over after {expected:.1f} s; correct the row's times, or ignore them")
    if packets["bad"] > packets["good"]:
        raise Unreadable("can't be decoded: most of it is damaged")


def _keep_end_padding(packet: av.Packet[Any]) -> None:
    """Keep the padding at the end of an MP4's sound. FFmpeg 9 would drop it, but cached rows were made with it."""
    skips = packet.get_sidedata("skip_samples")  # four bytes each for the start and the end
    skips.update(bytes(skips)[:4].ljust(skips.data_size, b"\0"))
    packet.set_sidedata(skips)


def _after_gaps(frames: Iterable[tuple[float, Any]]) -> Iterator[tuple[float, float, Any]]:
    """Yield each frame of sound as (seconds of silence to insert before it, its time, the frame)."""
    reached = None
    for time, frame in frames:
        silence = time - reached if reached is not None and time - reached > GAP_SECONDS else 0.0
        reached = (time if reached is None else reached + silence) + (frame.samples / frame.sample_rate if frame else 0)
        yield silence, time, frame


def _waveform(clip: Clip, sample_rate: int) -> Array:
    """Decode one clip's sound. Channels are numbered across all tracks. If none is named, all are mixed."""
    with _open(clip.path) as file:
        if not (counts := [stream.codec_context.channels for stream in _sounds(file)]):
            raise Unreadable("no audio track")
        if clip.channel > sum(counts):
            raise Unreadable(f"it has no channel {clip.channel}, only {sum(counts)}")
        channels = [(track, channel + 1) for track, count in enumerate(counts) for channel in range(count)]
        first, *others = [channels[clip.channel - 1]] if clip.channel else [(track, 0) for track in range(len(counts))]
        tracks = [_track(file, clip, *first, sample_rate)] if not others else []
    for choice in (first, *others) if others else ():
        with suppress(Unreadable), _open(clip.path) as file:  # one of several may be over before the cut
            tracks.append(_track(file, clip, *choice, sample_rate))
    if not (tracks := [(begins, samples) for begins, samples in tracks if len(samples)]):
        raise NothingThere("the audio track is empty" if clip.start is None else "no sound between its times")
    earliest = min(begins for begins, _ in tracks)
    placed = [(round((begins - earliest) * sample_rate), samples) for begins, samples in tracks]
    waveform = np.zeros(max(offset + len(samples) for offset, samples in placed), np.float32)
    for offset, samples in placed:
        waveform[offset : offset + len(samples)] += samples / len(placed)
    if not np.isfinite(waveform).all():
        raise Unreadable("the audio holds samples that are not numbers")
    return waveform


def _track(file: InputContainer, clip: Clip, track: int, channel: int, sample_rate: int) -> tuple[float, Array]:
    """Decode one track of the clip, and return its start time and samples. Channel 0 is the mean of all."""
    pieces: list[Array] = [np.zeros(0, np.float32)]
    resampler: av.AudioResampler | None = None
    form, first = None, None

    def add(frame: av.AudioFrame | None) -> None:
        for piece in resampler.resample(frame) if resampler else []:
            samples = piece.to_ndarray()
            pieces.append(
                samples[min(channel, len(samples)) - 1] if channel else samples.mean(axis=0, dtype=np.float32)
            )

    for silence, time, frame in _after_gaps(_timed_frames(file, _sounds(file)[track], clip)):
        if first is None and frame:
            first = time
        if silence:
            pieces.append(np.zeros(round(min(silence, MAX_SECONDS) * sample_rate), np.float32))
        if frame and form != (form := (frame.sample_rate, frame.format.name, frame.layout.name)):
            add(None)
            resampler = av.AudioResampler(format="fltp", rate=sample_rate)
        if frame:
            add(frame)
    add(None)
    samples = np.concatenate(pieces)
    if clip.start is None or clip.end is None or first is None:
        return first or 0.0, samples
    if first - (start := max(clip.start, 0.0)) > GAP_SECONDS:  # the sound starts late
        samples, first = np.pad(samples, (round((first - start) * sample_rate), 0)), start
    return start, samples[slice(*(max(0, round((time - first) * sample_rate)) for time in (start, clip.end)))]


@contextmanager
def _open(path: Path) -> Iterator[InputContainer]:
    # Python opens the file, so that trouble with the disk stays an OSError: a passing failure, not the clip's fault.
    with path.open("rb") as file:
        if not (start := file.peek(12)):
            raise Unreadable("the file is empty")
        # With no protocol allowed, a playlist posing as a clip can reach no other file or host.
        options = {"protocol_whitelist": "none"}
        if start[8:12] == b"WAVE":  # searching 32 packets for a hidden codec takes longer than decoding a clip
            options["max_probe_packets"] = "2"
        try:
            with av.open(file, "r", options=options) as clip:
                size = path.stat().st_size
                if any(e.pos + e.size > size for stream in clip.streams for e in stream.index_entries[-1:]):
                    raise Unreadable(CUT_SHORT)
                yield clip
        except av.error.MemoryError:
            raise
        except (av.FFmpegError, ValueError) as error:
            raise Unreadable(f"can't be decoded: {getattr(error, 'strerror', error)}") from None
