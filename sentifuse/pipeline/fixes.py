"""Fixes that change what some rows hold, with the rows that each can have changed.

A fix's name enters the key of those rows, so they are encoded again and no others are. Never remove or rename an
entry. Where a change reaches every row of an extractor, raise that extractor's `version` instead.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

from sentifuse.manifests.media import MediaInfo
from sentifuse.pipeline.settings import EncoderSettings, FeatureSettings


@dataclass(frozen=True, slots=True)
class ClipTraits:
    """What every machine knows of an utterance's clip, whether or not it has the file."""

    start: float | None  # where it is cut from a recording
    media_info: MediaInfo


@dataclass(frozen=True)
class Fix:
    name: str
    can_change: Callable[
        [FeatureSettings, ClipTraits | None], bool
    ]  # a row of this feature; None where it reads no clip


def _seeks(_: FeatureSettings, traits: ClipTraits | None) -> bool:
    """Select the cuts that start after the first second. The seek for those could land after the cut's start."""
    return traits is not None and traits.start is not None and traits.start > 1


def _has_uneven_sound(settings: FeatureSettings, traits: ClipTraits | None) -> bool:
    """Select sound with gaps, several tracks or a late start. Only the first track was read, and gaps were closed."""
    if traits is None or settings.reads != "audio":
        return False
    return traits.media_info.gaps or traits.media_info.tracks or (traits.media_info.late and traits.start is not None)


def _rounds_a_wide_whisper(settings: FeatureSettings, _: ClipTraits | None) -> bool:
    """Select Whisper-medium and larger ones that are `fast`. They ran in bf16 or int8, which changes their values."""
    if not isinstance(settings, EncoderSettings) or settings.precision != "fast":
        return False
    return bool(re.search("whisper.(medium|large)", settings.model, re.IGNORECASE))


FIXES = (
    Fix("seek before the origin", _seeks),
    Fix("sound by its timestamps and tracks", _has_uneven_sound),
    Fix("wide Whispers in fp32", _rounds_a_wide_whisper),
)


def reader_version(settings: FeatureSettings) -> str:
    """The version of the code that reads this feature's content. Unreadable rows are tried again when it changes."""
    return clip_reader_version() if settings.reads in ("audio", "video") else f"fixes {len(FIXES)}"


@cache
def clip_reader_version() -> str:
    return f"fixes {len(FIXES)}, av {version('av')}"
