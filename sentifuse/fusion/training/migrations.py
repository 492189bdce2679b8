"""Reading models that were saved in an earlier format. All that exists only for old files belongs here."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from sentifuse.targets import target_from_json
from sentifuse.targets.base import Target
from sentifuse.targets.score import Score

Value = TypeVar("Value")

# For each format: the tensors that the next format renames, as (the part that has them, pattern, replacement).
RENAMES = {
    1: [
        ("scaling", r"/centre$", "/mean"),
        ("scaling", r"/spread$", "/std"),
        ("tfn", r"^(head\.)?fuse\.0\.", r"\1fuse."),
        ("linear path", r"^outputs\.", "ridge."),
    ],
}


def with_current_names(tensors: Mapping[str, Value], format_version: int, *parts: str) -> dict[str, Value]:
    """Rename the tensors of a file in this format. `parts` says what the file holds, as in `RENAMES`."""
    for version in range(format_version, max(RENAMES) + 1):
        for part, pattern, replacement in RENAMES[version]:
            if part in parts:
                tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    return dict(tensors)


def targets_of(description: Mapping[str, Any]) -> tuple[Target, ...]:
    """The targets in a model.json. A model of format 1 lists none, and predicts one score."""
    if "targets" in description:
        return tuple(map(target_from_json, description["targets"]))
    dataset = description.get("dataset") or {}
    bounds = dataset.get("range")
    return (Score(protocol=dataset.get("protocol", "mosi"), range=tuple(bounds) if bounds else None),)
