"""A table's cells: what they hold as numbers or times, and writing them as CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.ids import plain_id

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
SUBTITLES, ELAN = (".srt", ".vtt"), (".eaf",)
TRANSCRIPTS = (*SUBTITLES, *ELAN)  # each of one recording
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS, *JSON_LINES, *TRANSCRIPTS)
NO_VALUE = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nan(ind)", "-nan(ind)", "null", "none", "-", "?"}
NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d++)(e[+-]?\d+)?|[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
PLAIN_NUMBER = str.maketrans("−,", "-.")
# What a spreadsheet would run. An id such as MOSEI's -3g5yACwYnA/10 can call nothing, so it is left as it is.
FORMULA = re.compile(r"'*+(?![+-][\d.,]+$)([=+@]|-.*[^\w./+-])", re.DOTALL)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
CLOCK = re.compile(r"(?:(\d{1,9}):(?=[0-5]?\d:))?(\d{1,9}):([0-5]?\d(?:[.,]\d+)?)")
QUOTED = re.compile(r'"(?:[^"]++|"")*+"')


def column_name(cell: str) -> str:
    """Normalise a title, so that 'Video ID' and 'video-id' both become video_id."""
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
    is_plain: bool = False  # whether every separator parts two cells, even between quotation marks

    @cached_property
    def header(self) -> list[str]:
        return [column_name(title) for title in self.titles]

    @property
    def source(self) -> str:
        return f"{self.path}, sheet '{self.sheet}'" if self.sheet else str(self.path)

    def error(self, row: Row, message: str) -> SentifuseError:
        place = "utterance" if is_transcript(self.path) else "line"
        return SentifuseError(f"{row.source or self.source}, {place} {row.line}: {message}")

    def as_csv(self) -> str:
        return self.above + format_csv(self.titles, (row.cells for row in self.rows), self.separator)

    def name(self, row: Row, column: int) -> str:
        """A cell as the name of a class, or '' where it has none. Unlike a number, a class may be called None."""
        cell = " ".join(row.cells[column].split())
        return "" if cell.casefold() in NO_VALUE - {"none"} else plain_id(cell)

    def seconds(self, row: Row, column: int) -> float:
        """A time in seconds, or on a clock as 1:02.5 or 00:01:02,500. NaN where there is none."""
        if not (clock := CLOCK.fullmatch(row.cells[column])):
            return self.number(row, column)
        return round(3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", ".")), 6)

    def number(self, row: Row, column: int) -> float:
        """A cell's value, or NaN where it has none."""
        cell = row.cells[column]
        if NUMBER.fullmatch(cell):
            return float(cell)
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


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.translate(PLAIN_NUMBER)))


def is_time(cell: str) -> bool:
    return is_number(cell) or bool(CLOCK.fullmatch(cell))


def is_delimited(path: Path) -> bool:
    return path.suffix.lower() not in (*WORKBOOKS, *JSON_LINES, *TRANSCRIPTS)


def is_transcript(path: Path) -> bool:
    return path.suffix.lower() in TRANSCRIPTS


def is_editable(path: Path) -> bool:
    """Whether each row has lines of its own, so that rows can be taken out of the file as it is."""
    return path.suffix.lower() not in (*WORKBOOKS, *TRANSCRIPTS)


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    """Format rows as CSV. A cell that a spreadsheet would run gets a leading apostrophe, which `unguard` removes."""
    text = io.StringIO()
    guarded = ([f"'{c}" if isinstance(c, str) and FORMULA.match(c) else c for c in row] for row in [header, *rows])
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(guarded)
    return text.getvalue()


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def parse_number(cell: str) -> float | None:
    """The cell's number, which may have a decimal comma. None if it holds no number."""
    return float(cell.translate(PLAIN_NUMBER)) if is_number(cell) else None
