"""Pinning each model and plug-in to one version: a commit on the hub, or a hash of the files that it is made of."""

import os
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from sentifuse.errors import SentifuseError
from sentifuse.files import digest, read_json, write_json
from sentifuse.fusion.heads.settings import CustomHeadSettings, HeadSettings
from sentifuse.pipeline.encoders.pyfeat_import import INSTALL_PYFEAT
from sentifuse.pipeline.extractors.custom import CustomSettings
from sentifuse.pipeline.extractors.pyfeat import PyFeatSettings
from sentifuse.pipeline.settings import EncoderSettings, FeatureSettings
from sentifuse.plugins import plugin_file, source_places, source_version
from sentifuse.workspace.paths import OUTPUTS, Workspace
from sentifuse.workspace.stamps import IF_GONE, files_seen, hash_files, remember

FOLDER_PREFIX = "folder-"


class Revisions:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._recorded: dict[str, str] = read_json(workspace.revisions) if workspace.revisions.exists() else {}
        self._in_use: dict[str, str] = {}
        self.watched: set[Path] = set()  # a change to any of these may change a revision

    def pin(self, settings: FeatureSettings) -> FeatureSettings:
        """The settings with an exact revision: a commit on the hub, a hash of local files, or py-feat's release."""
        if isinstance(settings, PyFeatSettings):
            self._in_use["py-feat"] = settings.revision or self._recorded.get("py-feat") or pyfeat_release()
            return replace(settings, revision=self._in_use["py-feat"])
        if isinstance(settings, CustomSettings):
            path, name = self.workspace.root / plugin_file(settings.code), settings.code.rpartition(":")[2]
            revision = f"{name}-{self._plugin_version(path, settings.options)}"
            return replace(settings, code=f"{path}:{name}", revision=revision, workspace=str(self.workspace.root))
        if not isinstance(settings, EncoderSettings):
            return settings
        name, folder = f"{settings.model}@{settings.revision}", self.workspace.find(settings.model)
        self.watched.add(folder)
        if folder.is_dir():
            self.watched.update(folder.iterdir())
            self._in_use[name] = folder_revision(folder, self.workspace.hashes)
            remember(self.workspace.hashes, folder, self._in_use[name])
            return replace(settings, model=str(folder), revision=self._in_use[name])
        if (recorded := self._recorded.get(name, "")).startswith(FOLDER_PREFIX) and self._had(folder, recorded):
            raise SentifuseError(
                f"This machine had a model's files in {folder}, and they are not there. "
                f"Correct `model` in params.yaml. {IF_GONE}"
            )
        self._in_use[name] = self._in_use.get(name) or recorded or _hub_commit(settings)
        return replace(settings, revision=self._in_use[name])

    def head_version(self, head: HeadSettings) -> int | str:
        if not isinstance(head, CustomHeadSettings):
            return head.version
        return self._plugin_version(self.workspace.root / plugin_file(head.code), head.options)

    def _plugin_version(self, path: Path, options: Any) -> str:
        """A hash of the plug-in's code, and of the files and folders that its options name."""
        self.watched.update(source_places(path))
        # A name may be taken from the workspace, or from the plug-in's own folder.
        beside = Path(os.path.relpath(path.parent, self.workspace.root))
        places = {(base / name).as_posix() for name in _strings(options) for base in (Path(), beside)}
        data = sorted([Path(place).name, found] for place in places if (found := self._data_version(place)))
        return digest([source_version(path), data]) if data else source_version(path)

    def _data_version(self, place: str) -> str | None:
        """Hash a file or folder that an option names. A machine that never had it uses a teammate's recorded hash."""
        try:
            path, name = self.workspace.find(place), f"file:{place}"
            exists = path.is_file() or path.is_dir()
        except (OSError, RuntimeError, ValueError):  # a text that no path could be
            return None
        if self._is_ours(path):
            return None
        self.watched.add(path)
        if not exists:
            if name in self._recorded and self._had(path, self._recorded[name]):
                del self._recorded[name]
            return self._recorded.get(name)
        inside = [
            p for p in path.rglob("*") if not any(s.startswith((".", "__pycache__")) for s in p.relative_to(path).parts)
        ]
        self.watched.update(inside)
        hashes = hash_files(filter(Path.is_file, [path, *inside]), self.workspace.hashes)
        self._in_use[name] = hashes.get(path) or digest({p.relative_to(path).as_posix(): h for p, h in hashes.items()})
        if path.is_dir():
            remember(self.workspace.hashes, path, self._in_use[name])
        return self._in_use[name]

    def _is_ours(self, path: Path) -> bool:
        """Whether a path such as `cache` or `.` holds our own outputs. It is then no input, and is not hashed."""
        path, root = Path(os.path.normpath(path)), self.workspace.home
        return root.is_relative_to(path) or any(
            path.is_relative_to(b / n) for n in OUTPUTS for b in (root, self.workspace.root)
        )

    def _had(self, path: Path, content: str) -> bool:
        seen = files_seen(self.workspace.hashes)
        return content in seen.values() or any(f"{other}{os.sep}".startswith(f"{path}{os.sep}") for other in seen)

    def save(self) -> None:
        # A pin outlives its feature, so that going back to an earlier recipe finds its rows.
        write_json(self.workspace.revisions, dict(sorted((self._recorded | self._in_use).items())))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def folder_revision(folder: Path, memo: Path) -> str:
    hashes = hash_files((path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")), memo)
    return FOLDER_PREFIX + digest({path.name: content for path, content in hashes.items()})


def pyfeat_release() -> str:
    try:
        return version("py-feat")
    except PackageNotFoundError:
        raise SentifuseError(f"{INSTALL_PYFEAT}.") from None


def _hub_commit(settings: EncoderSettings) -> str:
    from huggingface_hub import hf_hub_download  # here, since it is slow to import and needed once a model

    try:
        return Path(hf_hub_download(settings.model, "config.json", revision=settings.revision)).parent.name
    except (OSError, ValueError) as error:
        raise SentifuseError(
            f"The model '{settings.model}' is no folder, and revision '{settings.revision}' of it can't be had from "
            f"the Hugging Face hub. Check the name in params.yaml, and the network.\n{error}"
        ) from None
