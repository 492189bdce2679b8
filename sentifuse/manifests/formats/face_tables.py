"""The output of OpenFace or py-feat: a table for each clip, with a row for each frame and face."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.reader import read_table
from sentifuse.manifests.formats.tables import Row

EMOTIONS = "anger|disgust|fear|happiness|happy|sadness|sad|surprise|neutral|contempt"
# Action units, emotions, gaze and head pose. Landmarks say where a face is, more than what it shows.
KEPT = re.compile(rf"au\d+(_[rc])?|gaze_.*|pose_.*|pitch|roll|yaw|{EMOTIONS}")
ACROSS = ("x_0", "facerectx", "pose_tx")  # each grows towards the viewer's right
TIMES = ("timestamp", "approx_time")
NEEDS = "OpenFace writes columns such as AU01_r, and py-feat such as AU01."


class FaceTable:
    def __init__(self, path: Path) -> None:
        self.table = read_table(path, lambda header: any(map(KEPT.fullmatch, header)), NEEDS, may_be_empty=True)
        self.tool = "pyfeat_tables" if "facerectx" in self.table.header else "openface"
        self._kept = sorted((name, i) for i, name in enumerate(self.table.header) if KEPT.fullmatch(name))
        self.columns = [name for name, _ in self._kept]

    def steps(self, start: float | None, end: float | None, side: str = "") -> NDArray[np.float32]:
        """The frames of one face: the one on this side, or else the main one. A frame in which it was lost is NaN."""
        rows = self.table.rows
        if start is not None and end is not None:
            rows = [rows[i] for i in np.flatnonzero((start <= self._times) & (self._times < end))]
        rows = self._one_track(rows, side) if "face_id" in self.table.header else self._one_in_each_frame(rows, side)
        steps = np.array([[self.table.number(row, i) for _, i in self._kept] for row in rows], np.float32)
        steps = steps.reshape(-1, len(self.columns))
        steps[[not self._value(row, "success") for row in rows]] = np.nan
        return np.where(np.isfinite(steps), steps, np.float32(np.nan))

    def _one_track(self, rows: list[Row], side: str) -> list[Row]:
        """Choose among OpenFace's numbered faces. The main one is seen most often, and a passer-by is never chosen."""
        tracks = defaultdict(list)
        for row in (row for row in rows if self._value(row, "success")):
            tracks[self._value(row, "face_id")].append(row)
        if not tracks:
            return rows
        chosen = max(tracks, key=lambda face: len(tracks[face]))
        lasting = [face for face in tracks if 4 * len(tracks[face]) >= len(tracks[chosen])]
        if side and len(lasting) > 1:
            chosen = max(lasting, key=lambda face: np.median([self._towards(row, side) for row in tracks[face]]))
        return [row for row in rows if self._value(row, "face_id") == chosen]

    def _one_in_each_frame(self, rows: list[Row], side: str) -> list[Row]:
        """Choose a face in each frame, since py-feat does not number them. The main one is the largest."""
        frames = defaultdict(list)
        for row in rows:
            frames[self._value(row, "frame") if "frame" in self.table.header else row.line].append(row)

        def rank(row: Row) -> float:
            return np.nan_to_num(self._towards(row, side) if side else self._value(row, "facerectwidth"), nan=-np.inf)

        return [max(faces, key=rank) if len(faces) > 1 else faces[0] for faces in frames.values()]

    def _towards(self, row: Row, side: str) -> float:
        if not (name := next((name for name in ACROSS if name in self.table.header), None)):
            raise SentifuseError(
                f"{self.table.path} has several faces, and no column such as x_0 to tell which is on the {side}. "
                "Export the landmarks or the head's pose too."
            )
        return self._value(row, name) * (1 if side == "right" else -1)

    @cached_property
    def _times(self) -> NDArray[np.float64]:
        if not (columns := [self.table.header.index(name) for name in TIMES if name in self.table.header]):
            raise SentifuseError(
                f"{self.table.path} has no column 'timestamp' to cut it by. Give a table for each utterance."
            )
        return np.array([self.table.seconds(row, columns[0]) for row in self.table.rows])

    def _value(self, row: Row, name: str) -> float:
        return self.table.number(row, self.table.header.index(name)) if name in self.table.header else 1.0
