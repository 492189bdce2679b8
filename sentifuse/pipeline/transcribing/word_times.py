"""When each word is said, from where Whisper's decoder attends while it writes that word."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sentifuse.cache.shards import Array

STEP_SECONDS = 0.02
UNSPACED_STOPS = tuple("。！？，、")  # of scripts in which no space follows


class Word(NamedTuple):
    text: str  # with the space before it, and the punctuation after it
    start: float
    end: float  # of its letters. Its punctuation stands for the pause that follows
    peak: float  # the most attended moment between those two, either of which may reach far into a pause

    def shifted(self, seconds: float) -> "Word":
        return Word(self.text, self.start + seconds, self.end + seconds, self.peak + seconds)


def timed_words(
    tokens: Sequence[int], attention: Array, seconds: float, decode: Callable[[Sequence[int]], str]
) -> list[Word]:
    """`attention` is (tokens and the end, steps), of which the first `seconds` hold the sound."""
    steps = _boundaries(attention[:, : max(1, round(seconds / STEP_SECONDS))])
    words: list[Word] = []
    for text, first, last in _pieces(tokens, decode):
        start, end = STEP_SECONDS * steps[first], STEP_SECONDS * steps[last]
        if not words or text.startswith(" ") or words[-1].text.endswith(UNSPACED_STOPS):
            peak = STEP_SECONDS * int(attention[first, steps[first] : steps[last] + 1].argmax())
            words.append(Word(text, start, end, start + peak))
        else:
            before = words[-1]
            words[-1] = before._replace(text=before.text + text, end=end if any(map(str.isalnum, text)) else before.end)
    return words


def _pieces(tokens: Sequence[int], decode: Callable[[Sequence[int]], str]) -> Iterator[tuple[str, int, int]]:
    """Each shortest run of tokens that spells whole characters, with its first token and the one after its last."""
    first = 0
    for last in range(1, len(tokens) + 1):
        if not (text := decode(tokens[first:last])).endswith("\ufffd") or last == len(tokens):
            yield text, first, last
            first = last


def _boundaries(attention: Array) -> list[int]:
    """The step at which each token starts: of all ways to share the steps out in order, the most attended one."""
    gains = np.sqrt(attention)  # so that a token's faint steps count too
    totals = np.pad(gains.cumsum(axis=1), ((0, 0), (1, 0)))  # of each token, over the steps before each step
    best, if_started = np.zeros(totals.shape[1]), []
    for total in totals:
        if_started.append(best - total)
        best = np.maximum.accumulate(if_started[-1]) + total
    starts = [len(best) - 1]
    for scores in reversed(if_started):
        starts.append(int(scores[: starts[-1] + 1].argmax()))
    return [min(start, len(best) - 2) for start in starts[:0:-1]]
