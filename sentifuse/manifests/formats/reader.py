"""Reading a table in any format that we know, as people save it: with titles, empty rows and repeated headers."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.delimited import read_delimited
from sentifuse.manifests.formats.elan import read_elan
from sentifuse.manifests.formats.json_lines import read_json_lines
from sentifuse.manifests.formats.parsing import IsHeader, Stream, explaining_errors
from sentifuse.manifests.formats.subtitles import read_subtitles
from sentifuse.manifests.formats.tables import (
    ELAN,
    JSON_LINES,
    SUBTITLES,
    WORKBOOKS,
    Row,
    Table,
    column_name,
    is_delimited,
)
from sentifuse.manifests.formats.workbooks import read_workbook
from sentifuse.manifests.media import SUFFIXES

MOST_BYTES = 2**30
RECORDING = "a recording"
OTHER_FORMATS = {
    suffix: name
    for name, suffixes in {
        RECORDING: " ".join(SUFFIXES),
        "JSON": ".json",
        "a subtitle file": ".ass .sbv",
        "Weka's ARFF": ".arff",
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
    "Tables are read as CSV, TSV, workbooks (.xlsx, .xls, .ods), JSON Lines (.jsonl), subtitles (.srt, .vtt) "
    "or ELAN files (.eaf). Save it as one of those."
)
READERS = {WORKBOOKS: read_workbook, JSON_LINES: read_json_lines, SUBTITLES: read_subtitles, ELAN: read_elan}


class NoHeader(SentifuseError):
    """No line of a table names the columns that are needed."""


def read_table(path: Path, is_header: IsHeader, needs: str, may_be_empty: bool = False) -> Table:
    """Read the rows below the first line that `is_header` accepts. `needs` tells the user what that takes."""
    first, *others = read_tables(path, is_header, needs, may_be_empty)
    if others:
        raise SentifuseError(f"{path} has such a table in '{first.sheet}' and in '{others[0].sheet}'. Keep one sheet.")
    return first


def read_tables(path: Path, is_header: IsHeader, needs: str, may_be_empty: bool = False) -> list[Table]:
    """Like `read_table`, but return a table for each sheet of a workbook that has one."""
    tables = []
    for table, rows in _streams(path, is_header, needs):
        table.rows.extend(rows)
        tables.append(table)
    if not may_be_empty and not any(table.rows for table in tables):
        raise SentifuseError(f"{path} has no rows below its header. Add one for each utterance.")
    return [table for table in tables if table.rows] or tables[:1]


def stream_table(path: Path, is_header: IsHeader, needs: str) -> Stream:
    """Like `read_table`, but CSV is read one row at a time, and no row is kept."""
    if is_delimited(path):
        return _streams(path, is_header, needs)[0]
    table = read_table(path, is_header, needs, may_be_empty=True)
    return table, iter(table.rows)


def _streams(path: Path, is_header: IsHeader, needs: str) -> list[Stream]:
    if (name := OTHER_FORMATS.get(path.suffix.lower())) and path.is_file():
        more = " `sentifuse segment` makes one of its utterances." if name == RECORDING else ""
        raise SentifuseError(f"{path} is {name}, not a table. {FORMATS_READ}{more}")
    read = next((read for suffixes, read in READERS.items() if path.suffix.lower() in suffixes), read_delimited)
    with explaining_errors(path):
        if path.stat().st_size > MOST_BYTES:
            raise SentifuseError(f"{path} is larger than {MOST_BYTES // 2**30} GB. Split it, or leave columns out.")
        streams = [
            (table, _whole_rows(table, rows)) for table, rows in read(path, is_header) if is_header(table.header)
        ]
    if not streams:
        raise NoHeader(f"{path}: no header row found. {needs}")
    return streams


def _whole_rows(table: Table, rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows that hold anything, each padded to have a cell for every column."""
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
