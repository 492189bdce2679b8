"""Choosing what a new corpus's splits keep together: as many ties as the data allows, the most important first."""

from collections import Counter
from dataclasses import replace

from sentifuse.manifests.grouping import Tie
from sentifuse.manifests.labels import LabelTable
from sentifuse.manifests.splits import Splitter


def choose_ties(labels: LabelTable, has_recordings: bool) -> tuple[list[Tie], list[Tie]]:
    """Return the ties to keep, and the ties that would leave too few groups to split.

    `has_recordings` says that rows have clips or features of their own, so that a sentence may be said many times.
    """
    base: list[Tie] = [] if labels.is_numbered else ["dialogue"]
    repeats = _repeats(labels, has_recordings)

    def add(kept: list[Tie], candidates: list[Tie]) -> list[Tie]:
        for tie in candidates:
            kept = [*kept, tie] if _can_add(labels, kept, tie) else kept
        return kept

    has_speakers = any(u.speaker for u in labels.utterances)
    if has_speakers and "speaker" in labels.chosen:
        kept = add(["speaker"], [*repeats, *base])
    else:
        kept = add([], repeats)
        if has_speakers and _can_keep_speakers_apart(labels, kept):
            kept = add([*kept, "speaker"], base)
        else:
            kept = add(base, repeats)
    wanted: list[Tie] = ["speaker"] if has_speakers else []
    return kept, [tie for tie in (*wanted, *base, *repeats) if tie not in kept]


def _repeats(labels: LabelTable, has_recordings: bool) -> list[Tie]:
    """The tie that joins the rows of one utterance, in case each rater has a row."""
    if "media" in labels.roles:
        return ["clip"] if "dialogue" in labels.roles else []
    if "text" not in labels.roles or (has_recordings and not labels.has_raters):
        return []
    if 2 * max(Counter(u.text for u in labels.utterances).values()) > len(labels.utterances):
        return []  # that is a placeholder, and no sentence
    dialogues = len({u.dialogue for u in labels.utterances})
    joins_dialogues = len(labels.groups(["dialogue", "text"]).members) < dialogues
    return ["text"] if dialogues == len(labels.utterances) or joins_dialogues else []


def _can_add(labels: LabelTable, kept: list[Tie], tie: Tie) -> bool:
    joins_nothing = len(labels.groups([*kept, tie]).members) == len(labels.groups(kept).members)
    return joins_nothing or _can_split(labels, [*kept, tie])


def _can_split(labels: LabelTable, ties: list[Tie]) -> bool:
    """Whether these ties leave groups that are small enough to draw splits from, or folds if the splits are given."""
    groups = labels.groups(ties, labels.groups(ties).to_record())
    if not (splitter := groups.splitter()).shares:
        splitter = Splitter([replace(u, split="") for u in labels.utterances], groups.names)
    return splitter.can_fill_shares()


def _can_keep_speakers_apart(labels: LabelTable, kept: list[Tie]) -> bool:
    """Whether to group by speaker. If the table's own splits share speakers, its scores are about those speakers."""
    speakers = labels.groups(["speaker"])
    given = [row for row, u in enumerate(labels.utterances) if u.split]
    is_shared = not speakers.splitter().shares and speakers.find_leak(labels.utterances, given)
    return not is_shared and _can_split(labels, [*kept, "speaker"])
