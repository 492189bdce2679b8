"""What names a row: its recipe and the content that was encoded, and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sentifuse.files import digest

AT_LAYER = "@"  # in a view's name: mean@7 is a view of one layer


@dataclass(frozen=True)
class Recipe:
    """All that changes a feature's numbers."""

    extractor: str
    version: int
    settings: dict[str, Any]

    @cached_property
    def id(self) -> str:
        return digest([self.extractor, self.version, self.settings])

    @property
    def saw_training_labels(self) -> bool:
        """Whether the encoder was tuned on the training labels, so that a training row's values give its label away."""
        return "trained_on" in self.settings

    def key(self, contents: Sequence[str]) -> str:
        """The key of the row that encodes these turns together, each given as the hash of its content."""
        return digest([self.id, *contents])
