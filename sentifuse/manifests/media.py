"""Finding each utterance's clip."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from sentifuse.manifests.ids import match_names
from sentifuse.manifests.splits import split_named_in
from sentifuse.manifests.utterances import SPLITS, Utterance

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".avi", ".m4v", ".mpg", ".mpeg", ".flv", ".wmv", ".3gp", ".mts")
AUDIO_SUFFIXES = (".wav", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".aac", ".aiff", ".wma")
SUFFIXES = VIDEO_SUFFIXES + AUDIO_SUFFIXES  # in order of preference, where a clip lies there in several forms
FLAT_NAMES = ("{dialogue}_{turn}", "{dialogue}-{turn}", "dia{dialogue}_utt{turn}")  # the last is MELD's


@dataclass(frozen=True, slots=True)
class Clip:
    """A file, or a stretch of one, and whom to attend to in it. The fields are those of an `Utterance`."""

    path: Path
    start: float | None = None
    end: float | None = None
    channel: int = 0
    side: str = ""


class MediaFolder:
    """Files that the label table names, or that are named after its ids. docs/data.md lists the layouts."""

    def __init__(self, root: Path, suffixes: tuple[str, ...] = SUFFIXES) -> None:
        self.root, self.suffixes = root, suffixes
        self.searched: set[Path] = set()  # a change to any of these folders may change what is found

    def find_all(self, utterances: Iterable[Utterance]) -> dict[str, Clip]:
        """The clip of each utterance that has one, by id."""
        found: dict[str, Clip] = {}
        dialogues: dict[str, list[Utterance]] = defaultdict(list)
        for u in utterances:
            if not u.media:
                dialogues[u.dialogue].append(u)
                continue
            self.searched.add((self.root / u.media).parent)
            names = (self.root / (u.media + suffix) for suffix in ("", *self.suffixes))
            if path := next(filter(self._is_file, names), None):
                found[u.id] = Clip(path, u.start, u.end, u.channel, u.side)
        for base in (self.root / "Raw", self.root) if dialogues else ():
            for folder in self._folders(base).values():
                if split := split_named_in(folder.name):  # a dialogue such as train/0 is looked for in its own alone
                    own = {name.removeprefix(f"{split}/"): turns for name, turns in dialogues.items()}
                    found |= self._find_in(folder, {n: t for n, t in own.items() if n.partition("/")[0] not in SPLITS})
            found |= self._find_in(base, dialogues)
        return found

    def nothing_found(self, utterances: Iterable[Utterance]) -> str:
        """What to tell the user when no utterance has a clip here."""
        first = next(iter(utterances))
        place = first.media or (first.id if first.start is None else first.dialogue) + self.suffixes[0]
        return f"{self.root} holds no clip of the label table. Put {first.id} at {place} in it."

    def name_of(self, path: Path) -> str:
        """A file's path from this folder, as a label table would give it."""
        return str(path).removeprefix(f"{self.root}{os.sep}").replace(os.sep, "/")

    def unused(self, clips: Collection[Clip]) -> list[Path]:
        """The files that no utterance has, in any form."""
        used = {clip.path.with_suffix("") for clip in clips}
        files = (path for path in self.root.rglob("*") if self._is_media(path))
        return sorted(path for path in files if path.with_suffix("") not in used)

    def _find_in(self, base: Path, dialogues: dict[str, list[Utterance]]) -> dict[str, Clip]:
        found, files, folders = {}, self._files(base), self._folders(base)
        for dialogue, stem in match_names(dialogues, files, base).items():
            for u in dialogues[dialogue]:
                if u.start is not None or len(dialogues[dialogue]) == 1:
                    found[u.id] = Clip(files[stem], u.start, u.end, u.channel, u.side)
        # A file of the utterance's own is taken whole: any times in the table are those that it was cut at.
        own: list[tuple[Utterance, Path]] = []
        for pattern in FLAT_NAMES if files else ():
            flat = {pattern.format(dialogue=name, turn=u.turn): u for name, turns in dialogues.items() for u in turns}
            own += [(flat[name], files[stem]) for name, stem in match_names(flat, files, base).items()]
        for dialogue, name in match_names(dialogues, folders, base).items():
            turns, clips = {u.turn: u for u in dialogues[dialogue]}, self._files(folders[name])
            own += [(turns[turn], clips[stem]) for turn, stem in match_names(turns, clips, folders[name]).items()]
        return found | {u.id: Clip(path, channel=u.channel, side=u.side) for u, path in own}

    def _is_media(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes and not path.name.startswith("._") and self._is_file(path)

    def _files(self, folder: Path) -> dict[str, Path]:
        files = filter(self._is_media, self._list(folder))
        return {path.stem: path for path in sorted(files, key=lambda path: -self.suffixes.index(path.suffix.lower()))}

    def _folders(self, folder: Path) -> dict[str, Path]:
        return {path.name: path for path in self._list(folder) if self._is_folder(path)}

    def _list(self, folder: Path) -> list[Path]:
        self.searched.add(folder)
        return sorted(folder.iterdir()) if folder.is_dir() else []

    def _is_file(self, path: Path) -> bool:
        return path.is_file()

    def _is_folder(self, path: Path) -> bool:
        return path.is_dir()


class ListedFolder(MediaFolder):
    """A media folder as a list of its files gives it, for a machine that does not have them."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        super().__init__(root)
        self._files_listed = set(files)
        self._entries: dict[Path, set[Path]] = defaultdict(set)
        for path in self._files_listed:
            while path != path.parent and path not in self._entries[path.parent]:
                self._entries[path.parent].add(path)
                path = path.parent

    def _list(self, folder: Path) -> list[Path]:
        return sorted(self._entries.get(folder, ()))

    def _is_file(self, path: Path) -> bool:
        return path in self._files_listed

    def _is_folder(self, path: Path) -> bool:
        return path in self._entries
