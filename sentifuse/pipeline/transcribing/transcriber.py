"""Transcripts from Whisper, with each word's times."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from sentifuse.cache.shards import Array
from sentifuse.device import BatchSize
from sentifuse.machine import return_freed_memory
from sentifuse.manifests.media import Clip
from sentifuse.numerics.batching import map_by_length
from sentifuse.pipeline.media.decoding import read_audio
from sentifuse.pipeline.media.speech_detection import RATE, SILENT_BELOW, has_speech
from sentifuse.pipeline.settings import Unreadable
from sentifuse.pipeline.transcribing.network import Decoded, Whisper
from sentifuse.pipeline.transcribing.word_times import Word, timed_words

WINDOW = 30 * RATE  # what Whisper was trained on
# It hears nearly as well in a shorter window, if that is not too short and ends in some silence.
SHORTEST_WINDOW, SILENCE = 12 * RATE, 2 * RATE
LEAST_CONFIDENCE, MOST_NO_SPEECH = -1, 0.6  # as in Whisper's own code
SECONDS_PER_BATCH = {"cpu": 120, "gpu": 1920}
# Telugu takes some 50 tokens a second, and English 4. The limit ends a loop of repeated words early.
TOKENS_A_SECOND, MOST_TOKENS = 100, 440
SHORTEST_SECONDS = 4  # of a clip that is halved. In less, only such a loop reaches the limit


class Transcriber:
    def __init__(self, model: str, language: str | None = None, try_int8: bool = False) -> None:
        """Load the model. If no `language` is given, Whisper detects it for each clip."""
        self.whisper = Whisper(model, language, try_int8)
        self.seconds = BatchSize(self.whisper.device, **SECONDS_PER_BATCH)

    def read(self, clip: Clip) -> Array:
        """Decode a clip. Silence and noise are refused, since Whisper makes up words for them."""
        waveform = read_audio([clip], RATE)
        if np.ptp(waveform) < 2 * SILENT_BELOW:
            raise Unreadable("it is silent")
        if not has_speech(waveform):
            raise Unreadable("no speech was heard")
        return waveform

    def __call__(self, waveforms: Sequence[Array]) -> list[str | None]:
        return [None if words is None else text_of(words) for words in self.words(waveforms)]

    def words(self, waveforms: Sequence[Array], is_speech: bool = True) -> list[list[Word] | None]:
        """Transcribe the waveforms. The result is None where Whisper falls into repeating itself.

        Where it has no confidence, it listens again in the whole window if this `is_speech`, and else gives no words.
        A clip is halved at a pause until each part fits Whisper's limits of 30 s and 448 tokens.
        """
        # In whole seconds, since a kernel is compiled and kept for each length.
        seconds = (math.ceil((len(waveform) + SILENCE) / RATE) for waveform in waveforms)
        sizes = {n: min(WINDOW, max(SHORTEST_WINDOW, RATE * own)) for n, own in enumerate(seconds)}
        decoded = self._decode(waveforms, {n: size for n, size in sizes.items() if len(waveforms[n]) <= WINDOW})
        doubted = [n for n, one in decoded.items() if one.is_cut_off or one.confidence < LEAST_CONFIDENCE]
        decoded |= self._decode(waveforms, {n: WINDOW for n in doubted if is_speech and sizes[n] < WINDOW})
        whole: list[list[Word] | None] = []
        for number, waveform in enumerate(waveforms):
            if (one := decoded.get(number)) and not is_speech and (number in doubted or one.no_speech > MOST_NO_SPEECH):
                whole.append([])
            elif one and not one.is_cut_off:
                whole.append(
                    timed_words(one.tokens, one.attention, len(waveform) / RATE, self.whisper.tokenizer.decode)
                )
            else:
                whole.append(self._in_halves(waveform) if len(waveform) > SHORTEST_SECONDS * RATE else None)
        return whole

    def _in_halves(self, waveform: Array) -> list[Word] | None:
        cut, _ = quietest(waveform, len(waveform) // 4, 3 * len(waveform) // 4, RATE // 10)
        parts = {at / RATE: part for at, part in ((0, waveform[:cut]), (cut, waveform[cut:])) if has_speech(part)}
        words = []
        for offset, own in zip(parts, self.words(list(parts.values())), strict=True):
            if own is None:
                return None
            words += [word.shifted(offset) for word in own]
        return words

    def _decode(self, waveforms: Sequence[Array], sizes: dict[int, int]) -> dict[int, Decoded]:
        """Decode the waveforms that `sizes` names, each filled up to so many samples."""

        def decode(numbers: list[int]) -> list[Decoded]:
            most = [min(MOST_TOKENS, 24 + TOKENS_A_SECOND * len(waveforms[n]) // RATE) for n in numbers]
            return self.whisper([np.pad(waveforms[n], (0, sizes[n] - len(waveforms[n]))) for n in numbers], most)

        def in_batches(numbers: list[int]) -> dict[int, Decoded]:
            [decoded] = self.seconds.run(partial(map_by_length, decode, [numbers], lambda n: sizes[n] // RATE))
            return_freed_memory()
            return dict(zip(numbers, decoded, strict=True))

        # A decoder's steps are too small to share among cores, so on a CPU two batches run side by side.
        order, threads = sorted(sizes, key=sizes.__getitem__), torch.get_num_threads()
        if self.whisper.device.type != "cpu" or min(threads, len(order)) < 2:
            return in_batches(order)
        try:
            with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(threads // 2,)) as pool:
                first, second = pool.map(in_batches, (order[::2], order[1::2]))
        finally:
            torch.set_num_threads(threads)
        return first | second


def text_of(words: Sequence[Word]) -> str:
    return " ".join("".join(word.text for word in words).split())


def quietest(waveform: Array, start: int, end: int, size: int) -> tuple[int, float]:
    """Of the runs of `size` samples whose middle lies from `start` to `end`: the quietest's middle, and its power."""
    first = max(0, start - size // 2)
    totals = np.cumsum(np.square(waveform[first : max(start, end) + size // 2 + 1], dtype=np.float64))
    if len(totals) <= size:
        return start, np.inf
    powers = (totals[size:] - totals[:-size]) / size
    return first + size // 2 + int(powers.argmin()), float(powers.min())
