"""Finding each utterance's clip."""

import os
import unicodedata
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
MOST_SPLIT_FOLDERS = 20
TRAITS = ("mute", "tracks", "gaps", "late")  # the flags of MediaInfo


@dataclass(frozen=True, slots=True)
class Clip:
    """A file or a span of one, with the channel and the face to use. The fields are those of an `Utterance`."""

    path: Path
    start: float | None = None
    end: float | None = None
    channel: int = 0
    side: str = ""


@dataclass(frozen=True, slots=True)
class MediaInfo:
    """The properties of a media file that decide how it is read."""

    seconds: float = 0.0  # as its header states
    mute: bool = False
    tracks: bool = False  # it has several of sound
    gaps: bool = False  # in its sound
    late: bool = False  # its sound starts after its picture

    def __str__(self) -> str:
        return " ".join([f"{self.seconds:.2f}", *(name for name in TRAITS if getattr(self, name))])

    @classmethod
    def parse(cls, text: str) -> "MediaInfo":
        seconds, *traits = text.split() or ["0"]
        return cls(float(seconds), *(name in traits for name in TRAITS))


def without_media_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and f"{dot}{suffix}".lower() in SUFFIXES else name


class MediaFolder:
    """Finds the files that the label table names, or that are named after its ids. docs/data.md lists the layouts."""

    def __init__(self, root: Path, suffixes: tuple[str, ...] = SUFFIXES) -> None:
        self.root, self.suffixes = root, suffixes
        self.searched: set[Path] = set()  # a change to any of these folders may change what is found
        self._by_name: dict[Path, dict[str, list[Path]]] = {}

    def find_all(self, utterances: Iterable[Utterance]) -> dict[str, Clip]:
        """The clip of each utterance that has one, by id."""
        found: dict[str, Clip] = {}
        dialogues: dict[str, list[Utterance]] = defaultdict(list)
        for u in utterances:
            if not u.media:
                dialogues[u.dialogue].append(u)
            elif path := self._named(u.media):
                found[u.id] = Clip(path, u.start, u.end, u.channel, u.side)
        for base in (self.root / "Raw", self.root) if dialogues else ():
            folders = {
                folder: split_named_in(name) for name, folder in self._folders(base).items() if name not in dialogues
            }
            # Hundreds of folders such as train_0001 are dialogues, and no splits.
            for folder, split in folders.items() if sum(map(bool, folders.values())) <= MOST_SPLIT_FOLDERS else ():
                if split:  # a dialogue such as train/0 is looked for in its own alone
                    own = {name.removeprefix(f"{split}/"): turns for name, turns in dialogues.items()}
                    found |= self._find_in(folder, {n: t for n, t in own.items() if n.partition("/")[0] not in SPLITS})
            found |= self._find_in(base, dialogues)
        return found

    def sound_beside(self, video: Path) -> Path | None:
        alike = self._entries_by_name(video.parent).get(_plain(video.stem), ())
        return next((path for path in alike if path.suffix.lower() in AUDIO_SUFFIXES), None)

    def _named(self, name: str) -> Path | None:
        """The file that a cell names, with or without its suffix, or else in another letter case or Unicode form."""
        self.searched.add((self.root / name).parent)
        exact = (self.root / (name + suffix) for suffix in ("", *self.suffixes))
        if found := next(filter(self._is_file, exact), None):
            return found
        path, (*folders, file) = self.root, Path(name).parts or ("",)  # a whole path's first part replaces the root
        for folder in folders:
            alike = filter(self._is_folder, self._entries_by_name(path).get(_plain(folder), ()))
            path = path / folder if self._is_folder(path / folder) else next(alike, path / folder)
        files = [p for p in self._entries_by_name(path).get(_plain(file), ()) if self._is_media(p)]
        return files[0] if len({p.stem for p in files}) == 1 else None

    def _entries_by_name(self, folder: Path) -> dict[str, list[Path]]:
        """Index a folder by normalised name, and its clips also by their stems. The preferred format comes first."""
        if folder not in self._by_name:
            names = self._by_name[folder] = defaultdict[str, list[Path]](list)
            for path in sorted(self._list(folder), key=self._preference):
                for name in {path.name, path.stem if path.suffix.lower() in self.suffixes else path.name}:
                    names[_plain(name)].append(path)
        return self._by_name[folder]

    def _preference(self, path: Path) -> int:
        return (*self.suffixes, path.suffix.lower()).index(path.suffix.lower())

    def nothing_found(self, utterances: Iterable[Utterance]) -> str:
        """What to tell the user when no utterance has a clip here."""
        first = next(iter(utterances))
        place = first.media or (first.id if first.start is None else first.dialogue) + self.suffixes[0]
        return f"{self.root} holds no clip of the label table. Put {first.id} at {place} in it."

    def name_of(self, path: Path) -> str:
        """A file's path from this folder, as a label table would give it."""
        return str(path).removeprefix(f"{self.root}{os.sep}").replace(os.sep, "/")

    def recordings(self) -> list[Path]:
        """Every media file in this folder and below it. Of one that is there in several formats, the preferred."""
        files = sorted(filter(self._is_media, self.root.rglob("*")), key=lambda path: -self._preference(path))
        return sorted({path.with_suffix(""): path for path in files}.values())

    def unused(self, clips: Collection[Clip]) -> list[Path]:
        """The media files that no utterance uses, in any format."""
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
        rows = [(name, without_media_suffix(u.turn), u) for name, turns in dialogues.items() for u in turns if files]
        # A row's own id, or a turn such as Ses01_F000, may name its file by itself. A bare number would be a guess.
        alone = [[(u.name, u) for _, _, u in rows], [(turn, u) for _, turn, u in rows]]
        alone = [[(name, u) for name, u in pairs if name and not name.isdecimal()] for pairs in alone]
        joined = ([(pattern.format(dialogue=name, turn=turn), u) for name, turn, u in rows] for pattern in FLAT_NAMES)
        for flat in map(dict, (*(pairs for pairs in alone if len(dict(pairs)) == len(pairs)), *joined)):
            flat = {name: u for name, u in flat.items() if name != u.dialogue}
            own += [(flat[name], files[stem]) for name, stem in match_names(flat, files, base).items()]
        for dialogue, name in match_names(dialogues, folders, base).items():
            turns, clips = {without_media_suffix(u.turn): u for u in dialogues[dialogue]}, self._files(folders[name])
            own += [(turns[turn], clips[stem]) for turn, stem in match_names(turns, clips, folders[name]).items()]
        return found | {u.id: Clip(path, channel=u.channel, side=u.side) for u, path in own}

    def _is_media(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes and not path.name.startswith("._") and self._is_file(path)

    def _files(self, folder: Path) -> dict[str, Path]:
        files = filter(self._is_media, self._list(folder))
        return {path.stem: path for path in sorted(files, key=lambda path: -self._preference(path))}

    def _folders(self, folder: Path) -> dict[str, Path]:
        return {path.name: path for path in self._list(folder) if self._is_folder(path)}

    def _list(self, folder: Path) -> list[Path]:
        self.searched.add(folder)
        return sorted(folder.iterdir()) if self._is_folder(folder) else []

    def _is_file(self, path: Path) -> bool:
        return os.path.isfile(path)  # noqa: PTH113 - it is false, and no error, for a name that no file could have

    def _is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)  # noqa: PTH112


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class ListedFolder(MediaFolder):
    """A media folder that is simulated from a list of paths, for a machine that does not have the files."""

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
