"""OpenFace's output: a table for each clip, with a row for each frame and face."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sentifuse.errors import SentifuseError
from sentifuse.manifests.tables import Row, Table, read_table

# Action units, gaze and head pose. The hundreds of landmark positions say where a face is, more than what it shows.
KEPT = re.compile(r"au\d+_[rc]|gaze_.*|pose_.*")
NEEDS = "OpenFace writes the columns frame and success, then such as AU01_r."


def read_openface(path: Path) -> Table:
    return read_table(path, lambda header: any(map(KEPT.fullmatch, header)), NEEDS, may_be_empty=True)


def face_steps(table: Table, start: float | None, end: float | None) -> tuple[list[str], NDArray[np.float32]]:
    """The columns, and the steps of the face that is seen most often. A frame in which it was lost is NaN."""
    columns = sorted((name, i) for i, name in enumerate(table.header) if KEPT.fullmatch(name))
    rows = table.rows
    if start is not None and end is not None:
        if "timestamp" not in table.header:
            raise SentifuseError(
                f"{table.path} has no column 'timestamp' to cut it by. Give a table for each utterance."
            )
        rows = [row for row in rows if start <= _value(table, row, "timestamp") < end]
    if seen := Counter(_value(table, row, "face_id") for row in rows if _value(table, row, "success")):
        rows = [row for row in rows if _value(table, row, "face_id") == seen.most_common(1)[0][0]]
    steps = np.array([[table.number(row, i) for _, i in columns] for row in rows], np.float32).reshape(-1, len(columns))
    steps[[not _value(table, row, "success") for row in rows]] = np.nan
    return [name for name, _ in columns], np.where(np.isfinite(steps), steps, np.float32(np.nan))


def _value(table: Table, row: Row, name: str) -> float:
    return table.number(row, table.header.index(name)) if name in table.header else 1.0
