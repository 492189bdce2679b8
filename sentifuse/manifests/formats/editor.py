"""Changing some rows of a user's table. Every other byte stays the same, so git merges the file cleanly."""

import re
from collections.abc import Iterable, Mapping, Sequence

from sentifuse.files import write_file
from sentifuse.manifests.formats.tables import QUOTED, Table, format_csv

BYTE_ORDER_MARK = "\ufeff"  # by which spreadsheets know UTF-8
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def remove_rows(table: Table, lines: Iterable[int]) -> None:
    """Delete the rows that start on these lines. The table must be CSV or JSON Lines."""
    _write(table, "".join((_parts(table) | dict.fromkeys(lines, "")).values()))


def fill_cells(table: Table, title: str, column: int, texts: Mapping[int, str]) -> None:
    """Put each text in this column of the row that starts on its line. A column past the last is added as `title`."""
    parts = _parts(table)
    if column >= len(table.titles):
        texts = {0: title} | {row.line: "" for row in table.rows} | dict(texts)
        above, header = parts[0][: (start := _header_start(table, parts[0]))], parts[0][start:]
        parts[0] = above + _with_cell(table, header, column, title)
    parts |= {line: _with_cell(table, parts[line], column, text) for line, text in texts.items() if line}
    _write(table, _marked("".join(parts.values())))


def append_rows(table: Table, rows: Iterable[Sequence[str]]) -> None:
    text, rows = "".join(_parts(table).values()), list(rows)
    added = ("" if text.endswith(("\n", "\r")) else "\n") + format_csv(rows[0], rows[1:], table.separator)
    _write(table, _marked(text + added.replace("\n", "\r\n" if "\r\n" in text else "\n")))


def _marked(text: str) -> str:
    return text if text.isascii() or text.startswith(BYTE_ORDER_MARK) else BYTE_ORDER_MARK + text


def _parts(table: Table) -> dict[int, str]:
    """Cut the file's text into rows, keyed by the line on which each starts. Key 0 holds all above the first row."""
    starts, parts, current = {row.line for row in table.rows}, {0: ""}, 0
    for number, line in enumerate(LINE.findall(table.path.read_bytes().decode()), start=1):
        current = number if number in starts else current
        parts[current] = parts.get(current, "") + line
    # A short row with a quoted tab could pass for a whole row of plain TSV, once the other short rows are changed.
    for row in (row for row in table.rows if table.separator == "\t" and any("\t" in cell for cell in row.cells)):
        cells, rest = _cells(table, parts[row.line], len(table.titles))
        parts[row.line] = "\t".join(cells) + rest
    return parts


def _header_start(table: Table, top: str) -> int:
    return sum(map(len, LINE.findall(top)[: table.above.count("\n")]))


def _cells(table: Table, row: str, fewest: int) -> tuple[list[str], str]:
    """A row's cells as they are written, with empty ones added up to `fewest`, and the text that follows them."""
    separator = re.escape(table.separator)
    plain = rf"[^{separator}\r\n]*"
    cell = re.compile(plain if table.is_plain else rf" *{QUOTED.pattern}(?=[{separator}\r\n]|$)|{plain}")
    cells, end = [], -1
    while end < 0 or row[end : end + 1] == table.separator:
        match = cell.match(row, end + 1)
        assert match
        cells.append(match[0])
        end = match.end()
    return cells + [""] * (fewest - len(cells)), row[end:]


def _with_cell(table: Table, row: str, column: int, text: str) -> str:
    cells, rest = _cells(table, row, column + 1)
    cells[column] = format_csv([text], [], table.separator).removesuffix("\n") if text else ""
    return table.separator.join(cells) + rest


def _write(table: Table, text: str) -> None:
    write_file(table.path.resolve(), text, table.path.stat().st_mode)
