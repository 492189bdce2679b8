"""Finding faces in a frame, with OpenCV."""

from pathlib import Path

import cv2
import numpy as np

from sentifuse.pipeline.decoding import Image
from sentifuse.pipeline.tracking import Face

SEARCH_LINES = 240
MARGIN = 1.3  # a crop's side over the detector's box, which leaves out chin and brow


class FaceFinder:
    def __init__(self, size: int) -> None:
        self.size = size
        cascades = Path(cv2.__file__).parent / "data"
        self.cascade = cv2.CascadeClassifier(str(cascades / "haarcascade_frontalface_default.xml"))

    def __call__(self, image: Image) -> list[Face[Image]]:
        """Every face in the image, each with its square crop."""
        scale = min(1.0, SEARCH_LINES / min(image.shape[:2]))
        grey = cv2.resize(
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        faces = []
        for box in sorted(map(tuple, self.cascade.detectMultiScale(grey, scaleFactor=1.1, minNeighbors=4))):
            left, top, side, _ = (float(value) / scale for value in box)
            x, y = left + side / 2, top + side / 2
            crop = cv2.getRectSubPix(image, (round(side * MARGIN),) * 2, (x, y))
            crop = cv2.resize(crop, (self.size, self.size), interpolation=cv2.INTER_AREA)
            faces.append(Face(x, y, side, np.asarray(crop, dtype=np.uint8)))
        return faces
