"""Tables as people save them: CSV with any usual separator, workbooks or JSON Lines, with titles and empty rows."""

import csv
import datetime
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from sentifuse.errors import SentifuseError

SEPARATORS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS, *JSON_LINES)
MOST_BYTES = 2**30
HEADER_WITHIN = 30  # lines from the top
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.IGNORECASE)
PLAIN_NUMBER = str.maketrans("−,", "-.")
# What a spreadsheet would run. An id such as MOSEI's -3g5yACwYnA/10 can call nothing, so it is left as it is.
FORMULA = re.compile(r"'*(?![+-][\d.,]+$)([=+@]|-.*[^\w./+-])", re.DOTALL)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
# The original release of CH-SIMS has no header row.
SIMS_VIDEO = re.compile(r"video_\d+")
SIMS_HEADER = ["video_id", "clip_id", "text", "label", "label_T", "label_A", "label_V", "annotation", "mode"]

IsHeader = Callable[[list[str]], bool]


class NoHeader(SentifuseError):
    """No line of a table names the columns that are needed."""


def column_name(cell: str) -> str:
    """'Video ID' and 'video-id' both name the column video_id."""
    return re.sub(r"[\s_-]+", "_", cell.strip()).casefold()


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]
    source: str = ""  # its file or sheet, in a table that was joined from several


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    titles: list[str]  # the header as it was written
    rows: list[Row] = field(default_factory=list)
    above: str = ""  # the lines before the header
    sheet: str = ""

    @cached_property
    def header(self) -> list[str]:
        return [column_name(title) for title in self.titles]

    @property
    def source(self) -> str:
        return f"{self.path}, sheet '{self.sheet}'" if self.sheet else str(self.path)

    def error(self, row: Row, message: str) -> SentifuseError:
        return SentifuseError(f"{row.source or self.source}, line {row.line}: {message}")

    def as_csv(self) -> str:
        return self.above + format_csv(self.titles, (row.cells for row in self.rows), self.separator)

    def seconds(self, row: Row, column: int) -> float:
        """A time in seconds, or on a clock as 1:02.5 or 00:01:02,500. NaN where there is none."""
        if not (clock := CLOCK.fullmatch(row.cells[column])):
            return self.number(row, column)
        return round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", ".")), 6)

    def has_numbers(self, column: int) -> bool:
        return any(NUMBER.fullmatch(row.cells[column].translate(PLAIN_NUMBER)) for row in self.rows)

    def number(self, row: Row, column: int) -> float:
        """A cell's value, or NaN where it has none."""
        cell = row.cells[column]
        if cell.casefold() in NO_VALUE:
            return math.nan
        if self.separator != ";" and THOUSANDS.fullmatch(cell):
            raise self.error(
                row, f"the comma in '{cell}' may mark decimals or thousands. Write it with a point, or with no mark."
            )
        plain = cell.translate(PLAIN_NUMBER)
        if not NUMBER.fullmatch(plain):
            raise self.error(row, f"'{cell}' in column '{self.header[column]}' is not a number. Correct the cell.")
        return float(plain)


def read_table(path: Path, is_header: IsHeader, needs: str, may_be_empty: bool = False) -> Table:
    """Read the rows below the first line that `is_header` accepts. `needs` tells the user what that takes."""
    first, *others = read_tables(path, is_header, needs, may_be_empty)
    if others:
        raise SentifuseError(f"{path} has such a table in '{first.sheet}' and in '{others[0].sheet}'. Keep one sheet.")
    return first


def read_tables(path: Path, is_header: IsHeader, needs: str, may_be_empty: bool = False) -> list[Table]:
    """As `read_table`, with a table for each sheet of a workbook that has one."""
    read = _delimited if is_delimited(path) else _workbook if path.suffix.lower() in WORKBOOKS else _json_lines
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SentifuseError(f"{path} is larger than {MOST_BYTES // 2**30} GB. Split it, or leave columns out.")
        tables = [table for table in read(path, path.read_bytes(), is_header) if is_header(table.header)]
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise SentifuseError(f"{path}, line {number}: this is not UTF-8 text. Save the table as 'CSV UTF-8'.") from None
    except OSError as error:
        raise SentifuseError(f"{path}: {error.strerror}. Give the path of a table.") from None
    if not tables:
        raise NoHeader(f"{path}: no header row found. {needs}")
    if not may_be_empty and not any(table.rows for table in tables):
        raise SentifuseError(f"{path} has no rows below its header. Add one for each utterance.")
    return [table for table in tables if table.rows] or tables[:1]


def is_delimited(path: Path) -> bool:
    return path.suffix.lower() not in (*WORKBOOKS, *JSON_LINES)


def _lines(content: bytes) -> io.StringIO:
    return io.StringIO(content.decode("utf-8-sig"), newline=None)


def _is_sims_row(cells: Sequence[str]) -> bool:
    return (
        len(cells) >= len(SIMS_HEADER) and bool(SIMS_VIDEO.fullmatch(cells[0].strip())) and cells[1].strip().isdecimal()
    )


def _delimited(path: Path, content: bytes, is_header: IsHeader) -> Iterator[Table]:
    lines, above = _lines(content), ""
    for number, line in enumerate(islice(lines, HEADER_WITHIN), start=1):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            headless = _is_sims_row(cells)
            if is_header((table := Table(path, separator, SIMS_HEADER if headless else cells, above=above)).header):
                yield _filled(table, _delimited_rows(table, chain([line] * headless, lines), number - headless))
                return
        above += line


def _delimited_rows(table: Table, lines: Iterable[str], header_line: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=table.separator, skipinitialspace=True, strict=True)
    while True:
        line = header_line + reader.line_num + 1
        try:
            row = Row(line, [unguard(cell.strip()) for cell in next(reader)])
        except StopIteration:
            return
        except csv.Error as error:
            remedy = 'Close the quote, and write a quote inside a quoted cell twice ("").'
            raise table.error(Row(line, []), f"a quoted cell is malformed ({error}). {remedy}") from None
        if len(row.cells) == 1 < len(table.titles) and row.cells[0]:
            raise table.error(row, f"'{row.cells[0]}' is no row of the table. Remove it, or give its other cells.")
        yield row


def _workbook(path: Path, content: bytes, is_header: IsHeader) -> Iterator[Table]:
    from python_calamine import CalamineError, CalamineWorkbook  # here, since a bare GPU machine may lack it

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        merges = path.suffix.lower() != ".ods"  # of which the library can't tell
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names}
    except CalamineError as error:
        raise SentifuseError(
            f"{path} can't be read as a workbook ({error}). Delete any stray cell far out, or save it as CSV."
        ) from None
    for name, sheet in sheets.items():
        cells = sheet.to_python(skip_empty_area=False)
        merged = sheet.merged_cell_ranges if merges else None
        for (top, column), (bottom, _) in merged or ():  # a cell merged downwards is each row's
            for below in cells[top + 1 : bottom + 1]:
                below[column : column + 1] = cells[top][column : column + 1]
        rows = (Row(line, list(map(_as_text, row))) for line, row in enumerate(cells, start=1))
        for row in islice(rows, HEADER_WITHIN):
            titles = SIMS_HEADER if (headless := _is_sims_row(row.cells)) else row.cells
            if is_header((table := Table(path, ",", titles, sheet=name if len(sheets) > 1 else "")).header):
                yield _filled(table, chain([row] * headless, rows))
                break


def _json_lines(path: Path, content: bytes, _: IsHeader) -> Iterator[Table]:
    records = {}
    for number, line in enumerate(_lines(content), start=1):
        with suppress(ValueError):
            records[number] = json.loads(line.strip() or "{}", parse_int=str, parse_float=str)
        if not isinstance(records.get(number), dict):
            raise SentifuseError(f"{path}, line {number}: this is no JSON object. Write one whole object a line.")
        records[number] = {column_name(key): _as_text(value) for key, value in records[number].items()}
    if titles := list(dict.fromkeys(chain.from_iterable(records.values()))):
        rows = (Row(number, [record.get(title, "") for title in titles]) for number, record in records.items())
        yield _filled(Table(path, ",", titles), rows)


def _as_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def _filled(table: Table, rows: Iterable[Row]) -> Table:
    width = len(table.header)
    last_named = max((i for i, name in enumerate(table.header) if name), default=0)
    for row in rows:
        if not any(row.cells) or all(column_name(a) == b for a, b in zip(row.cells, table.header, strict=False)):
            continue  # an empty row, or the header again where two files were joined
        if any(row.cells[last_named + 1 :]):
            raise table.error(
                row, f"more cells than the header has names. Put quotes around a cell that holds '{table.separator}'."
            )
        row.cells[:] = row.cells[:width] + [""] * (width - len(row.cells))
        table.rows.append(row)
    return table


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    """A cell that a spreadsheet would run gets an apostrophe before it, which `unguard` takes off again."""
    text = io.StringIO()
    guarded = ([f"'{c}" if isinstance(c, str) and FORMULA.match(c) else c for c in row] for row in [header, *rows])
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(guarded)
    return text.getvalue()


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
