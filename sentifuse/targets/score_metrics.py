"""The metrics of a score, as the MMSA toolkit defines them, and CCC. One that is not defined for the rows is NaN.

Each is computed for several weightings of the rows at once, (R, N), which is all that a bootstrap needs.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sentifuse.targets.base import Scores, Weights

# The field scores in float32. That matters at the class edges, such as a label of 0.1 on CH-SIMS.
Values = NDArray[np.float32]

SIMS_EDGES = {"acc2": [0.0], "acc3": [-0.1, 0.1], "acc5": [-0.7, -0.1, 0.1, 0.7]}  # an edge is in the class below it
OUTER_CLASS = {"mosi": 3, "five classes": 2, "three classes": 1}  # of the protocols that round to whole numbers
WITHOUT_ZEROS = ("acc2_non0", "f1_non0")  # the scores that leave out the rows labelled 0


def fitting_protocol(
    labels: Iterable[float | None], asked: str = "mosi", bounds: tuple[float, float] | None = None
) -> str:
    """The protocol that was asked for, or as much of it as fits these labels. `bounds` are the ends of their scale.

    A score by sign needs labels on both sides of 0, and one by classes needs labels that fill those classes.
    """
    values = {label for label in labels if label is not None}
    if asked == "plain" or not values or not min(values) < 0 < max(values):
        return "plain"
    if values <= {-1, 0, 1}:
        return "three classes" if 0 in values else "sign"
    reach = max(map(abs, [*values, *(bounds or ())]))
    if asked == "sims" and reach <= 1:
        return "sims"
    if not 1.5 < reach <= 3 or len(values) <= 3:
        return "sign"
    return "mosi" if reach > 2.5 else "five classes"


def score(labels: ArrayLike, predictions: ArrayLike, protocol: str) -> dict[str, float]:
    scores = weighted_scores(labels, predictions, protocol, np.ones((1, np.size(labels))))
    return {name: values.item() for name, values in scores.items()}


def weighted_scores(labels: ArrayLike, predictions: ArrayLike, protocol: str, weights: Weights) -> Scores:
    with np.errstate(invalid="ignore", divide="ignore"):
        return PROTOCOLS[protocol](np.asarray(labels, np.float32), np.asarray(predictions, np.float32), weights)


def classes(values: ArrayLike, protocol: str) -> NDArray[np.int64]:
    """The protocol's finest classes, by their distance from the neutral one: 7 for mosi, 5 for sims."""
    values = np.asarray(values, np.float32)
    if protocol == "sims":
        return _sims_classes(values, "acc5") - 2
    return values.clip(-OUTER_CLASS[protocol], OUTER_CLASS[protocol]).round().astype(np.int64)


def _mosi(labels: Values, predictions: Values, weights: Weights) -> Scores:
    """The scores of CMU-MOSI and CMU-MOSEI."""
    acc7 = _accuracy(classes(labels, "mosi"), classes(predictions, "mosi"), weights)
    return _five_classes(labels, predictions, weights) | {"acc7": acc7}


def _five_classes(labels: Values, predictions: Values, weights: Weights) -> Scores:
    acc5 = _accuracy(classes(labels, "five classes"), classes(predictions, "five classes"), weights)
    return _sign(labels, predictions, weights) | {"acc5": acc5}


def _three_classes(labels: Values, predictions: Values, weights: Weights) -> Scores:
    """The scores for negative, neutral and positive. Every row counts."""
    truth, guess = classes(labels, "three classes"), classes(predictions, "three classes")
    scores = {"acc3": _accuracy(truth, guess, weights), "f1_3": _weighted_f1(truth, guess, weights)}
    return scores | _regression(labels, predictions, weights)


def _sign(labels: Values, predictions: Values, weights: Weights) -> Scores:
    """Binary scores: `has0` is negative against the rest, and `non0` leaves out the rows labelled 0."""
    with_zeros, without_zeros = (
        (labels >= 0, predictions >= 0, weights),
        (labels > 0, predictions > 0, np.where(labels != 0, weights, 0)),
    )
    return {
        "acc2_has0": _accuracy(*with_zeros),
        "f1_has0": _weighted_f1(*with_zeros),
        "acc2_non0": _accuracy(*without_zeros),
        "f1_non0": _weighted_f1(*without_zeros),
        **_regression(labels, predictions, weights),
    }


def _sims(labels: Values, predictions: Values, weights: Weights) -> Scores:
    """The scores of CH-SIMS, all taken after clipping to the labels' range."""
    labels, predictions = labels.clip(-1, 1), predictions.clip(-1, 1)
    return {
        **{n: _accuracy(_sims_classes(labels, n), _sims_classes(predictions, n), weights) for n in SIMS_EDGES},
        "f1": _weighted_f1(labels > 0, predictions > 0, weights),
        **_regression(labels, predictions, weights),
    }


def _sims_classes(values: Values, name: str) -> NDArray[np.int64]:
    return np.searchsorted(np.array(SIMS_EDGES[name], dtype=np.float32), values)


def _mean(values: NDArray[Any], weights: Weights) -> NDArray[np.float64]:
    mean: NDArray[np.float64] = weights @ values.astype(np.float64) / weights.sum(axis=1)
    return mean


def _accuracy(truth: NDArray[Any], guess: NDArray[Any], weights: Weights) -> NDArray[np.float64]:
    return _mean(truth == guess, weights)


def _weighted_f1(truth: NDArray[Any], guess: NDArray[Any], weights: Weights) -> NDArray[np.float64]:
    """Each class's F1, weighted by its share of the true labels."""
    total = np.zeros(len(weights))
    for is_true, is_guessed in ((truth == level, guess == level) for level in np.unique(truth)):
        share, guessed, hits = (_mean(rows, weights) for rows in (is_true, is_guessed, is_true & is_guessed))
        total += share * 2 * hits / np.maximum(share + guessed, 1e-12)
    return total


def _regression(labels: Values, predictions: Values, weights: Weights) -> Scores:
    x, y = (values - values.mean(dtype=np.float64) for values in (labels.astype(float), predictions.astype(float)))

    def covariance(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
        return _mean(a * b, weights) - _mean(a, weights) * _mean(b, weights)

    variances = covariance(x, x), covariance(y, y)
    both_vary = (variances[0] > 1e-12 * (x * x).max()) & (variances[1] > 1e-12 * (y * y).max())
    return {
        "mae": _mean(np.abs(predictions - labels), weights),
        "corr": np.where(both_vary, covariance(x, y) / np.sqrt(variances[0] * variances[1]), np.nan),
        "ccc": 2 * covariance(x, y) / (sum(variances) + _mean(predictions - labels, weights) ** 2),
    }


PROTOCOLS: dict[str, Callable[[Values, Values, Weights], Scores]] = {
    "mosi": _mosi,
    "five classes": _five_classes,
    "three classes": _three_classes,
    "sign": _sign,
    "sims": _sims,
    "plain": _regression,
}
