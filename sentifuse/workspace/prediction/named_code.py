"""The classes of the user's own that a run may use outside its workspace, since the user has named them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sentifuse.cache.keys import Recipe
from sentifuse.errors import SentifuseError
from sentifuse.fusion.heads.settings import CustomHeadSettings
from sentifuse.pipeline.extractors.custom import CustomSettings
from sentifuse.pipeline.settings import FeatureSettings
from sentifuse.plugins import is_plugin, plugin_file
from sentifuse.workspace.features.requests import recipe_of
from sentifuse.workspace.features.revisions import Revisions
from sentifuse.workspace.paths import Workspace

FOLDERS_UP = 3


class NamedCode:
    """A class is used only if its files, and those that its options name, are as they were in training.

    The options' paths started at a workspace, so the folders above the class's file are tried in its place.
    """

    def __init__(self, references: Sequence[str], memos: Path) -> None:
        for reference in references:
            if not is_plugin(reference):
                raise SentifuseError(f"--code {reference}: name the file and its class, as in heads/attend.py:Attend.")
            if not plugin_file(reference).is_file():
                raise SentifuseError(f"--code {reference}: {plugin_file(reference)} is no file. Correct its path.")
        self._classes = [(plugin_file(one).resolve(), one.rpartition(":")[2]) for one in references]
        self._folder, self._memos = Path.cwd(), memos

    def head(self, saved: CustomHeadSettings, version: str | None) -> tuple[CustomHeadSettings, Path] | None:
        """The head's settings with the named file, and the folder to build it in. None if its class is not named."""
        for code, revisions in self._places(saved.code.rpartition(":")[2]):
            if version in (None, revisions.head_version(own := replace(saved, code=code))):
                return own, revisions.workspace.root
        return None

    def extractor(self, recipe: Recipe) -> FeatureSettings | None:
        """The feature's settings with the named file. None if its class is not named."""
        given: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in recipe.settings.items()}
        for code, revisions in self._places(class_of(recipe)):
            if recipe_of(own := revisions.pin(CustomSettings(**given, code=code))) == recipe:
                return own
        return None

    def _places(self, name: str) -> Iterator[tuple[str, Revisions]]:
        """Yield each place to try. If the class is named and the caller takes none, that is an error."""
        for path in (paths := [path for path, own in self._classes if own == name]):
            for root in dict.fromkeys([*path.parents[:FOLDERS_UP], self._folder]):
                yield f"{path}:{name}", Revisions(Workspace(root, self._memos))
        if paths:
            raise SentifuseError(
                f"{paths[0]} is not the code that the run was trained with. Copy that again, with the files that it "
                "imports and those that its options name, each in the same place beside it."
            )


def class_of(recipe: Recipe) -> str:
    return str(recipe.settings["revision"]).rpartition("-")[0]
