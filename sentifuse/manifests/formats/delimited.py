"""Reading CSV and TSV, with any of the usual separators and with lines above the header."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sentifuse.manifests.formats.parsing import HEADER_WITHIN, SIMS_HEADER, IsHeader, Stream, is_sims_row, text_lines
from sentifuse.manifests.formats.tables import QUOTED, Row, Table, unguard

SEPARATORS = ",;\t|"


def read_delimited(path: Path, is_header: IsHeader) -> Iterator[Stream]:
    above = ""
    for number, line in enumerate(islice(text_lines(path), HEADER_WITHIN), start=1):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                headless = is_sims_row(cells)
                if is_header((table := Table(path, separator, SIMS_HEADER if headless else cells, above=above)).header):
                    skipped, tabs = number - 1 if headless else number, line.count("\t")
                    rest = (line for line in islice(text_lines(path), skipped, None) if line.strip())
                    is_plain = separator == "\t" and all(line.count("\t") == tabs > 0 for line in rest)
                    lines = enumerate(islice(text_lines(path), skipped, None), start=skipped + 1)
                    yield (
                        replace(table, is_plain=is_plain),
                        _plain_rows(lines) if is_plain else _quoted_rows(table, lines),
                    )
                    return
        above += line


def _plain_rows(lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
    """Parse a TSV whose lines all have the header's number of tabs. Quotes are text unless they wrap a whole cell."""
    for number, line in lines:
        cells = (cell.strip() for cell in line.split("\t"))
        yield Row(number, [unguard(c[1:-1].replace('""', '"').strip() if QUOTED.fullmatch(c) else c) for c in cells])


def _quoted_rows(table: Table, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
    taken: list[tuple[int, str]] = []  # the lines of the row under way

    def take() -> Iterator[str]:
        for numbered in lines:
            taken.append(numbered)
            yield numbered[1]

    remedy = 'Close the quote, and write a quote inside a quoted cell twice ("").'
    try:
        for cells in csv.reader(take(), delimiter=table.separator, skipinitialspace=True, strict=True):
            row = Row(taken[0][0], [unguard(cell.strip()) for cell in cells])
            if len(taken) > 1 and all(line.count(table.separator) == len(table.titles) - 1 > 0 for _, line in taken):
                raise table.error(row, f"a quotation mark opens a cell that takes in the rows below. {remedy}")
            if len(row.cells) == 1 < len(table.titles) and row.cells[0]:
                raise table.error(row, f"'{row.cells[0]}' is no row of the table. Remove it, or give its other cells.")
            taken.clear()
            yield row
    except csv.Error as error:
        raise table.error(Row(taken[0][0], []), f"a quoted cell is malformed ({error}). {remedy}") from None
