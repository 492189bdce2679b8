"""A recording's timed transcript as a label table."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from sentifuse.manifests.formats.parsing import Stream
from sentifuse.manifests.formats.tables import Row, Table
from sentifuse.manifests.ids import distinct_starts


class Timed(NamedTuple):
    start: int  # in milliseconds
    end: int
    cells: Mapping[str, str]  # by the column's title


def timed_table(path: Path, recording: str, entries: Iterable[Timed]) -> Stream:
    """`recording` is its file's name without the suffix. A row's line is its number in the order of time."""
    entries = sorted(entries, key=lambda entry: entry[:2])
    rows = [
        {"dialogue": recording, "file": recording, "start": f"{start:.3f}", "end": f"{end / 1000:.3f}", **cells}
        for start, (_, end, cells) in zip(distinct_starts(one.start / 1000 for one in entries), entries, strict=True)
    ]
    filled = dict.fromkeys(title for row in rows for title, cell in row.items() if cell)
    titles = list(dict.fromkeys(["dialogue", "file", "start", "end"]) | filled)
    cells = ([row.get(title, "") for title in titles] for row in rows)
    return Table(path, ",", titles), (Row(number, own) for number, own in enumerate(cells, start=1))
