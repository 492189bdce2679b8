"""Reading JSON Lines: one object a line, whose keys are the columns."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.parsing import IsHeader, Stream, cell_text, text_lines
from sentifuse.manifests.formats.tables import Row, Table, column_name


def read_json_lines(path: Path, _: IsHeader) -> Iterator[Stream]:
    records = {}
    for number, line in enumerate(text_lines(path), start=1):
        with suppress(ValueError, RecursionError):
            records[number] = json.loads(line.strip() or "{}", parse_int=str, parse_float=str, parse_constant=_constant)
        if not isinstance(records.get(number), dict):
            raise SentifuseError(f"{path}, line {number}: this is no JSON object. Write one whole object a line.")
        records[number] = {column_name(cell_text(key)): cell_text(value) for key, value in records[number].items()}
    if titles := list(dict.fromkeys(chain.from_iterable(records.values()))):
        rows = (Row(number, [record.get(title, "") for title in titles]) for number, record in records.items())
        yield Table(path, ",", titles), rows


def _constant(name: str) -> str | None:
    """Read NaN as an empty cell, since pandas writes one that way."""
    return None if name == "NaN" else name
