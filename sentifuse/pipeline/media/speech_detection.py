"""Finding the speech in a recording with the Silero voice detector, and who speaks where each has a channel."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from sentifuse.cache.shards import Array
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media.decoding import NothingThere, count_channels, describe, read_audio
from sentifuse.pipeline.settings import Unreadable

RATE, FRAME = 16_000, 512  # samples, as the detector takes them
FRAME_SECONDS = FRAME / RATE
BLOCK_SECONDS = 4000 * FRAME_SECONDS  # of sound in memory at once
SILENT_BELOW = 1e-3  # -60 dB at the peak
IS_SPEECH, IS_SURE = 0.5, 0.85  # probabilities
SURE_SHARE = 0.3  # of a stretch's frames
ANY_SPEECH = {"threshold": 0.3, "min_speech_duration_ms": 100}  # below the detector's own, so that a quiet "no" counts
STRETCHES = {"min_speech_duration_ms": 150, "min_silence_duration_ms": 500, "speech_pad_ms": 150}
LONGEST_SECONDS = 25  # of a stretch. A longer one is cut at its longest pause
# A channel is a person's own if it is at times so much louder than each of the others'.
LEAD_DECIBELS, LEAD_SECONDS = 9, 0.6
BLEED_DECIBELS = 6  # by which a channel may be quieter than the loudest, and its own person still be speaking
LEAST_COVERED = 0.9  # of the speech in the mix, that the persons' channels must hold between them


class Voice(NamedTuple):
    """One value for each frame."""

    speech: Array  # its probability
    decibels: Array  # smoothed, and below those of the channel's own loudest second


class Stretch(NamedTuple):
    """Speech between two pauses."""

    start: float
    end: float
    channel: int
    is_sure: bool  # the detector wavers over speech in heavy noise, and over some music


def has_speech(waveform: Array) -> bool:
    return bool(_stretches(_speech(waveform), **ANY_SPEECH))


def find_speech(recording: Clip, by_channel: bool | None = None) -> list[Stretch]:
    """The stretches of speech, in the order of their starts.

    With `by_channel`, each lies on the channel of its speaker. By default that is done if the channels sound like
    different people's, and the recording names none.
    """
    count = count_channels(recording.path) if by_channel is not False and not recording.channel else 0
    speech = {recording.channel: _listen(recording).speech}
    if count > 1:
        voices = {n: _listen(replace(recording, channel=n)) for n in range(1, count + 1)}
        own = _without_bleed(voices if by_channel else _distinct(voices))
        in_mix, in_any = (np.max([*part.values(), 0 * speech[0]], axis=0) > IS_SPEECH for part in (speech, own))
        if by_channel or (len(own) > 1 and (in_mix & in_any).sum() >= LEAST_COVERED * in_mix.sum()):
            speech = own
    origin, last = max(0.0, recording.start or 0.0), math.inf if recording.end is None else recording.end
    return sorted(
        Stretch(round(origin + start, 3), round(min(origin + end, last), 3), channel, _is_sure(values, start, end))
        for channel, values in speech.items()
        for start, end in _stretches(values, max_speech_duration_s=LONGEST_SECONDS, **STRETCHES)
    )


def _is_sure(speech: Array, start: float, end: float) -> bool:
    frames = speech[int(start / FRAME_SECONDS) : math.ceil(end / FRAME_SECONDS)]
    return bool((frames > IS_SURE).mean() >= SURE_SHARE)


def _listen(recording: Clip) -> Voice:
    """Every channel of a recording gets the same number of frames, though a track may start late or end early."""
    speech, power = [], []
    for block in _blocks(recording):
        speech.append(_speech(block))
        power.append(np.pad(block, (0, -len(block) % FRAME)).reshape(-1, FRAME).var(axis=1))
    smooth = sliding_window_view(np.pad(np.concatenate(power), 4), 9).mean(axis=1)
    decibels = 10 * np.log10(smooth + 1e-10)
    return Voice(np.concatenate(speech), decibels - np.sort(decibels)[-round(1 / FRAME_SECONDS) :].mean())


def _blocks(recording: Clip) -> Iterator[Array]:
    stated, tracks = describe(recording.path)
    if "audio" not in tracks:
        raise Unreadable("no audio track")
    first, last = max(0.0, recording.start or 0.0), math.inf if recording.end is None else recording.end
    for start in itertools.count(first, BLOCK_SECONDS):
        end = min(start + BLOCK_SECONDS, last)
        mix = block = _sound(replace(recording, start=start, end=end, channel=0))
        if recording.channel:
            block = _sound(replace(recording, start=start, end=end))
        # A header may state too little, or nothing. And the sound may stop for a while before the stated end.
        is_last = end == last or (end >= stated and len(mix) < (BLOCK_SECONDS - 1) * RATE)
        size = max(len(mix), FRAME) if is_last else round(BLOCK_SECONDS * RATE)
        yield np.pad(block[:size], (0, max(0, size - len(block))))
        if is_last:
            return


def _sound(clip: Clip) -> Array:
    with suppress(NothingThere):
        return read_audio([clip], RATE)
    return np.zeros(0, np.float32)


def _distinct(voices: dict[int, Voice]) -> dict[int, Voice]:
    """The channels that each have a person of their own. Two copies of one, or a room in stereo, count once."""

    def leads(one: Voice, other: Voice) -> bool:
        is_ahead = (one.speech > IS_SPEECH) & (one.decibels > other.decibels + LEAD_DECIBELS)
        return bool(is_ahead.sum() * FRAME_SECONDS >= LEAD_SECONDS)

    kept: dict[int, Voice] = {}
    for channel, voice in voices.items():
        if voice.speech.max() > IS_SPEECH and all(leads(voice, k) and leads(k, voice) for k in kept.values()):
            kept[channel] = voice
    return kept


def _without_bleed(voices: dict[int, Voice]) -> dict[int, Array]:
    """Each channel's speech, without that of the others which its microphone picks up."""
    heard = [np.where(voice.speech > IS_SPEECH, voice.decibels, -np.inf) for voice in voices.values()]
    loudest = np.max(heard, axis=0, initial=-np.inf)
    return {channel: voice.speech * (voice.decibels > loudest - BLEED_DECIBELS) for channel, voice in voices.items()}


def _speech(waveform: Array) -> Array:
    at_full_level = waveform / max(np.abs(waveform).max(), SILENT_BELOW)
    probabilities: Array = _detector()[0].audio_forward(at_full_level, RATE)
    return probabilities


def _stretches(speech: Array, **options: float) -> list[tuple[float, float]]:
    return [(one["start"] / RATE, one["end"] / RATE) for one in _detector()[1](speech.tolist(), RATE, **options)]


@cache
def _detector() -> tuple[Any, Any]:
    threads = torch.get_num_threads()
    import silero_vad  # here, since importing it sets torch to one thread

    torch.set_num_threads(threads)
    return silero_vad.load_silero_vad(sequence=True), silero_vad.utils_vad.get_speech_timestamps_from_probs
