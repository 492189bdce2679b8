"""Reading tables as people save them: CSV with any separator, workbooks or JSON Lines, with titles and empty rows."""

import csv
import datetime
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.media import SUFFIXES
from sentifuse.manifests.tables import QUOTED, WORKBOOKS, Row, Table, column_name, is_delimited, unguard

SEPARATORS = ",;\t|"
MOST_BYTES = 2**30
HEADER_WITHIN = 30  # lines from the top
# The original release of CH-SIMS has no header row.
SIMS_VIDEO = re.compile(r"video_\d+")
SIMS_HEADER = ["video_id", "clip_id", "text", "label", "label_T", "label_A", "label_V", "annotation", "mode"]
RECORDING = "a recording"
OTHER_FORMATS = {
    suffix: name
    for name, suffixes in {
        RECORDING: " ".join(SUFFIXES),
        "JSON": ".json",
        "a subtitle file": ".srt .vtt .ass .sbv",
        "Weka's ARFF": ".arff",
        "an ELAN file": ".eaf",
        "a Praat TextGrid": ".textgrid",
        "a CHAT transcript": ".cha",
        "XML or HTML": ".xml .html .htm .trs",
        "Parquet, Arrow or Feather": ".parquet .arrow .feather",
        "a pickle": ".pkl .pickle",
        "a file of arrays": ".npy .npz .mat .h5 .hdf5 .csd .pt",
        "an SPSS, Stata, SAS or R data file": ".sav .dta .sas7bdat .rds .rdata .rda",
        "a document": ".doc .docx .odt .pdf .rtf",
        "a spreadsheet of Numbers, or a binary one of Excel": ".numbers .xlsb",
        "an archive": ".zip .gz .tar .bz2 .xz .7z .rar",
    }.items()
    for suffix in suffixes.split()
}
FORMATS_READ = (
    "Tables are read as CSV, TSV, workbooks (.xlsx, .xls, .ods) or JSON Lines (.jsonl). Save it as one of those."
)

IsHeader = Callable[[list[str]], bool]
Stream = tuple[Table, Iterator[Row]]  # a table without its rows, and its rows


class NoHeader(SentifuseError):
    """No line of a table names the columns that are needed."""


def read_table(path: Path, is_header: IsHeader, needs: str, may_be_empty: bool = False) -> Table:
    """Read the rows below the first line that `is_header` accepts. `needs` tells the user what that takes."""
    first, *others = read_tables(path, is_header, needs, may_be_empty)
    if others:
        raise SentifuseError(f"{path} has such a table in '{first.sheet}' and in '{others[0].sheet}'. Keep one sheet.")
    return first


def read_tables(path: Path, is_header: IsHeader, needs: str, may_be_empty: bool = False) -> list[Table]:
    """As `read_table`, with a table for each sheet of a workbook that has one."""
    tables = []
    for table, rows in _streams(path, is_header, needs):
        table.rows.extend(rows)
        tables.append(table)
    if not may_be_empty and not any(table.rows for table in tables):
        raise SentifuseError(f"{path} has no rows below its header. Add one for each utterance.")
    return [table for table in tables if table.rows] or tables[:1]


def stream_table(path: Path, is_header: IsHeader, needs: str) -> Stream:
    """As `read_table`, but CSV is read a row at a time, and none is kept."""
    if is_delimited(path):
        return _streams(path, is_header, needs)[0]
    table = read_table(path, is_header, needs, may_be_empty=True)
    return table, iter(table.rows)


def _streams(path: Path, is_header: IsHeader, needs: str) -> list[Stream]:
    if (name := OTHER_FORMATS.get(path.suffix.lower())) and path.is_file():
        raise SentifuseError(f"{path} is {name}, not a table. {FORMATS_READ}")
    read = _delimited if is_delimited(path) else _workbook if path.suffix.lower() in WORKBOOKS else _json_lines
    with _explained(path):
        if path.stat().st_size > MOST_BYTES:
            raise SentifuseError(f"{path} is larger than {MOST_BYTES // 2**30} GB. Split it, or leave columns out.")
        streams = [
            (table, _whole_rows(table, rows)) for table, rows in read(path, is_header) if is_header(table.header)
        ]
    if not streams:
        raise NoHeader(f"{path}: no header row found. {needs}")
    return streams


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        with path.open(encoding="utf-8", errors="replace") as file:
            number = next((n for n, line in enumerate(file, start=1) if "\ufffd" in line), 1)
        raise SentifuseError(f"{path}, line {number}: this is not UTF-8 text. Save the table as 'CSV UTF-8'.") from None
    except OSError as error:
        raise SentifuseError(f"{path}: {error.strerror}. Give the path of a table.") from None


def _lines(path: Path) -> Iterator[str]:
    with _explained(path), path.open(encoding="utf-8-sig") as file:
        yield from file


def _is_sims_row(cells: Sequence[str]) -> bool:
    return (
        len(cells) >= len(SIMS_HEADER) and bool(SIMS_VIDEO.fullmatch(cells[0].strip())) and cells[1].strip().isdecimal()
    )


def _delimited(path: Path, is_header: IsHeader) -> Iterator[Stream]:
    above = ""
    for number, line in enumerate(islice(_lines(path), HEADER_WITHIN), start=1):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                headless = _is_sims_row(cells)
                if is_header((table := Table(path, separator, SIMS_HEADER if headless else cells, above=above)).header):
                    skipped, tabs = number - 1 if headless else number, line.count("\t")
                    rest = (line for line in islice(_lines(path), skipped, None) if line.strip())
                    is_plain = separator == "\t" and all(line.count("\t") == tabs > 0 for line in rest)
                    lines = enumerate(islice(_lines(path), skipped, None), start=skipped + 1)
                    yield (
                        replace(table, is_plain=is_plain),
                        _plain_rows(lines) if is_plain else _quoted_rows(table, lines),
                    )
                    return
        above += line


def _plain_rows(lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
    """Of a TSV whose lines all have the header's tabs. A quotation mark is text there, unless it wraps a whole cell."""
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
            if taken[1:] and all(line.count(table.separator) == len(table.titles) - 1 > 0 for _, line in taken):
                raise table.error(row, f"a quotation mark opens a cell that takes in the rows below. {remedy}")
            if len(row.cells) == 1 < len(table.titles) and row.cells[0]:
                raise table.error(row, f"'{row.cells[0]}' is no row of the table. Remove it, or give its other cells.")
            taken.clear()
            yield row
    except csv.Error as error:
        raise table.error(Row(taken[0][0], []), f"a quoted cell is malformed ({error}). {remedy}") from None


def _workbook(path: Path, is_header: IsHeader) -> Iterator[Stream]:
    from python_calamine import CalamineError, CalamineWorkbook  # here, since a bare GPU machine may lack it

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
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
                yield table, chain([row] if headless else [], rows)
                break


def _json_lines(path: Path, _: IsHeader) -> Iterator[Stream]:
    records = {}
    for number, line in enumerate(_lines(path), start=1):
        with suppress(ValueError, RecursionError):
            records[number] = json.loads(line.strip() or "{}", parse_int=str, parse_float=str, parse_constant=_constant)
        if not isinstance(records.get(number), dict):
            raise SentifuseError(f"{path}, line {number}: this is no JSON object. Write one whole object a line.")
        records[number] = {column_name(_as_text(key)): _as_text(value) for key, value in records[number].items()}
    if titles := list(dict.fromkeys(chain.from_iterable(records.values()))):
        rows = (Row(number, [record.get(title, "") for title in titles]) for number, record in records.items())
        yield Table(path, ",", titles), rows


def _constant(name: str) -> str | None:
    """NaN is what pandas writes for a cell with no value."""
    return None if name == "NaN" else name


def _as_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # JSON can spell half an emoji, which no file or encoder takes.
    return "" if value is None else str(value).strip().encode(errors="replace").decode()


def _whole_rows(table: Table, rows: Iterable[Row]) -> Iterator[Row]:
    """Those that hold anything, each with a cell for every column."""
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
        yield row
