"""What a corpus's labels are. Each kind of target is one class, and no other code asks which kind it has.

These modules import no torch, since they are also used to read tables and to score predictions.
"""

from collections.abc import Mapping
from typing import Any

from sentifuse.targets.base import Target
from sentifuse.targets.classes import Classes
from sentifuse.targets.flags import Flags
from sentifuse.targets.score import Score

KINDS: dict[str, type[Target]] = {kind.kind: kind for kind in (Score, Classes, Flags)}


def target_from_json(saved: Mapping[str, Any]) -> Target:
    """The inverse of `Target.as_json`."""
    values: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in saved.items() if key != "kind"}
    return KINDS[saved["kind"]](**values)
