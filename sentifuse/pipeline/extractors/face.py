"""Face features: OpenCV finds the face, and a transformers vision encoder reads the crops."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from sentifuse.cache.shards import Array, Views
from sentifuse.errors import SentifuseError, require
from sentifuse.manifests.media import Clip
from sentifuse.numerics.batching import map_by_length
from sentifuse.numerics.pooling import pool_steps
from sentifuse.pipeline.media import Image
from sentifuse.pipeline.media.face_tracking import follow_face
from sentifuse.pipeline.settings import ClipSettings, EncoderSettings

if TYPE_CHECKING:
    from sentifuse.pipeline.media.face_detection import FaceFinder

CROP_LINES = 480  # frames are cropped at this size at most
PIXELS_PER_BATCH = {"cpu": 4 * 224**2, "gpu": 256 * 224**2}


@dataclass(frozen=True, kw_only=True)
class FaceSettings(ClipSettings, EncoderSettings):
    name = "face"
    reads = "video"
    rows_per_task = 8
    in_recipe_if_set = (*EncoderSettings.in_recipe_if_set, "search_every")

    rate: float = 2.0
    size: int = 224  # a crop's side, in pixels
    search_every: float = 0.0  # seconds between searches of the whole frame, while the faces stay in view

    def __post_init__(self) -> None:
        super().__post_init__()
        require(32 <= self.size <= 1024, "size must be from 32 to 1024")
        require(0 <= self.search_every <= 3600, "search_every must be from 0 to 3600 seconds")

    def load(self) -> "FaceExtractor":
        return FaceExtractor(self)


class FaceExtractor:
    def __init__(self, settings: FaceSettings) -> None:
        import torch
        from transformers.image_processing_base import ImageProcessingMixin

        from sentifuse.device import BatchSize
        from sentifuse.pipeline.encoders.encoder import Encoder, load_pretrained

        self.settings = settings
        # The crops have their size already, so all that we need of the model's processor is its normalisation.
        processor, _ = load_pretrained(ImageProcessingMixin.get_image_processor_dict, settings)
        if processor.get("do_normalize", True) and "image_mean" not in processor:
            raise SentifuseError(f"{settings.model} does not say how it normalises images. Choose another model.")
        normalises = processor.get("do_normalize", True)
        self.mean = torch.tensor(processor["image_mean"] if normalises else 0.0).reshape(-1, 1, 1)
        self.std = torch.tensor(processor["image_std"] if normalises else 1.0).reshape(-1, 1, 1)
        self.encoder = Encoder(settings)
        self.pixels = BatchSize(self.encoder.device, **PIXELS_PER_BATCH)
        takes = inspect.signature(self.encoder.model.forward).parameters
        self.any_size = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}

    @cached_property
    def find(self) -> "FaceFinder":
        """Made on first use, so that crops can be encoded on a machine without OpenCV."""
        import cv2
        import torch

        from sentifuse.pipeline.media.face_detection import FaceFinder

        cv2.setNumThreads(torch.get_num_threads())
        return FaceFinder(self.settings.size)

    def read(self, turns: Sequence[Clip]) -> list[Image | None]:
        from sentifuse.pipeline.media.decoding import read_frames

        rate, crops = self.settings.rate, []
        for clip in turns:
            # A side says that there are several people, and the one that is meant may turn to the camera late.
            search_every = 1 if clip.side else max(1, round(self.settings.search_every * rate))
            crops += follow_face(self.find.in_each(read_frames(clip, rate, CROP_LINES), search_every), clip.side)
        return crops

    def encode(self, inputs: Sequence[Sequence[Image | None]]) -> list[Views]:
        crops = [[crop for crop in frames if crop is not None] for frames in inputs]
        vectors = self.pixels.run(partial(map_by_length, self._vectors, crops, lambda _: self.settings.size**2))
        rows = []
        for frames, found in zip(inputs, vectors, strict=True):
            steps = np.full((len(frames), len(found[0])), np.nan, dtype=np.float32)
            steps[[crop is not None for crop in frames]] = found
            rows.append(self.encoder.split(pool_steps(steps, self.settings.pooling)))
        return rows

    def _vectors(self, crops: list[Image]) -> list[Array]:
        pixels = (self.mean.new_tensor(np.stack(crops)).permute(0, 3, 1, 2) / 255 - self.mean) / self.std
        return list(self.encoder(pixel_values=pixels, **self.any_size).mean(dim=1).cpu().numpy())
