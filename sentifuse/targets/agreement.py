"""How well raters agree."""

from collections.abc import Iterable, Sequence

import numpy as np

from sentifuse.targets.base import Label, Target


def krippendorff_alpha(target: Target, ratings: Iterable[Sequence[Label]]) -> float | None:
    """Alpha over the utterances with several ratings: 1 is perfect agreement, and 0 is chance. None if undefined.

    The distance between two ratings is the squared one between their encodings. That is the interval distance for a
    score, the nominal one for classes, and the count of flags that differ for flags. An unknown flag counts as absent.
    """
    units = [own for own in ratings if len(own) > 1]
    if not units:
        return None
    sizes = np.array(list(map(len, units)))
    values = np.nan_to_num(target.encode([rating for own in units for rating in own])).astype(np.float64)
    starts = sizes.cumsum() - sizes
    means = np.add.reduceat(values, starts) / sizes[:, None]
    squares = np.add.reduceat(((values - means.repeat(sizes, axis=0)) ** 2).sum(axis=1), starts)
    observed, expected = (squares * sizes / (sizes - 1)).sum() / len(values), values.var(axis=0, ddof=1).sum()
    return float(1 - observed / expected) if expected > 0 else None
