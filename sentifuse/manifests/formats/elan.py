"""Reading ELAN's annotation files: a row for each annotation of a tier of speech, and a column for each other tier."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from sentifuse.errors import SentifuseError
from sentifuse.manifests.formats.parsing import IsHeader, Stream
from sentifuse.manifests.formats.tables import column_name
from sentifuse.manifests.formats.timed import Timed, timed_table

CODES = ("label", "sentiment", "score", "emotion", "valence", "arousal")  # a tier of such a name holds no speech
SPEECH = "utterance"  # the column of the speech. It gives way to a dependent tier called `text` or `transcript`

Annotation = tuple[int, int, str]  # start and end in milliseconds, and value


class Tier(NamedTuple):
    name: str
    participant: str
    root: str  # the tier that it depends on in the end, or itself
    has_vocabulary: bool
    annotations: list[Annotation]

    @property
    def title(self) -> str:
        """Its name without the participant's, as in emotion@Anna or Anna-emotion."""
        name = self.name.partition("@")[0]
        for owner in filter(None, (self.participant, self.root)):
            parts = [name.removeprefix(owner + mark).removesuffix(mark + owner) for mark in "-_ "]
            name = min(parts, key=len) or name
        return name


def read_elan(path: Path, _: IsHeader) -> Iterator[Stream]:
    import pympi  # here, since few tables need it

    path.stat()
    try:
        document = pympi.Elan.Eaf(path, suppress_version_warning=True)
        tiers = [tier for name in document.tiers if (tier := _tier(document, name)).annotations]
    except Exception:  # the library raises this very class
        raise SentifuseError(f"{path} can't be read as an ELAN file. Open it in ELAN, and save it again.") from None
    speech = _speech_tiers(path, tiers) or _untranscribed(tiers)
    rows = [(tier, annotation) for tier in speech for annotation in tier.annotations]
    starts, ends = (np.array([annotation[n] for _, annotation in rows]) for n in (0, 1))
    values: list[dict[str, list[str]]] = [defaultdict(list) for _ in rows]
    for tier in (tier for tier in tiers if tier not in speech):
        owners = [own for own in speech if own.name == tier.root or own.participant == tier.participant != ""]
        may_own = np.array([not owners or own in owners for own, _ in rows], bool)
        for start, end, value in tier.annotations:
            # A code belongs to each utterance that it covers for the most part, or that it lies in for the most part.
            shared = np.minimum(ends, end) - np.maximum(starts, start)
            is_same = may_own & (starts == start) & (ends == end)
            is_in = is_same if is_same.any() else may_own & (2 * shared > np.minimum(ends - starts, end - start))
            for row in np.flatnonzero(is_in):
                values[row][tier.title].append(value)

    media: dict[str, str] = next(iter(document.media_descriptors), {})
    name = PurePosixPath(unquote(media.get("MEDIA_URL", "")).replace("\\", "/")).stem or path.stem
    origin = int(media.get("TIME_ORIGIN", 0))  # where in the recording the annotations' clock starts
    entries = (
        Timed(
            start + origin,
            end + origin,
            {SPEECH: text, "speaker": tier.participant or (tier.name if len(speech) > 1 else "")}
            | {title: _joined(title, own) for title, own in more.items()},
        )
        for (tier, (start, end, text)), more in zip(rows, values, strict=True)
    )
    yield timed_table(path, name, entries)


def _joined(title: str, values: list[str]) -> str:
    """Several words are a sentence. The same code twice is that code."""
    return " ".join(dict.fromkeys(values) if column_name(title) in CODES else values).strip()


def _speech_tiers(path: Path, tiers: list[Tier]) -> list[Tier]:
    """The independent tiers, without those that hold codes or repeat the times of an earlier one."""
    speech: list[Tier] = []
    spans: set[tuple[int, int]] = set()
    for tier in tiers:
        own = {annotation[:2] for annotation in tier.annotations}
        if tier.root == tier.name and not (tier.has_vocabulary or column_name(tier.title) in CODES or own <= spans):
            if other := next((t for t in speech if t.participant == tier.participant != ""), None):
                raise SentifuseError(
                    f"{path}: either of the tiers '{other.name}' and '{tier.name}' may hold the speech of "
                    f"{tier.participant}. In ELAN, make the other depend on it, or give the other a vocabulary."
                )
            speech.append(tier)
            spans |= own
    return speech


def _untranscribed(tiers: list[Tier]) -> list[Tier]:
    """In a file with codes alone, the first tier of each participant gives the utterances' times."""
    first = {tier.participant: tier for tier in reversed(tiers) if tier.root == tier.name}
    return [tier._replace(annotations=[(*one[:2], "") for one in tier.annotations]) for tier in first.values()]


def _tier(document: Any, name: str) -> Tier:
    aligned, referring, attributes, _ = document.tiers[name]
    root = name
    for _ in document.tiers:
        root = document.tiers[root][2].get("PARENT_REF") or root
    times, last = {}, 0
    for slot, time in document.timeslots.items():  # a word within an utterance may have no time of its own
        times[slot] = last = last if time is None else time

    def span(id_: str) -> tuple[int, int]:
        own, refers, *_ = document.tiers[document.annotations[id_]]
        return (times[own[id_][0]], times[own[id_][1]]) if id_ in own else span(refers[id_][0])

    values = {id_: entry[2] for id_, entry in aligned.items()} | {id_: entry[1] for id_, entry in referring.items()}
    kind = document.linguistic_types.get(attributes.get("LINGUISTIC_TYPE_REF"), {})
    annotations = [(*span(id_), " ".join(value.split())) for id_, value in values.items()]
    return Tier(
        name,
        attributes.get("PARTICIPANT") or name.partition("@")[2],
        root,
        "CONTROLLED_VOCABULARY_REF" in kind,
        sorted(annotations, key=lambda annotation: annotation[0]),
    )
