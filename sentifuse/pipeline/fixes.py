"""Fixes that change what some rows hold, with the rows that each can have changed.

A fix's name enters the key of those rows, so they are encoded again and no others are. Never remove or rename an
entry. Where a change reaches every row of an extractor, raise that extractor's `version` instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

from sentifuse.manifests.media import Survey
from sentifuse.pipeline.settings import FeatureSettings


@dataclass(frozen=True, slots=True)
class Stretch:
    """What every machine knows of an utterance's clip, whether or not it has the file."""

    start: float | None  # where it is cut from a recording
    survey: Survey


@dataclass(frozen=True)
class Fix:
    name: str
    can_change: Callable[[FeatureSettings, Stretch | None], bool]  # a row of this feature; None where it reads no clip


def _seeks(_: FeatureSettings, stretch: Stretch | None) -> bool:
    """A seek could land after the start of the cut. Nothing seeks within a recording's first second."""
    return stretch is not None and stretch.start is not None and stretch.start > 1


def _has_uneven_sound(settings: FeatureSettings, stretch: Stretch | None) -> bool:
    """Sound was taken from the first track alone, and run together across gaps."""
    if stretch is None or settings.reads != "audio":
        return False
    return stretch.survey.gaps or stretch.survey.tracks or (stretch.survey.late and stretch.start is not None)


FIXES = (Fix("seek before the origin", _seeks), Fix("sound by its timestamps and tracks", _has_uneven_sound))


def reader_version(settings: FeatureSettings) -> str:
    """Names the code that found a row unreadable. Such a row is tried again whenever this changes."""
    return clip_reader_version() if settings.reads in ("audio", "video") else f"fixes {len(FIXES)}"


@cache
def clip_reader_version() -> str:
    return f"fixes {len(FIXES)}, av {version('av')}"
