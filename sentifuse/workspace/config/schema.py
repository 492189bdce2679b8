"""Building settings from YAML's mappings, with errors that name the place and the nearest known key."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from sentifuse.errors import DERIVED, SentifuseError, suggest

Settings = TypeVar("Settings")
_validator: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)  # making one takes far longer than using it


def lookup(entries: Mapping[str, Settings], name: Any, what: str) -> Settings:
    if not isinstance(name, str) or name not in entries:
        raise SentifuseError(f"{what} is '{name or ''}', which is not known. {suggest(str(name or ''), entries)}")
    return entries[name]


def mapping(raw: Any, place: str, known: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise SentifuseError(f"{place} is {'missing' if raw is None else repr(raw)}. Give it `key: value` entries.")
    for key in raw:
        if known is not None and key not in known:
            raise SentifuseError(f"unknown key '{key}' in {place}. {suggest(str(key), known)}")
    return dict(raw)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def build(kind: type[Settings], raw: Any, place: str) -> Settings:
    types = {f.name: f.type for f in fields(kind) if f.metadata != DERIVED}  # type: ignore[arg-type]
    given = mapping(raw, place, types)
    for key, value in given.items():
        if str(types[key]).startswith("tuple[") and value is not None:
            given[key] = as_list(value)  # `layers: 6` means `layers: [6]`
    try:
        settings: Settings = _validator(kind).validate_python(given)
        return settings
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join([place, *(step for step in first["loc"] if isinstance(step, str))])
        found = "" if isinstance(first["input"], dict) else f", not {first['input']!r}"
        raise SentifuseError(f"{where}: {first['msg'].removeprefix('Value error, ')}{found}.") from None
