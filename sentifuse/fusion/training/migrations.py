"""Reading models that were saved in an earlier format. All that exists only for old files belongs here."""

import re
from collections.abc import Mapping
from typing import TypeVar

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
