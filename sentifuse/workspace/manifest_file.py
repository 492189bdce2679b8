"""manifests/utterances.csv: ids, labels and clip hashes. It is all that training needs, and holds no transcript."""

import csv
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.manifests.tables import format_csv, unguard
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.workspace.paths import Workspace

HEADER = ["dialogue", "turn", "split", "label", "speaker", "clip", "file", "group"]
CUT = "-cut"  # after a hash, where the utterance is a stretch of that file


class ClipFile(NamedTuple):
    hash: str
    name: str  # its path from the media folder. Empty in a record of release 0.3.0 or earlier
    is_cut: bool


def record_manifest(workspace: Workspace, manifest: Manifest, clips: Mapping[str, ClipFile]) -> None:
    def cells(u: Utterance) -> list[object]:
        clip = clips.get(u.id, ClipFile("", "", False))
        content = clip.hash + CUT if clip.is_cut else clip.hash
        return [u.dialogue, u.turn, u.split, u.label, u.speaker, content, clip.name, u.group]

    write_file(workspace.utterances, format_csv(HEADER, map(cells, manifest)))


def recorded_manifest(workspace: Workspace) -> Manifest:
    if not workspace.utterances.exists():
        raise SentifuseError(f"{workspace.utterances} does not exist yet. Run `dvc repro`.")
    return Manifest(utterance for utterance, _ in _rows(workspace))


def recorded_clips(workspace: Workspace) -> list[tuple[Utterance, ClipFile]]:
    """After a merge an utterance may be there twice, since git keeps both sides' lines."""
    return [row for row in _rows(workspace) if row[1].hash] if workspace.utterances.exists() else []


def _rows(workspace: Workspace) -> Iterator[tuple[Utterance, ClipFile]]:
    with workspace.utterances.open(encoding="utf-8", newline="") as file:
        for cells in csv.reader(file):
            if len(cells) < HEADER.index("file"):
                raise SentifuseError(f"{workspace.utterances} is damaged. Restore it from git.")
            dialogue, turn, split, label, speaker, clip, name, group = [*map(unguard, cells), "", ""][: len(HEADER)]
            if split != "split":
                utterance = Utterance(
                    dialogue, turn, split, float(label) if label else None, speaker=speaker, group=group
                )
                yield utterance, ClipFile(clip.removesuffix(CUT), name, clip.endswith(CUT))
