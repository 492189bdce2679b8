"""OpenFace's output: a table for each clip, with a row for each frame and face."""

import re
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sentifuse.errors import SentifuseError
from sentifuse.manifests.tables import Row, read_table

# Action units, gaze and head pose. The hundreds of landmark positions say where a face is, more than what it shows.
KEPT = re.compile(r"au\d+_[rc]|gaze_.*|pose_.*")
NEEDS = "OpenFace writes the columns frame and success, then such as AU01_r."


class OpenFaceTable:
    def __init__(self, path: Path) -> None:
        self.table = read_table(path, lambda header: any(map(KEPT.fullmatch, header)), NEEDS, may_be_empty=True)
        self._kept = sorted((name, i) for i, name in enumerate(self.table.header) if KEPT.fullmatch(name))
        self.columns = [name for name, _ in self._kept]

    def steps(self, start: float | None, end: float | None) -> NDArray[np.float32]:
        """Those of the face that is seen most often. A frame in which it was lost is NaN."""
        rows = self.table.rows
        if start is not None and end is not None:
            rows = [rows[i] for i in np.flatnonzero((start <= self._times) & (self._times < end))]
        if seen := Counter(self._value(row, "face_id") for row in rows if self._value(row, "success")):
            rows = [row for row in rows if self._value(row, "face_id") == seen.most_common(1)[0][0]]
        steps = np.array([[self.table.number(row, i) for _, i in self._kept] for row in rows], np.float32)
        steps = steps.reshape(-1, len(self.columns))
        steps[[not self._value(row, "success") for row in rows]] = np.nan
        return np.where(np.isfinite(steps), steps, np.float32(np.nan))

    @cached_property
    def _times(self) -> NDArray[np.float64]:
        if "timestamp" not in self.table.header:
            raise SentifuseError(
                f"{self.table.path} has no column 'timestamp' to cut it by. Give a table for each utterance."
            )
        return np.array([self._value(row, "timestamp") for row in self.table.rows])

    def _value(self, row: Row, name: str) -> float:
        return self.table.number(row, self.table.header.index(name)) if name in self.table.header else 1.0
