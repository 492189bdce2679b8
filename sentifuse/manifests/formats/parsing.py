"""What the readers of the table formats share."""

import datetime
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.tables import Row, Table

HEADER_WITHIN = 30  # lines from the top
# The original release of CH-SIMS has no header row.
SIMS_VIDEO = re.compile(r"video_\d+")
SIMS_HEADER = ["video_id", "clip_id", "text", "label", "label_T", "label_A", "label_V", "annotation", "mode"]

IsHeader = Callable[[list[str]], bool]
Stream = tuple[Table, Iterator[Row]]  # a table without its rows, and its rows


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        with path.open(encoding="utf-8", errors="replace") as file:
            number = next((n for n, line in enumerate(file, start=1) if "\ufffd" in line), 1)
        raise SentifuseError(f"{path}, line {number}: this is not UTF-8 text. Save the table as 'CSV UTF-8'.") from None
    except OSError as error:
        raise SentifuseError(f"{path}: {error.strerror}. Give the path of a table.") from None


def text_lines(path: Path) -> Iterator[str]:
    with explaining_errors(path), path.open(encoding="utf-8-sig") as file:
        yield from file


def is_sims_row(cells: Sequence[str]) -> bool:
    return (
        len(cells) >= len(SIMS_HEADER) and bool(SIMS_VIDEO.fullmatch(cells[0].strip())) and cells[1].strip().isdecimal()
    )


def cell_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # JSON can spell half an emoji, which no file or encoder takes.
    return "" if value is None else str(value).strip().encode(errors="replace").decode()
