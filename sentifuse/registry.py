"""Looking up a head's or an extractor's settings class by its name in params.yaml."""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import TypeVar

Settings = TypeVar("Settings")


class Registry(Mapping[str, type[Settings]]):
    """Maps names to settings classes. Each is imported on first use, so a command loads only what it needs."""

    def __init__(self, package: str, **classes: str) -> None:
        """Each class is given as `module:Class`, with the module relative to `package`."""
        self._classes = {name: f"{package}.{place}" for name, place in classes.items()}

    def __getitem__(self, name: str) -> type[Settings]:
        settings: type[Settings] = pkgutil.resolve_name(self._classes[name])
        return settings

    def __contains__(self, name: object) -> bool:
        return name in self._classes

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)
