"""Reading Excel and OpenDocument workbooks."""

import io
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.parsing import HEADER_WITHIN, SIMS_HEADER, IsHeader, Stream, cell_text, is_sims_row
from sentifuse.manifests.formats.tables import Row, Table


def read_workbook(path: Path, is_header: IsHeader) -> Iterator[Stream]:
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
        rows = (Row(line, list(map(cell_text, row))) for line, row in enumerate(cells, start=1))
        for row in islice(rows, HEADER_WITHIN):
            titles = SIMS_HEADER if (headless := is_sims_row(row.cells)) else row.cells
            if is_header((table := Table(path, ",", titles, sheet=name if len(sheets) > 1 else "")).header):
                yield table, chain([row] if headless else [], rows)
                break
