"""Fixes that change what some rows hold, with the rows that each can have changed.

A fix's name enters the key of those rows, so they are encoded again and no others are. Never remove or rename an
entry. Where a change reaches every row of an extractor, raise that extractor's `version` instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

from sentifuse.pipeline.settings import FeatureSettings

Cut = tuple[float, float] | None  # start and end in seconds, where the utterance is a stretch of a recording


@dataclass(frozen=True)
class Fix:
    name: str
    can_change: Callable[[FeatureSettings, Cut], bool]


FIXES = (
    # A seek could land after the start of the cut. Nothing seeks within a recording's first second.
    Fix("seek before the origin", lambda _, cut: cut is not None and cut[0] > 1),
)


def reader_version(settings: FeatureSettings) -> str:
    """Names the code that found a row unreadable. Such a row is tried again whenever this changes."""
    return f"fixes {len(FIXES)}" + (f", av {_av_version()}" if settings.reads in ("audio", "video") else "")


@cache
def _av_version() -> str:
    return version("av")
