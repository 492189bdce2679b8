"""Utterances, their order in a dialogue, and their context."""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from sentifuse.manifests.ids import natural_key

SPLITS = ("train", "valid", "test")
UNSEEN = "unseen"  # a row that keeps its place in the dialogue, but is neither used nor anyone's context
ORDER = (*SPLITS, UNSEEN)


@dataclass(frozen=True, slots=True)
class Utterance:
    dialogue: str
    turn: str
    split: str
    label: float | None = None
    text: str = ""
    media: str = ""  # the clip's file, where the table names it
    speaker: str = ""
    start: float | None = None  # in seconds, within a longer recording
    end: float | None = None
    channel: int = 0  # of the sound, counted from 1. 0 is their mean
    side: str = ""  # left or right: which of several faces to follow
    group: str = ""  # names the rows that are not independent of this one, where that is not just its dialogue
    name: str = field(default="", compare=False)  # its cell in the table's column `id`, if there is one
    position: float = field(default=0, compare=False)  # orders a dialogue's turns, before their names do

    @property
    def id(self) -> str:
        return f"{self.dialogue}/{self.turn}"


class Manifest:
    """A corpus's utterances: dialogue by dialogue, each in the order of its turns."""

    def __init__(self, utterances: Iterable[Utterance], original: "Manifest | None" = None) -> None:
        """For a fold's manifest, `original` is the corpus with its own splits."""
        self.original = original
        self._candidates: dict[tuple[str, str, bool], list[int]] = {}  # for random context
        self.utterances = sorted(utterances, key=lambda u: (u.dialogue, u.position, natural_key(u.turn), u.turn))

    def __len__(self) -> int:
        return len(self.utterances)

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self.utterances)

    @cached_property
    def training(self) -> list[Utterance]:
        return [u for u in self.utterances if u.split == "train" and u.label is not None]

    def context(self, position: int, window: int, adapted: bool = False) -> list[int]:
        """The positions of up to `window` turns before this one, oldest first.

        A turn from a later split is left out, so that nothing is trained or chosen on test clips. An `adapted`
        feature of a training turn gives its label away, so there the other splits see no training turn either.
        """
        return self._visible(position, range(max(0, position - window), position), adapted)

    def random_context(self, position: int, window: int, adapted: bool = False) -> list[int]:
        """As many turns as `context` gives, drawn from the rest of the dialogue. The draw is seeded by the id."""
        main = self.utterances[position]
        start, end = (
            find(self.utterances, main.dialogue, key=lambda u: u.dialogue) for find in (bisect_left, bisect_right)
        )
        if (key := (main.dialogue, main.split, adapted)) not in self._candidates:
            self._candidates[key] = self._visible(position, range(start, end), adapted)
        turns = self._candidates[key]
        own = bisect_left(turns, position)
        drawn = random.Random(main.id).sample(range(len(turns) - 1), len(self.context(position, window, adapted)))
        return [turns[place if place < own else place + 1] for place in drawn]

    def _visible(self, position: int, others: Iterable[int], adapted: bool) -> list[int]:
        main = self.utterances[position]
        visible = ORDER[1 if adapted and main.split != "train" else 0 : ORDER.index(main.split) + 1]
        return [
            other
            for other in others
            if self.utterances[other].dialogue == main.dialogue and self.utterances[other].split in visible
        ]
