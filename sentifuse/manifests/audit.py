"""What a corpus holds, and what is wrong with it. None of this needs an encoder."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sentifuse.manifests.grouping import tie_values
from sentifuse.manifests.media import Clip
from sentifuse.manifests.order import out_of_time
from sentifuse.manifests.utterances import SPLITS, Manifest, Utterance

SHORTEST_SECONDS = 0.25
SILENT_DECIBELS = -60
MOST_LOST_SECONDS, MOST_LOST_SHARE = 0.5, 0.1
OVERRUN_SECONDS = 0.1  # by which a cut may pass the end of its recording unremarked
# Letters a second. People say about 13, and an ideograph takes as long as three.
FASTEST, SLOWEST, PAUSE_SECONDS = 35, 2, 4
IDEOGRAPH = re.compile("[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")
GIVEAWAY_CORRELATION, FEWEST_ROWS = 0.9, 10

Finding = tuple[str, str]  # the kind, and the case


class ClipStats(NamedTuple):
    """Measurements of one clip. A value is NaN if the clip lacks the track that it needs."""

    seconds: float
    decibels: float  # of the loudest 50 ms, below full scale
    faces: float  # the median count in the first frames that show any
    lost_seconds: float  # that the file claims to have, and lacks


@dataclass(frozen=True)
class Audit:
    splits: dict[str, dict[str, str]]  # split -> title -> figure
    findings: dict[str, list[str]]  # kind -> cases
    reading: list[str]  # how the table was understood

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        stats: Mapping[str, ClipStats],
        findings: Sequence[Finding],
        cuts: Mapping[str, Clip],
        columns: Sequence[str],
    ) -> "Audit":
        """Run the checks. `findings` are the caller's own, about files, and `columns` describes the columns' roles."""
        by_kind = defaultdict(list)
        of_clips, of_times = _of_clips(stats, cuts), _of_times(manifest, stats, cuts)
        for kind, case in (*findings, *of_clips, *of_times, *_of_transcripts(manifest, stats), *_of_labels(manifest)):
            by_kind[kind].append(case)
        splits = {split: [u for u in manifest if u.split == split] for split in SPLITS}
        summaries = {split: _summary(manifest, rows, stats) for split, rows in splits.items() if rows}
        return cls(summaries, dict(by_kind), [*columns, context_and_cuts(manifest, len(cuts))])

    @property
    def titles(self) -> list[str]:
        return list(dict.fromkeys(title for figures in self.splits.values() for title in figures))

    def lines(self, most_cases: int) -> Iterator[str]:
        yield from (*self.reading, "")
        for title in ("", *self.titles):
            figures = (figures.get(title, "") if title else split for split, figures in self.splits.items())
            yield f"{title:{max(30, *map(len, self.titles))}}" + "".join(f"{figure:>20}" for figure in figures)
        yield ""
        for kind, cases in self.findings.items():
            yield f"{kind}: {len(cases)}"
            yield from (f"  {case}" for case in cases[:most_cases])
            if len(cases) > most_cases:
                yield f"  and {len(cases) - most_cases} more, which --json lists"
        if not self.findings:
            yield "Nothing is wrong."


def context_and_cuts(manifest: Manifest, cuts: int) -> str:
    with_context = sum(bool(manifest.context(position, 1)) for position in range(len(manifest)))
    return f"{with_context} of {len(manifest)} rows have context, and {cuts} are cut from a recording."


def shared_clips(manifest: Manifest, clips: Mapping[str, str]) -> Iterator[Finding]:
    """Find clips that have several transcripts. `clips` gives a hash of each id's clip.

    Rows with the same clip and transcript are no fault: they are one utterance, rated several times.
    """
    texts: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for u in manifest:
        if u.id in clips:
            texts[clips[u.id], u.side].setdefault(u.text, u.id)
    yield from (
        ("one clip with several transcripts", ", ".join(ids.values())) for ids in texts.values() if len(ids) > 1
    )


def in_two_splits(kind: str, manifest: Manifest, names: Mapping[str, str], show_name: bool) -> Iterator[Finding]:
    """Find names that occur in several splits. `names` gives each id's dialogue, speaker or clip."""
    places: dict[str, dict[str, str]] = defaultdict(dict)
    for u in manifest:
        if name := names.get(u.id):
            places[name].setdefault(u.split, u.id)
    for name, ids in places.items():
        if len(ids) > 1:
            where = ", ".join(f"{id_} in {split}" for split, id_ in ids.items())
            yield f"{kind} in two splits", f"{name}: {where}" if show_name else where


def label_leaks(
    manifest: Manifest, feature: str, columns: Sequence[str], vectors: Mapping[str, NDArray[np.float64]]
) -> Iterator[Finding]:
    """Find feature columns that correlate suspiciously well with the label or its sign. Test labels are not used."""
    rows = [u for u in manifest if u.split != "test" and u.is_labelled and u.id in vectors]
    labels = np.hstack(
        [target.encode([manifest.label_of(u, target.name) for u in rows]) for target in manifest.targets]
    )
    for column, values in zip(columns, np.array([vectors[u.id] for u in rows]).T, strict=False):
        closest = max((r for own in labels.T for r in _correlations(values, own)), key=abs, default=0)
        if abs(closest) > GIVEAWAY_CORRELATION:
            yield "feature column that gives the label away", f"{column} of {feature}, with an r of {closest:.2f}"


def _correlations(values: NDArray[Any], labels: NDArray[Any]) -> list[float]:
    """Those of a feature column with one column of the encoded labels, with its rank, and with its sign."""
    known = np.isfinite(values) & np.isfinite(labels)
    x, y = values[known], labels[known]
    if len(x) < FEWEST_ROWS:
        return []
    pairs = [(x, y), (_ranks(x), _ranks(y)), (x, y > 0), (x, y >= 0), (x, np.sign(y))]
    return [np.corrcoef(a, b)[0, 1] for a, b in pairs if a.min() != a.max() and b.min() != b.max()]


def _ranks(values: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.sort(values).searchsorted(values)


def _summary(manifest: Manifest, rows: Sequence[Utterance], stats: Mapping[str, ClipStats]) -> dict[str, str]:
    figures = {"Utterances": f"{len(rows):,}", "Dialogues": f"{len({u.dialogue for u in rows}):,}"}
    if speakers := {u.speaker for u in rows} - {""}:
        figures["Speakers"] = f"{len(speakers):,}"
    for target in manifest.targets:
        labels = [label for u in rows if (label := manifest.label_of(u, target.name)) is not None]
        own = {"With no label": f"{len(rows) - len(labels):,}"} | (target.describe(labels) if labels else {})
        figures |= {f"{target.name}: {title}" if target.columns else title: figure for title, figure in own.items()}
    if seconds := [stats[u.id].seconds for u in rows if u.id in stats]:
        figures["Minutes of clips"] = f"{sum(seconds) / 60:,.1f}"
        figures["Seconds: least, median, most"] = " / ".join(f"{x:.1f}" for x in np.quantile(seconds, [0, 0.5, 1]))
    return figures


def _of_times(manifest: Manifest, stats: Mapping[str, ClipStats], cuts: Mapping[str, Clip]) -> Iterator[Finding]:
    yield from (
        ("turns whose times go backwards", name) for name, is_out in out_of_time(manifest.utterances).items() if is_out
    )
    for id_, clip in cuts.items():
        if clip.start is not None and clip.end is not None and id_ in stats:  # noqa: SIM102
            if clip.start < 0 or clip.end - clip.start - stats[id_].seconds > OVERRUN_SECONDS:
                yield (
                    "cut clamped to its recording",
                    f"{id_}: {clip.start:g} to {clip.end:g} s gives {stats[id_].seconds:.1f} s",
                )


def _of_clips(stats: Mapping[str, ClipStats], cuts: Collection[str]) -> Iterator[Finding]:
    """Check each clip's length, loudness and faces. A missing track is a fault only if other clips have it."""
    has_audio, has_video = (any(not np.isnan(clip[i]) for clip in stats.values()) for i in (1, 2))
    for id_, (seconds, decibels, faces, lost) in stats.items():
        if (
            id_ not in cuts
            and lost > min(MOST_LOST_SECONDS, 0.5 * (seconds + lost))
            and lost > MOST_LOST_SHARE * (seconds + lost)
        ):
            yield "truncated clip", f"{id_}: {seconds:.1f} s of {seconds + lost:.1f} s"
        if seconds < SHORTEST_SECONDS:
            yield "very short clip", f"{id_}: {seconds:.2f} s"
        faults = {
            "silent clip": decibels < SILENT_DECIBELS,
            "no audio track": has_audio and np.isnan(decibels),
            "no video track": has_video and np.isnan(faces),
            "no face": faces == 0,
            "several faces": faces > 1,
        }
        yield from ((kind, id_) for kind, found in faults.items() if found)


def repeats_in_two_splits(manifest: Manifest, recordings: Mapping[str, str]) -> Iterator[Finding]:
    """Find utterances that are repeated across splits, as when each rater has a row.

    `recordings` gives a hash of each id's clip or ready-made features. A sentence that was recorded again counts as
    another utterance.
    """
    texts = zip(manifest, tie_values(manifest.utterances, "text"), strict=True)
    names = {u.id: f"{recordings.get(u.id, '')} {text}" for u, text in texts if text}
    yield from in_two_splits("same sentence", manifest, names, show_name=False)


def _of_transcripts(manifest: Manifest, stats: Mapping[str, ClipStats]) -> Iterator[Finding]:
    texts = Counter(u.text for u in manifest if u.text)
    for text, count in texts.most_common(1):
        if count > 0.6 * texts.total() and count >= FEWEST_ROWS and not stats:
            yield "one transcript on most rows", f"'{text}' on {count} of {texts.total()}"
    if 2 * (numbers := sum(n for text, n in texts.items() if not any(map(str.isalpha, text)))) > texts.total():
        yield "transcripts with no words", f"{numbers} of {texts.total()}, such as '{texts.most_common(1)[0][0]}'"
    for u in manifest:
        if not u.text:
            yield "empty transcript", u.id
        elif u.id in stats:
            letters, seconds = sum(map(str.isalnum, u.text)) + 2 * len(IDEOGRAPH.findall(u.text)), stats[u.id].seconds
            if not SLOWEST * (seconds - PAUSE_SECONDS) <= letters <= FASTEST * max(seconds, 1):
                fault = "long" if letters > FASTEST * seconds else "short"
                yield f"transcript far too {fault} for its clip", f"{u.id}: {len(u.text)} characters in {seconds:.1f} s"


def _of_labels(manifest: Manifest) -> Iterator[Finding]:
    for target in manifest.targets:
        if labels := {u.id: label for u in manifest if (label := manifest.label_of(u, target.name)) is not None}:
            yield from target.suspects(labels)
    by_fold = manifest.changed(replace(u, split=f"fold {u.fold}") for u in manifest if u.fold)
    for kind, case in in_two_splits("speaker", by_fold, {u.id: u.speaker for u in by_fold}, show_name=True):
        yield kind.replace("splits", "folds"), case
    for role in ("dialogue", "speaker"):
        yield from in_two_splits(role, manifest, {u.id: getattr(u, role) for u in manifest}, show_name=True)
