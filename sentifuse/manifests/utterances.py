"""Utterances, their order in a dialogue, and their context."""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sentifuse.manifests.ids import natural_key
from sentifuse.targets.base import Label, Target
from sentifuse.targets.score import Score

SPLITS = ("train", "valid", "test")
UNSEEN = "unseen"  # a row that keeps its place in the dialogue, but is neither used nor anyone's context
ORDER = (*SPLITS, UNSEEN)


@dataclass(frozen=True, slots=True)
class Utterance:
    dialogue: str
    turn: str
    split: str
    label: Label | None = None  # of the corpus's first target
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
    other_labels: Mapping[str, Label] = field(default_factory=dict, hash=False)  # by target; only the known ones
    fold: str = ""  # where the corpus is cross-validated

    @property
    def id(self) -> str:
        return f"{self.dialogue}/{self.turn}"

    @property
    def is_labelled(self) -> bool:
        return self.label is not None or bool(self.other_labels)

    def has_speaker_of(self, other: "Utterance") -> bool:
        return bool(self.speaker) and self.speaker.casefold() == other.speaker.casefold()


def visible_splits(split: str, adapted: bool) -> tuple[str, ...]:
    """The splits whose turns may be context for a turn of this one. See `Manifest.context`."""
    return ORDER[1 if adapted and split != "train" else 0 : ORDER.index(split) + 1]


class Manifest:
    """A corpus's utterances: dialogue by dialogue, each in the order of its turns."""

    def __init__(
        self,
        utterances: Iterable[Utterance],
        original: "Manifest | None" = None,
        targets: Sequence[Target] = (Score(),),
    ) -> None:
        """For a fold's manifest, `original` is the corpus with its own splits."""
        self.original, self.targets = original, tuple(targets)
        self._candidates: dict[tuple[str, str, bool], list[int]] = {}  # for random context
        self.utterances = sorted(utterances, key=lambda u: (u.dialogue, u.position, natural_key(u.turn), u.turn))

    def __len__(self) -> int:
        return len(self.utterances)

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self.utterances)

    @cached_property
    def training(self) -> list[Utterance]:
        return [u for u in self.utterances if u.split == "train" and u.is_labelled]

    @cached_property
    def awaits_labels(self) -> bool:
        """Whether it has no label at all. It can then be audited and extracted, but not learnt from."""
        return not any(u.is_labelled for u in self.utterances)

    @property
    def expected_training(self) -> list[Utterance]:
        """The training rows, or those that will be once the labels have come."""
        return [u for u in self.utterances if u.split == "train"] if self.awaits_labels else self.training

    @property
    def split_sizes(self) -> tuple[int, ...]:
        return tuple(sum(u.split == split for u in self.utterances) for split in SPLITS)

    def changed(self, utterances: Iterable[Utterance], original: "Manifest | None" = None) -> "Manifest":
        """Other utterances, with the same targets."""
        return Manifest(utterances, original, self.targets)

    def target(self, name: str) -> Target:
        return next(target for target in self.targets if target.name == name)

    def label_of(self, utterance: Utterance, name: str) -> Label | None:
        """`name` is a target's, or `target:stream` for a stream's own label."""
        return utterance.label if name == self.targets[0].name else utterance.other_labels.get(name)

    def labels(self, name: str) -> list[Label | None]:
        return [self.label_of(utterance, name) for utterance in self.utterances]

    def with_fitted_targets(self) -> "Manifest":
        """Fill in what each target takes from its labels, such as its classes."""
        known = ([label for label in self.labels(target.name) if label is not None] for target in self.targets)
        return Manifest(
            self.utterances, self.original, [t.for_labels(own) for t, own in zip(self.targets, known, strict=True)]
        )

    def context(self, position: int, window: int, adapted: bool = False, speakers: str = "all") -> list[int]:
        """The positions of up to `window` turns before this one, oldest first. A negative window takes those after it.

        A turn from a later split is left out, so that nothing is trained or chosen on test clips. An `adapted`
        feature of a training turn gives its label away, so there the other splits see no training turn either.
        `speakers` may keep only the speaker's `own` turns among those, or only the `others`'.
        """
        start, end = (position - window, position) if window >= 0 else (position + 1, position + 1 - window)
        turns = self._visible(position, range(max(0, start), min(end, len(self))), adapted)
        if speakers in ("own", "others"):
            main = self.utterances[position]
            return [turn for turn in turns if main.has_speaker_of(self.utterances[turn]) == (speakers == "own")]
        return turns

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
        visible = visible_splits(main.split, adapted)
        return [
            other
            for other in others
            if self.utterances[other].dialogue == main.dialogue and self.utterances[other].split in visible
        ]
