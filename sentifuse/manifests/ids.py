"""Comparing ids. They are strings, but people and spreadsheets treat the digits in them as numbers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from sentifuse.errors import SentifuseError

NaturalKey = tuple[str | int, ...]

MMSA_SEPARATOR = "$_$"  # between dialogue and turn, in that toolkit's ids


def natural_key(name: str) -> NaturalKey:
    """A sort key that puts 2 before 10. It is equal for 0007 and 7, and for all Unicode forms of a name."""
    name = unicodedata.normalize("NFC", name)
    return tuple(int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,1000})", name)))


def plain_id(cell: str) -> str:
    """Turn 2.0 into 2. pandas writes whole numbers that way in a column that has held an empty cell."""
    return cell.removesuffix(".0") if re.fullmatch(r"[0-9]+\.0", cell) else cell


def without_zeros(name: str) -> str:
    """Strip the leading zeros from a whole number, as a spreadsheet does."""
    return name.lstrip("0") or "0" if name.isdecimal() else name


def match_names(wanted: Collection[str], offered: Collection[str], place: Path) -> dict[str, str]:
    """Match each wanted name to an offered one that is equal, or differs only in leading zeros or Unicode form."""
    matched = {name: name for name in set(wanted) & set(offered)}
    spare = _by_key(name for name in offered if name not in matched)
    for key, names in _by_key(name for name in wanted if name not in matched).items():
        if len(names) == len(spare[key]) == 1:
            matched[names[0]] = spare[key][0]
        elif spare[key]:
            raise SentifuseError(
                f"{place}: '{' or '.join(names)}' may mean {' or '.join(spare[key])}. Write the ids alike."
            )
    return {name: matched[name] for name in wanted if name in matched}


def _by_key(names: Iterable[str]) -> dict[NaturalKey, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[natural_key(name)].append(name)
    return groups


def distinct_starts(starts: Iterable[float]) -> Iterator[float]:
    """Sorted starts, which are to name turns. Of two in the same millisecond, the second waits for the next."""
    last = -1.0
    for start in starts:
        yield (last := max(start, round(last + 0.001, 3)) if start >= 0 else start)


def turn_at(seconds: float) -> str:
    """Name a turn by its start, in milliseconds."""
    return str(round(1000 * max(seconds, 0)))
