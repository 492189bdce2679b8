"""Cutting a recording into transcribed utterances, at its pauses and at the ends of its sentences."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sentifuse.cache.shards import Array
from sentifuse.manifests.ids import distinct_starts
from sentifuse.manifests.media import Clip
from sentifuse.pipeline.media.decoding import read_audio
from sentifuse.pipeline.media.speech_detection import RATE, Stretch, find_speech
from sentifuse.pipeline.transcribing.clips import CLIPS_AT_ONCE, load_transcriber
from sentifuse.pipeline.transcribing.transcriber import Transcriber, quietest, text_of
from sentifuse.pipeline.transcribing.word_times import Word
from sentifuse.progress import progress_bar

WINDOW_SECONDS = 20  # of one speaker's stretches that Whisper hears together, since each is context for the next
SURELY_SPEECH_SECONDS = 5  # from which a stretch that the detector is sure of is kept even with no words
GAP = RATE // 4  # of silence between them
SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMs)(?<!\bMrs)(?<!\bDr)(?<!\bSt)(?<!\b[A-Z])(?<!\.)[.!?。！？؟।][\"'”’)]*$")
SHORTEST_WORD_SECONDS = 0.25  # a sentence's first word may come before a pause, and is then cut off to join the rest
SHORTEST_SECONDS, LONGEST_SECONDS = 1, 12  # of the parts of a sentence
HESITATION_SECONDS = 1.5  # the longest pause within an utterance
# Whisper's times are rough. So a cut is made at the quietest moment near its gap, and only if that is quiet.
NEAR_SECONDS, DIP_SAMPLES, DIP_DECIBELS = 0.15, RATE // 16, 12


class Segment(NamedTuple):
    start: float
    end: float
    channel: int
    text: str


def segment_recording(recording: Clip, model: str | None, language: str | None) -> list[Segment]:
    """A recording's utterances, in the order of their starts. No two start in the same millisecond."""
    batches = in_batches(recording, find_speech(recording), model, language)
    return as_utterances([one for batch in batches for one in batch])


def in_batches(
    recording: Clip, stretches: Sequence[Stretch], model: str | None, language: str | None, done: int = 0
) -> Iterator[list[Segment]]:
    """Yield a few minutes' segments at a time, after the first `done` batches. With no `model`, pauses alone cut."""
    if not model or not stretches:
        yield [Segment(*stretch[:3], "") for stretch in stretches]
        return
    windows, seconds = list(_windows(stretches)), sum(one.end - one.start for one in stretches)
    transcriber = load_transcriber(model, language, seconds)
    with progress_bar() as progress:
        bar = progress.add_task(recording.path.name, total=len(windows), count="")
        for first in range(done * CLIPS_AT_ONCE, len(windows), CLIPS_AT_ONCE):
            yield list(_transcribed(transcriber, recording.path, windows[first : first + CLIPS_AT_ONCE]))
            finished = min(first + CLIPS_AT_ONCE, len(windows))
            progress.update(bar, completed=finished, count=f"{finished}/{len(windows)} parts")


def _transcribed(transcriber: Transcriber, path: Path, windows: Sequence[Sequence[Stretch]]) -> Iterator[Segment]:
    """A stretch that the detector is not sure of, or that gets no words, is heard by itself.

    If Whisper makes nothing of it then, it is no speech.
    """
    sounds = {one: read_audio([Clip(path, *one[:3])], RATE) for window in windows for one in window}
    windows = [sure for window in windows if (sure := [one for one in window if one.is_sure])]
    heard = transcriber.words([np.concatenate([np.pad(sounds[one], (0, GAP)) for one in own]) for own in windows])
    words: dict[Stretch, list[Word] | None] = {}
    for window, own in zip(windows, heard, strict=True):
        words |= zip(window, _by_stretch(own or [], [sounds[one] for one in window]), strict=True)
    doubted = [one for one in sounds if not words.get(one)]
    words |= zip(doubted, transcriber.words([sounds[one] for one in doubted], is_speech=False), strict=True)
    for one, own in words.items():
        if own or (one.is_sure and one.end - one.start > SURELY_SPEECH_SECONDS):
            yield from _segments(one, sounds[one], own or [])


def as_utterances(segments: Sequence[Segment]) -> list[Segment]:
    """Put a recording's segments in order, and join those that only a hesitation within a sentence parts."""
    sentences: list[list[Segment]] = []
    for one in sorted(segments):
        last = sentences[-1][-1] if sentences else None
        goes_on = last and last.text and not SENTENCE_END.search(last.text) and one.text
        if last and goes_on and one.channel == last.channel and one.start - last.end <= HESITATION_SECONDS:
            sentences[-1].append(one)
        else:
            sentences.append([one])
    joined = [one for parts in sentences for one in _joined(parts)]
    starts = distinct_starts(one.start for one in joined)
    return [one._replace(start=start) for one, start in zip(joined, starts, strict=True)]


def _joined(parts: Sequence[Segment]) -> list[Segment]:
    """One segment, or if that would be too long, those on each side of the longest pause."""
    if len(parts) == 1 or parts[-1].end - parts[0].start <= LONGEST_SECONDS:
        return [parts[0]._replace(end=parts[-1].end, text=" ".join(one.text for one in parts))]
    cut = max(range(1, len(parts)), key=lambda n: (parts[n].start - parts[n - 1].end, -abs(2 * n - len(parts))))
    return _joined(parts[:cut]) + _joined(parts[cut:])


def _windows(stretches: Sequence[Stretch]) -> Iterator[list[Stretch]]:
    window: list[Stretch] = []
    for one in sorted(stretches, key=lambda one: (one.channel, one.start)):
        seconds = sum(own.end - own.start + GAP / RATE for own in (*window, one))
        if window and (one.channel != window[0].channel or seconds > WINDOW_SECONDS):
            yield window
            window = []
        window.append(one)
    yield window


def _by_stretch(words: Sequence[Word], sounds: Sequence[Array]) -> list[list[Word]]:
    """Give each word to the stretch that is nearest to its peak, with its times in that stretch."""
    lengths = np.array([len(sound) for sound in sounds]) / RATE
    starts = np.cumsum(lengths + GAP / RATE) - lengths - GAP / RATE
    own: list[list[Word]] = [[] for _ in sounds]
    for word in words:
        number = int(np.maximum(starts - word.peak, word.peak - starts - lengths).argmin())
        own[number].append(word.shifted(-starts[number]))
    return own


def _segments(stretch: Stretch, sound: Array, words: Sequence[Word]) -> list[Segment]:
    """Cut a stretch after each sentence. What is then still too long is cut at its quietest gap between words."""
    quiet, gaps = np.square(sound).mean() * 10 ** (-DIP_DECIBELS / 10), {}  # by the word after: its time and power
    for number, (before, after) in enumerate(pairwise(words), start=1):
        near = np.array([before.end - NEAR_SECONDS / 2, max(after.start + NEAR_SECONDS, after.peak)])
        earliest, latest = np.clip(RATE * near, 0, len(sound)).astype(int).tolist()
        middle, power = quietest(sound, earliest, latest, DIP_SAMPLES)
        if power < quiet:
            gaps[number] = (middle / RATE, power)

    def cut(first: int, last: int, start: float, end: float) -> list[Segment]:
        margins = {n: min(time - start, end - time) for n, (time, _) in gaps.items() if first < n < last}
        choices = [n for n in margins if margins[n] > SHORTEST_WORD_SECONDS and SENTENCE_END.search(words[n - 1].text)]
        if not choices and end - start > LONGEST_SECONDS:
            inner = [n for n in margins if margins[n] > SHORTEST_SECONDS]
            choices = [n for n in inner if not words[n - 1].text[-1].isalnum()] or inner
        if not choices:
            times = (round(float(min(stretch.start + time, stretch.end)), 3) for time in (start, end))
            return [Segment(next(times), next(times), stretch.channel, text_of(words[first:last]))]
        chosen = min(choices, key=lambda n: gaps[n][1])
        return cut(first, chosen, start, gaps[chosen][0]) + cut(chosen, last, gaps[chosen][0], end)

    return cut(0, len(words), 0, stretch.end - stretch.start)
