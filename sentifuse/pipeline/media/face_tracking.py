"""Following one face through a clip's frames."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Generic, TypeVar

from sentifuse.pipeline.settings import Unreadable

Found = TypeVar("Found")

MAX_MOVE = 1.0  # between sightings, in face widths
MAX_GROWTH = 1.8
LEAST_AREA = 0.1  # of the largest face's. Anything smaller, or more fleeting, is a bystander or a false find


@dataclass(frozen=True)
class Face(Generic[Found]):
    x: float  # of its centre
    y: float
    side: float
    found: Found  # what the extractor wants back if this is the face to follow


def prominent(faces: Sequence[Face[Found]]) -> list[Face[Found]]:
    """The faces of one frame that are large enough to count."""
    return [face for face in faces if face.side**2 >= LEAST_AREA * max(other.side for other in faces) ** 2]


def follow_face(frames: Iterable[Sequence[Face[Found]]], side: str = "") -> list[Found | None]:
    """For each frame, the sighting of one face, or None where it is not seen.

    It is the face that fills the most of the clip, or of those that count, the one furthest to `side`.
    """
    tracks: list[dict[int, Face[Found]]] = []  # frame number -> sighting
    count = 0
    for count, faces in enumerate(frames, start=1):
        moves = sorted(
            (move, t, f)
            for t, track in enumerate(tracks)
            for f, face in enumerate(faces)
            if (move := _move(track[next(reversed(track))], face)) <= MAX_MOVE
        )
        placed: set[int] = set()
        for _, t, f in moves:
            if f not in placed and count - 1 not in tracks[t]:
                tracks[t][count - 1] = faces[f]
                placed.add(f)
        tracks += [{count - 1: face} for f, face in enumerate(faces) if f not in placed]
    if not tracks:
        raise Unreadable("no face found")
    areas = [sum(face.side**2 for face in track.values()) for track in tracks]
    main = tracks[areas.index(max(areas))]
    if side:
        people = (track for track, area in zip(tracks, areas, strict=True) if area >= LEAST_AREA * max(areas))
        main = (min if side == "left" else max)(people, key=lambda track: fmean(face.x for face in track.values()))
    return [main[number].found if number in main else None for number in range(count)]


def _move(before: Face[Found], after: Face[Found]) -> float:
    small, large = sorted((before.side, after.side))
    return math.hypot(after.x - before.x, after.y - before.y) / large if large <= MAX_GROWTH * small else math.inf
