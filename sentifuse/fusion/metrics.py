"""The field's scores, as the MMSA toolkit defines them. A score that is not defined for the rows is NaN.

Each is computed for several weightings of the rows at once, (R, N), which is all that a bootstrap needs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The field scores in float32. That matters at the class edges, such as a label of 0.1 on CH-SIMS.
Values = NDArray[np.float32]
Weights = NDArray[np.float64]
Scores = dict[str, NDArray[np.float64]]  # (R,) each

SIMS_EDGES = {"acc2": [0.0], "acc3": [-0.1, 0.1], "acc5": [-0.7, -0.1, 0.1, 0.7]}  # an edge is in the class below it


def score(labels: ArrayLike, predictions: ArrayLike, protocol: str) -> dict[str, float]:
    scores = weighted_scores(labels, predictions, protocol, np.ones((1, np.size(labels))))
    return {name: values.item() for name, values in scores.items()}


def weighted_scores(labels: ArrayLike, predictions: ArrayLike, protocol: str, weights: Weights) -> Scores:
    with np.errstate(invalid="ignore", divide="ignore"):
        return PROTOCOLS[protocol](np.asarray(labels, np.float32), np.asarray(predictions, np.float32), weights)


def classes(values: ArrayLike, protocol: str) -> NDArray[np.int64]:
    """The protocol's finest classes, by their distance from the neutral one: 7 for mosi, 5 for sims."""
    values = np.asarray(values, np.float32)
    return _sims_classes(values, "acc5") - 2 if protocol == "sims" else values.clip(-3, 3).round().astype(np.int64)


def _mosi(labels: Values, predictions: Values, weights: Weights) -> Scores:
    """For CMU-MOSI and CMU-MOSEI. With zeros, the classes are negative and not; without, negative and positive."""
    with_zeros, without = (
        (labels >= 0, predictions >= 0, weights),
        (labels > 0, predictions > 0, weights * (labels != 0)),
    )
    truth, guess = classes(labels, "mosi"), classes(predictions, "mosi")
    return {
        "acc2_has0": _accuracy(*with_zeros),
        "f1_has0": _weighted_f1(*with_zeros),
        "acc2_non0": _accuracy(*without),
        "f1_non0": _weighted_f1(*without),
        "acc5": _accuracy(truth.clip(-2, 2), guess.clip(-2, 2), weights),
        "acc7": _accuracy(truth, guess, weights),
        **_regression(labels, predictions, weights),
    }


def _sims(labels: Values, predictions: Values, weights: Weights) -> Scores:
    """For CH-SIMS, where every score is taken after clipping to the labels' range."""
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


def _weighted_f1(truth: NDArray[np.bool_], guess: NDArray[np.bool_], weights: Weights) -> NDArray[np.float64]:
    """Each class's F1, weighted by its share of the true labels."""
    total = np.zeros(len(weights))
    for is_true, is_guessed in ((truth, guess), (~truth, ~guess)):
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
    }


PROTOCOLS: dict[str, Callable[[Values, Values, Weights], Scores]] = {"mosi": _mosi, "sims": _sims, "plain": _regression}
