"""A corpus's clips: those on this machine, and those that it knows only by the hashes that a teammate recorded."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.files import read_json, write_json
from sentifuse.manifests.labels import LabelTable
from sentifuse.manifests.media import SUFFIXES, ListedFolder, MediaFolder, MediaInfo
from sentifuse.manifests.utterances import Manifest
from sentifuse.workspace.config.params import DatasetSettings
from sentifuse.workspace.corpus.manifest_file import ClipFile, recorded_clips
from sentifuse.workspace.corpus.recordings import Files, describe_files, find_recordings
from sentifuse.workspace.corpus.withdrawn import Withdrawals
from sentifuse.workspace.git import git
from sentifuse.workspace.paths import PARAMS_FILE, Workspace
from sentifuse.workspace.stamps import IF_GONE, files_seen


class Clips:
    def __init__(
        self, workspace: Workspace, dataset: DatasetSettings, manifest: Manifest, withdrawals: Withdrawals
    ) -> None:
        assert dataset.media
        self.workspace, self.dataset, self.manifest, self.withdrawals = workspace, dataset, manifest, withdrawals
        self.folder = MediaFolder(locate_media(workspace, dataset.media))
        self.local = find_recordings(self.folder, manifest.utterances, partial(describe_files, workspace.local))
        paths = {source.clip.path for found in self.local.values() for source in (found.video, found.audio)}
        self.watched = {workspace.find(dataset.media), *self.folder.searched, *paths}
        self.recordings = dict(self.local)  # with those that are known only by their hashes
        if len(self.local) < len(manifest) and (remote := self._recorded_files()):
            listed = ListedFolder(self.folder.root, remote)
            self.recordings = find_recordings(listed, manifest.utterances, lambda _: remote) | self.local
        if not self.recordings:
            raise SentifuseError(f"{self.folder.nothing_found(manifest)} Or correct dataset.media in params.yaml.")

    def files(self) -> dict[str, list[ClipFile]]:
        return {
            id_: [
                ClipFile(
                    source.hash, self.folder.name_of(source.clip.path), source.clip.start is not None, source.media_info
                )
                for source in dict.fromkeys((found.video, found.audio))
            ]
            for id_, found in self.recordings.items()
        }

    def remarks(self) -> Iterator[str]:
        if self.folder.root != self.workspace.find(media := self.dataset.media or ""):
            yield f"The workspace has moved, so the clips are taken from {self.folder.root} in place of {media}."
        if remote := len(self.recordings) - len(self.local):
            yield f"The clips of {remote} utterances are not in {self.folder.root}. They are known by their hashes."

    def spare(self) -> list[str]:
        """The names of the files that no utterance uses.

        Withdrawn clips are left out, as the report shows this list.
        """
        names = map(self.folder.name_of, self.folder.unused([found.video.clip for found in self.local.values()]))
        return [name for name in names if not self.withdrawals.holds_clip(name)]

    def _recorded_files(self) -> Files:
        """The clips that a teammate recorded and this machine never had.

        A clip that this machine once had counts as deleted. If all such clips are gone, that is an error.
        """
        rows, paths_seen = recorded_clips(self.workspace), files_seen(self.workspace.hashes)
        seen = set(paths_seen.values())
        if not self.local and (lost := sum(clip.hash in seen for _, clip in rows)):
            raise SentifuseError(
                f"{self.folder.root} holds none of the clips of the {lost} utterances that this machine had. "
                f"Correct dataset.media in params.yaml, or connect their disk. {IF_GONE}"
            )
        named = {u.id for u, clip in rows if clip.name}
        cells = self._committed_file_cells() if any(u.id not in named for u, _ in rows) else {}
        files: dict[Path, tuple[str, MediaInfo]] = {}
        for u, clip in (row for row in rows if row[1].name or row[0].id not in named):
            path = self.folder.root / (
                clip.name or cells.get(u.id) or (u.dialogue if clip.is_cut else u.id) + SUFFIXES[0]
            )
            never_had = str(path) not in paths_seen and clip.hash not in seen
            if never_had and files.setdefault(path, (clip.hash, clip.media_info))[0] != clip.hash:
                raise SentifuseError(
                    f"{self.workspace.utterances} has two versions of the clip of {u.id}, as a merge can leave, and it "
                    "is not on this machine. Delete the older line, or run `dvc repro` where the clip is."
                )
        return files

    def _committed_file_cells(self) -> dict[str, str]:
        """Each id's file, from the committed label table.

        This is for manifests of release 0.3.0, which name no files.
        """
        cells = {u.id: u.media for u in self.manifest}
        if not any(cells.values()):
            return {}
        record = self.workspace.utterances.relative_to(self.workspace.root).as_posix()
        commit = git(self.workspace, "log", "-1", "--format=%H", "--", record).decode().strip()
        if not commit or not (content := git(self.workspace, "show", f"{commit}:./{self.dataset.labels}")):
            return cells
        with tempfile.TemporaryDirectory() as folder:
            (table := Path(folder, Path(self.dataset.labels).name)).write_bytes(content)
            return cells | {u.id: u.media for u in LabelTable.read([table], self.dataset.columns).utterances}


def locate_media(workspace: Workspace, media: str) -> Path:
    """Find the folder that `media` names, even if the workspace has moved with it or without it."""
    named, last = workspace.find(media), _last_found(workspace, media)
    if named.is_dir():
        if last != workspace.home and workspace.root == workspace.home:
            write_json(workspace.media_memo, {"media": media, "workspace": str(workspace.home)})
        return named
    if last is None or last == workspace.home:
        return named
    before = Path(os.path.normpath(last / Path(media).expanduser()))
    moved_along = Path(os.path.normpath(workspace.home / os.path.relpath(before, last)))
    write_json(workspace.media_memo, {"media": media, "workspace": str(last)})
    # A folder inside the workspace can't have stayed behind. What is there belongs to a copy's original.
    places = [moved_along] if before.is_relative_to(last) else [moved_along, before]
    return next(filter(Path.is_dir, places), named)


def _last_found(workspace: Workspace, media: str) -> Path | None:
    """Where the workspace was when `media` last led to a folder."""
    if workspace.media_memo.exists():
        memo = read_json(workspace.media_memo)
        return Path(memo["workspace"]) if memo["media"] == media else None
    # Release 0.3.0 kept no such note, but its stamps name params.yaml by its whole path.
    stamped = map(Path, read_json(workspace.stamps)["stamps"] if workspace.stamps.exists() else ())
    before = next((path.parent for path in stamped if path.name == PARAMS_FILE), None)
    return None if before == workspace.home else before


def forget_missing(workspace: Workspace) -> None:
    """Forget which files this machine has had, so that missing ones count as a teammate's.

    The rest are hashed again.
    """
    workspace.hashes.unlink(missing_ok=True)
    workspace.stamps.unlink(missing_ok=True)
