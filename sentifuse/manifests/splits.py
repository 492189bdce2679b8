"""The names of the splits, and making splits for a corpus that has none."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from sentifuse.errors import first_few
from sentifuse.files import digest
from sentifuse.manifests.formats.tables import Row, Table
from sentifuse.manifests.utterances import SPLITS, Utterance

SPLIT_NAMES = {"training": "train", "testing": "test"} | dict.fromkeys(
    ("val", "validation", "dev", "devel", "development"), "valid"
)
SHARES = {"train": 0.7, "valid": 0.15, "test": 0.15}
SHARES_OF_TRAIN = {"train": 0.85, "valid": 0.15}  # where only the validation split is lacking
FAIR_PART = 0.45  # of its share, below which a drawn split is too small to be of use
MANY_GROUPS = 500  # for which any seed is much like the best
LISTED = 10  # values of a column, in an error
DRAWS = 200_000  # spent on finding a seed: many seeds for few groups, and few for many, where any will do


def split_called(word: str) -> str | None:
    """The split that a cell or word such as Dev or Test1 stands for, if any."""
    name = re.sub(r"[\s_-]?(\d|set)$", "", word.casefold())
    return split if (split := SPLIT_NAMES.get(name, name)) in SPLITS else None


def split_of(table: Table, row: Row, column: int) -> str:
    if split := split_called(cell := row.cells[column]):
        return split
    values = list(dict.fromkeys(filter(None, (row.cells[column] for row in table.rows))))
    if any(map(split_called, values)):
        remedy = f"Write train, valid or test, and put quotes around a cell that holds '{table.separator}'."
    else:
        remedy = (
            f"It holds {first_few(values, LISTED)}. Write train, valid or "
            f"test, or give `init` such as --split {cell}=train for each. For no splits, give --column split= ."
        )
    raise table.error(row, f"'{cell}' in column '{table.header[column]}' is not a split. {remedy}")


def split_named_in(name: str) -> str | None:
    """The split in the name of a file, sheet or folder such as dev_sent_emo or TrainVideos, if any."""
    for words in (re.findall("[a-z]+", name.casefold()), re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)):
        if named := set(filter(None, map(split_called, words))):
            return named.pop() if len(named) == 1 else None
    return None


class Splitter:
    """Fills in the splits that a table leaves open.

    A group's split follows from its name and the seed alone, so it stays put when rows are added.
    """

    def __init__(self, utterances: Sequence[Utterance], groups: Sequence[str]) -> None:
        self.utterances, self.groups = utterances, groups
        given = {utterance.split for utterance in utterances} - {""}
        self.shares = {} if "valid" in given else SHARES_OF_TRAIN if given else SHARES

    def best_seed(self) -> int:
        """Find the seed whose splits come nearest to their shares and are not empty. No label's value is used."""

        def misfit(seed: int) -> tuple[int, float]:
            counts = self._counts(seed)
            empty = sum(1 if split == "test" else 2 for split in self.shares if not counts[split])
            return empty, sum(abs(counts[split] - share * counts.total()) for split, share in self.shares.items())

        return min(range(min(500, 1 + DRAWS // (1 + len(self._sizes)))), key=misfit)

    def can_fill_shares(self) -> bool:
        """Whether the groups are small enough for each split to get a fair part of its share."""

        def is_fair(seed: int) -> bool:
            counts = self._counts(seed)
            return all(counts[split] >= FAIR_PART * share * counts.total() for split, share in self.shares.items())

        return (len(self._sizes) > MANY_GROUPS and is_fair(0)) or is_fair(self.best_seed())

    @cached_property
    def _sizes(self) -> Counter[str]:
        pairs = zip(self.utterances, self.groups, strict=True)
        awaits_labels = not any(u.is_labelled for u in self.utterances)
        return Counter(group for u, group in pairs if u.split in ("", "train") and (u.is_labelled or awaits_labels))

    def _counts(self, seed: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        for group, size in self._sizes.items():
            counts[self._draw(group, seed)] += size
        return counts

    def split(self, seed: int | None) -> list[Utterance]:
        """Return the utterances with their splits.

        With no seed, no validation split is cut from a given training split.
        """
        drawn = "" if self.shares is SHARES else "train" if self.shares and seed is not None else None
        done = [
            replace(u, split=self._draw(group, seed or 0)) if u.split == drawn else u
            for u, group in zip(self.utterances, self.groups, strict=True)
        ]
        # A row with neither label nor split takes its dialogue's last, so that no earlier split sees it by mistake.
        last = {u.dialogue: split for split in SPLITS for u in done if u.split == split}
        return [u if u.split else replace(u, split=last.get(u.dialogue, "test")) for u in done]

    def _draw(self, group: str, seed: int) -> str:
        place = int(digest([seed, group])[:8], 16) / 16**8
        return next((split for split, share in self.shares.items() if (place := place - share) < 0), "train")
