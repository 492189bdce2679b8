"""Action units, emotions and head pose from py-feat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from typing import Any

import numpy as np

from sentifuse.cache.shards import Array, Views
from sentifuse.errors import SentifuseError
from sentifuse.manifests.media import Clip
from sentifuse.numerics.pooling import pool_steps
from sentifuse.pipeline.encoders.pyfeat_import import import_pyfeat
from sentifuse.pipeline.media.face_tracking import Face, follow_face
from sentifuse.pipeline.settings import ClipSettings

LINES = 360
FRAMES_PER_BATCH = {"cpu": 4, "gpu": 32}
BOX = ["FaceRectX", "FaceRectY", "FaceRectWidth"]
POSE = ["Pitch", "Roll", "Yaw"]


@dataclass(frozen=True, kw_only=True)
class PyFeatSettings(ClipSettings):
    name = "pyfeat"
    reads = "video"
    rows_per_task = 2

    rate: float = 2.0
    revision: str = ""  # py-feat's release, which decides its weights. Empty means the one installed at first use.

    def load(self) -> "PyFeatExtractor":
        return PyFeatExtractor(self)


class PyFeatExtractor:
    def __init__(self, settings: PyFeatSettings) -> None:
        from unittest.mock import patch

        import huggingface_hub
        import torch

        from sentifuse.device import BatchSize, default_device

        if settings.revision not in ("", installed := version("py-feat")):
            raise SentifuseError(
                f"This feature is made with py-feat {settings.revision}, but {installed} is installed. "
                f"Install py-feat=={settings.revision}, or set `revision: {installed}` to encode every clip again."
            )
        self.settings = settings
        self.frames = BatchSize(device := default_device(), **FRAMES_PER_BATCH)
        feat, download = import_pyfeat(), huggingface_hub.hf_hub_download

        def into_hf_home(*arguments: Any, **options: Any) -> Any:  # py-feat asks for its own package's folder
            options.pop("cache_dir", None)
            return download(*arguments, **options)

        try:
            # py-feat turns gradients off for good; leaving this block restores them.
            with torch.no_grad(), patch.object(huggingface_hub, "hf_hub_download", into_hf_home):
                self.detector = feat.Detectorv2(device=device.type, identity_model=None, amp=False)
        except OSError as error:
            raise SentifuseError(f"Can't load py-feat's weights: {error}") from None
        self.columns = [*self.detector.multitask.au_names, *self.detector.multitask.emotion_names, *POSE]

    def read(self, turns: Sequence[Clip]) -> Array:
        no_face = np.full(len(self.columns), np.nan, dtype=np.float32)
        rows = self.frames.run(
            lambda size: [row for clip in turns for row in follow_face(self._faces(clip, size), clip.side)]
        )
        return np.stack([no_face if row is None else row for row in rows])

    def encode(self, inputs: Sequence[Array]) -> list[Views]:
        return [pool_steps(steps, self.settings.pooling) for steps in inputs]

    def _faces(self, clip: Clip, batch_size: int) -> Iterator[list[Face[Array]]]:
        import torch

        from sentifuse.pipeline.media.decoding import read_frames

        frames = read_frames(clip, self.settings.rate, LINES)
        while images := list(islice(frames, batch_size)):
            batch = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
            found = self.detector.detect(batch, data_type="tensor", batch_size=len(images), progress_bar=False)
            # One row a face, and one row of NaN for a frame with none.
            numbers = found["frame"].to_numpy()
            boxes, values = (found[columns].to_numpy(dtype=np.float32) for columns in (BOX, self.columns))
            for number in range(len(images)):
                rows = (numbers == number) & np.isfinite(boxes).all(axis=1) & (boxes[:, 2] > 0)
                yield [
                    Face(left + side / 2, top + side / 2, side, row)
                    for (left, top, side), row in zip(boxes[rows], values[rows], strict=True)
                ]
