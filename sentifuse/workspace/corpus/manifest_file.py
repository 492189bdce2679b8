"""manifests/utterances.csv: ids, labels and clip hashes. It is all that training needs, and holds no transcript."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sentifuse.errors import SentifuseError
from sentifuse.files import write_file
from sentifuse.manifests.formats.tables import format_csv, unguard
from sentifuse.manifests.media import MediaInfo
from sentifuse.manifests.utterances import Manifest, Utterance
from sentifuse.targets.base import Target
from sentifuse.targets.score import Score
from sentifuse.workspace.paths import Workspace

# The last three are for a sound file beside a mute video. Release 0.3.0 wrote only the columns up to `clip`.
HEADER = ["dialogue", "turn", "split", "label", "speaker", "clip", "file", "holds", "group"]
HEADER += ["sound", "sound_file", "sound_holds"]
# Only where the corpus has folds, or any labels but one score. `labels` is JSON: the first label, then others by name.
MORE = ["fold", "labels"]
CUT = "-cut"  # after a hash, where the utterance is a stretch of that file


class ClipFile(NamedTuple):
    hash: str
    name: str  # its path from the media folder
    is_cut: bool
    media_info: MediaInfo

    def cells(self) -> list[str]:
        return [self.hash + CUT if self.is_cut else self.hash, self.name, str(self.media_info)]

    @classmethod
    def parse(cls, clip: str, name: str, holds: str) -> "ClipFile":
        return cls(clip.removesuffix(CUT), name, clip.endswith(CUT), MediaInfo.parse(holds))


def record_manifest(workspace: Workspace, manifest: Manifest, clips: Mapping[str, Sequence[ClipFile]]) -> None:
    needs_more = any(u.fold or u.other_labels or isinstance(u.label, str) for u in manifest)

    def cells(u: Utterance) -> list[object]:
        clip, sound, *_ = *(file.cells() for file in clips.get(u.id, ())), [""] * 3, [""] * 3
        more = [u.fold, json.dumps([u.label, u.other_labels], ensure_ascii=False)] if needs_more else []
        return [u.dialogue, u.turn, u.split, u.label, u.speaker, *clip, u.group, *sound, *more]

    write_file(workspace.utterances, format_csv(HEADER + MORE if needs_more else HEADER, map(cells, manifest)))


def recorded_manifest(workspace: Workspace, targets: Sequence[Target] = (Score(),)) -> Manifest:
    if not workspace.utterances.exists():
        raise SentifuseError(f"{workspace.utterances} does not exist yet. Run `dvc repro`.")
    return Manifest((u for u, _ in _rows(workspace)), targets=targets).with_fitted_targets()


def recorded_clips(workspace: Workspace) -> list[tuple[Utterance, ClipFile]]:
    """The clips that the manifest records. After a merge an utterance may occur twice, as git keeps both lines."""
    rows = _rows(workspace) if workspace.utterances.exists() else ()
    return [(u, ClipFile.parse(*cells)) for u, files in rows for cells in files if cells[0]]


def _rows(workspace: Workspace) -> Iterator[tuple[Utterance, list[list[str]]]]:
    with workspace.utterances.open(encoding="utf-8", newline="") as file:
        for position, cells in enumerate(csv.reader(file)):
            if len(cells) < HEADER.index("file"):
                raise SentifuseError(f"{workspace.utterances} is damaged. Restore it from git.")
            cells = [*map(unguard, cells), *[""] * (len(HEADER + MORE) - len(cells))]
            dialogue, turn, split, label, speaker = cells[:5]
            if split != "split":
                value, others = json.loads(cells[13]) if cells[13] else (float(label) if label else None, {})
                u = Utterance(
                    dialogue,
                    turn,
                    split,
                    value,
                    speaker=speaker,
                    group=cells[8],
                    position=position,
                    other_labels=others,
                    fold=cells[12],
                )
                yield u, [cells[5:8], cells[9:12]]
