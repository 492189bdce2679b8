"""Predictions as a page that plays the recording, with a chart of each target over time, and the transcript."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sentifuse
from sentifuse.manifests.media import VIDEO_SUFFIXES, Clip
from sentifuse.report.rendering import link_to, templates
from sentifuse.targets.base import Target

UNTIMED_SECONDS = 3  # the width of an utterance that has no clip
COLOURS = ("#1f5f8b", "#c2410c", "#15803d", "#a21caf", "#a16207", "#0e7490", "#b91c1c", "#4338ca", "#57534e", "#be185d")


class Point(NamedTuple):
    """One target's prediction for one utterance."""

    shown: str  # as the transcript gives it
    name: str  # the class or flag whose probability `seeds` are. Empty for a score
    seeds: Sequence[float]
    explanation: Mapping[str, Any]  # its baseline, contributions and words


class Line(NamedTuple):
    """One utterance."""

    speaker: str
    text: str
    clip: Clip | None
    points: Sequence[Point]  # one for each target, or none if there was nothing to go on
    missing: Mapping[str, str]


class Series(NamedTuple):
    """SVG paths, in seconds across and in the target's units upwards."""

    name: str
    colour: str
    means: str
    spreads: str


class Chart(NamedTuple):
    title: str
    low: float
    high: float
    series: list[Series]
    trend: str  # a path through a score's means


@dataclass(frozen=True)
class Timeline:
    title: str
    run: str
    targets: Sequence[Target]
    lines: Sequence[Line]

    def render(self, page: Path) -> str:
        """`page` is where it will be saved, since it points to the recordings from there."""
        files = list(dict.fromkeys(line.clip.path for line in self.lines if line.clip))
        numbers = {path: number for number, path in enumerate(files)}
        data = {
            "files": [link_to(path, page) for path in files],
            "seconds": self.seconds,
            "targets": [target.name for target in self.targets],
            "lines": [
                {
                    "place": place,
                    "clip": line.clip and [numbers[line.clip.path], line.clip.start, line.clip.end],
                    "points": [point._asdict() for point in line.points],
                    "missing": line.missing,
                }
                for line, place in zip(self.lines, self.places, strict=True)
            ],
        }
        environment = templates()
        script = environment.get_template("timeline.js").render()
        return environment.get_template("timeline.html").render(
            timeline=self,
            data=_rounded(data),
            has_video=any(path.suffix.lower() in VIDEO_SUFFIXES for path in files),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            clock=clock,
            version=sentifuse.__version__,
        )

    @cached_property
    def places(self) -> list[tuple[float, float]]:
        """Each line's start and end on the time axis. Several files lie one after another."""
        stretches = [
            (clip.path, clip.start or 0, clip.end or UNTIMED_SECONDS)
            if (clip := line.clip)
            else (n, 0, UNTIMED_SECONDS)
            for n, line in enumerate(self.lines)
        ]
        lengths: dict[object, float] = defaultdict(float)
        for file, _, end in stretches:
            lengths[file] = max(lengths[file], end)
        offsets = dict(zip(lengths, np.cumsum([0, *lengths.values()]).tolist(), strict=False))
        return [(offsets[file] + max(start, 0), offsets[file] + end) for file, start, end in stretches]

    @property
    def seconds(self) -> float:
        return max(end for _, end in self.places)

    def chart(self, number: int) -> Chart:
        target = self.targets[number]
        pairs = zip(self.places, self.lines, strict=True)
        points = sorted(((place, line.points[number]) for place, line in pairs if line.points), key=lambda x: x[0])
        values = [value for _, point in points for value in point.seeds]
        margin = 0.08 * (max(values) - min(values)) or 1
        low, high = (0, 1) if target.names else (min(values) - margin, max(values) + margin)
        series = []
        for index, name in enumerate(target.names or [""]):
            if own := [(*place, point.seeds) for place, point in points if point.name == name]:
                means = "".join(f"M{a:.2f} {np.mean(seeds):.5g}H{b:.2f}" for a, b, seeds in own)
                spreads = "".join(f"M{a:.2f} {min(x):.5g}H{b:.2f}V{max(x):.5g}H{a:.2f}Z" for a, b, x in own)
                series.append(Series(name, COLOURS[index % len(COLOURS)], means, spreads))
        trend = "M" + "L".join(f"{np.mean(place):.2f} {np.mean(point.seeds):.5g}" for place, point in points)
        title = f"{target.name}: the most probable, and its probability" if target.names else target.name
        return Chart(title, low, high, series, "" if target.names else trend)


def clock(seconds: float) -> str:
    """Such as 2:07.5, or 1:02:07.5."""
    minutes, tenths = divmod(round(10 * max(seconds, 0)), 600)
    return (f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)) + f":{tenths / 10:04.1f}"


def _rounded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _rounded(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.4f}" if abs(value) > 0.1 else f"{value:.3g}") if isinstance(value, float) else value
