"""Several targets that one head learns together. Its outputs are theirs, side by side."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from sentifuse.targets.base import Target
from sentifuse.targets.score import Score

if TYPE_CHECKING:
    from torch import Tensor

VALID_ERROR = "valid_error"  # the column of a run's history that epochs are chosen by: the sum over its targets


@dataclass(frozen=True)
class Objective:
    targets: tuple[Target, ...] = (Score(),)
    loss: str = "l1"  # of a score

    @cached_property
    def parts(self) -> list[tuple[Target, slice]]:
        """Each target with its columns of the outputs."""
        ends = itertools.accumulate(target.width for target in self.targets)
        return [(target, slice(end - target.width, end)) for target, end in zip(self.targets, ends, strict=True)]

    @property
    def width(self) -> int:
        return self.parts[-1][1].stop

    @property
    def has_probabilities(self) -> bool:
        return any(target.names for target in self.targets)

    def error(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Each row's loss, (B,), summed over the targets. Both tensors are (B, width), or (B,) for a width of 1."""
        outputs, targets = (x[:, None] if x.ndim == 1 else x for x in (outputs, targets))
        if len(self.targets) == 1:
            return self.targets[0].error(outputs, targets, self.loss)
        first, *others = (target.error(outputs[:, own], targets[:, own], self.loss) for target, own in self.parts)
        return sum(others, first)

    def first_score(self, targets: "Tensor") -> "Tensor | None":
        """Each row's value of the first target that is a score, with 0 as neutral and NaN as unknown."""
        scores = (target.as_score(targets.reshape(len(targets), -1)[:, own]) for target, own in self.parts)
        return next((score for score in scores if score is not None), None)


def history_column(targets: Sequence[Target], target: Target) -> str:
    """The column of a run's history with this target's main metric on the validation rows, such as valid_mae."""
    return f"valid_{target.main_metric}" if len(targets) == 1 else f"valid_{target.name}_{target.main_metric}"
