"""Pinning each model to one set of weights, so that a change on the hub changes nothing here."""

from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from sentifuse.errors import SentifuseError
from sentifuse.files import digest, file_digest, read_json, write_json
from sentifuse.pipeline.settings import CustomSettings, EncoderSettings, FeatureSettings, PyFeatSettings
from sentifuse.plugins import plugin_file
from sentifuse.workspace.paths import Workspace
from sentifuse.workspace.stamps import hash_files

FOLDER_PREFIX = "folder-"
INSTALL_PYFEAT = "py-feat is not installed; `pip install py-feat` adds it"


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
            self.watched.add(path := plugin_file(settings.code).absolute())
            name = settings.code.rpartition(":")[2]
            return replace(settings, code=f"{path}:{name}", revision=f"{name}-{file_digest(path)}")
        if not isinstance(settings, EncoderSettings):
            return settings
        name, folder = f"{settings.model}@{settings.revision}", self.workspace.find(settings.model)
        self.watched.add(folder)
        if folder.is_dir():
            self.watched.update(folder.iterdir())
            self._in_use[name] = folder_revision(folder, self.workspace.local / "hashes.json")
            return replace(settings, model=str(folder), revision=self._in_use[name])
        self._in_use[name] = self._in_use.get(name) or self._recorded.get(name) or _hub_commit(settings)
        return replace(settings, revision=self._in_use[name])

    def save(self) -> None:
        # A pin outlives its feature, so that going back to an earlier recipe finds its rows.
        write_json(self.workspace.revisions, dict(sorted((self._recorded | self._in_use).items())))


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
