"""Decoding clips, and finding and following the faces in them."""

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]  # (height, width, 3), RGB
