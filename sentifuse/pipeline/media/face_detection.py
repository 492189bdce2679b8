"""Finding faces in a frame, with OpenCV."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from sentifuse.pipeline.media import Image
from sentifuse.pipeline.media.face_tracking import MAX_GROWTH, Face, prominent

SEARCH_LINES = 240
MARGIN = 1.3  # a crop's side over the detector's box, which leaves out chin and brow


class FaceFinder:
    def __init__(self, size: int) -> None:
        self.size = size
        # Python reads the file: on Windows, OpenCV opens none under a path that is not ASCII.
        text = (Path(cv2.__file__).parent / "data" / "haarcascade_frontalface_default.xml").read_text(encoding="utf-8")
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        self.cascade = cv2.CascadeClassifier()
        self.cascade.read(storage.getFirstTopLevelNode())

    def in_each(self, frames: Iterable[Image], search_every: int) -> Iterator[list[Face[Image]]]:
        """Yield the faces in each frame.

        Once two frames in a row agree, faces are looked for only near where they were. The whole frame is searched
        again every `search_every` frames, and whenever a face is lost.
        """
        known: list[Face[Image]] = []
        settled = False  # one search alone may have missed someone
        for number, frame in enumerate(frames):
            faces = self(frame, near=known) if settled and number % search_every else []
            yield (faces := faces if faces and len(faces) >= len(known) else self(frame))
            settled, known = len(prominent(faces)) == len(known) > 0, prominent(faces)

    def __call__(self, image: Image, near: Sequence[Face[Image]] = ()) -> list[Face[Image]]:
        """Find the faces in an image, each with its square crop. `near` limits the search to those places and sizes."""
        scale = min(1.0, SEARCH_LINES / min(image.shape[:2]))
        grey = cv2.resize(
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        smallest = largest = 0  # no limit
        if near:
            # Blanked rather than cropped: the detector passes over that at once, and tries the same boxes as before.
            grey, whole = np.zeros_like(grey), grey
            for face in near:
                around = tuple(
                    slice(max(0, round((c - face.side) * scale)), round((c + face.side) * scale))
                    for c in (face.y, face.x)
                )
                grey[around] = whole[around]
            sides = [face.side * scale for face in near]
            smallest, largest = int(min(sides) / MAX_GROWTH), int(max(sides) * MAX_GROWTH)
        boxes = self.cascade.detectMultiScale(
            grey, scaleFactor=1.1, minNeighbors=4, minSize=(smallest, smallest), maxSize=(largest, largest)
        )
        faces = []
        for box in sorted(map(tuple, boxes)):
            left, top, side, _ = (float(value) / scale for value in box)
            x, y = left + side / 2, top + side / 2
            crop = cv2.getRectSubPix(image, (round(side * MARGIN),) * 2, (x, y))
            crop = cv2.resize(crop, (self.size, self.size), interpolation=cv2.INTER_AREA)
            faces.append(Face(x, y, side, np.asarray(crop, dtype=np.uint8)))
        return faces
