"""Each kind's metrics against scikit-learn's, and its calibration."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from sentifuse.numerics.logistic import PENALTIES, fit_logistic
from sentifuse.targets.agreement import krippendorff_alpha
from sentifuse.targets.classes import Classes
from sentifuse.targets.flags import Flags
from sentifuse.targets.score import Score

NAMES = ("anger", "joy", "neutral", "sad")
CLASSES, FLAGS = Classes(classes=NAMES), Flags(columns=NAMES)
PAIRS = st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from(NAMES)), min_size=1, max_size=30)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn's, about absent classes


def flag_labels(rows):
    return ["|".join(name for name, holds in zip(NAMES, row, strict=True) if holds) or "none" for row in rows]


@given(PAIRS)
def test_classes_are_scored_as_scikit_learn_does(pairs):
    labels, predictions = zip(*pairs, strict=True)
    scores = CLASSES.score(labels, predictions)
    expected = {f"f1_{kind}": metrics.f1_score(labels, predictions, average=kind) for kind in ("weighted", "macro")}
    expected["accuracy"] = metrics.accuracy_score(labels, predictions)
    expected["mean_recall"] = metrics.balanced_accuracy_score(labels, predictions)
    for name in set(labels):
        expected[f"f1:{name}"] = metrics.f1_score(labels, predictions, labels=[name], average="macro")
        expected[f"recall:{name}"] = metrics.recall_score(labels, predictions, labels=[name], average="macro")
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@given(PAIRS)
def test_an_ignored_class_is_left_out_as_dailydialog_does(pairs):
    labels, predictions = zip(*pairs, *zip(NAMES, NAMES, strict=True), strict=True)
    scores = Classes(classes=NAMES, ignore=("Neutral",)).score(labels, predictions)
    for kind in ("micro", "macro", "weighted"):
        expected = metrics.f1_score(labels, predictions, labels=["anger", "joy", "sad"], average=kind)
        assert scores[f"f1_{kind}"] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_flags_are_scored_as_scikit_learn_does(seed):
    truth, guess = np.random.default_rng(seed).random((2, 40, 4)) < 0.3
    scores = FLAGS.score(flag_labels(truth), flag_labels(guess))
    for kind in ("micro", "macro"):
        assert scores[f"f1_{kind}"] == pytest.approx(metrics.f1_score(truth, guess, average=kind))
    assert [scores[f"f1:{name}"] for name in NAMES] == pytest.approx(metrics.f1_score(truth, guess, average=None))


def test_an_unknown_flag_counts_neither_way():
    assert FLAGS.score(["joy|?sad", "?anger|sad"], ["joy|sad", "sad"])["f1_micro"] == 1


def test_the_ccc_is_lins_both_as_a_metric_and_as_a_loss():
    x, y = np.random.default_rng(0).normal(size=(2, 50)).astype(np.float32)
    y = 0.5 * (x + y) + 1
    expected = 2 * np.cov(x, y, bias=True)[0, 1] / (x.var() + y.var() + (x.mean() - y.mean()) ** 2)
    assert Score().score(x, y)["ccc"] == pytest.approx(expected, abs=1e-5)
    outputs, targets = torch.tensor([*y, 99])[:, None], torch.tensor([*x, np.nan])[:, None]
    assert Score().error(outputs, targets, "ccc").tolist() == pytest.approx([1 - expected] * 50 + [0], abs=1e-5)


def test_a_score_is_judged_about_its_own_neutral_point():
    labels, predictions = [1, 2.5, 4, 5.5, 7], [3, 4.5, 4, 5, 3.5]
    shifted = Score(neutral=4).for_labels(labels).score(labels, predictions)
    assert shifted == pytest.approx(Score().score(np.subtract(labels, 4), np.subtract(predictions, 4)))
    assert shifted["acc2_non0"] == 0.5


def drawn(rng, logits):
    return np.eye(4, dtype=np.float32)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]


def test_an_overconfident_heads_probabilities_come_out_true():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4000, 4)).astype(np.float32)
    truth = drawn(rng, logits)
    _, probabilities = CLASSES.decode(4 * logits, CLASSES.calibrate(4 * logits, truth, truth))
    assert np.abs(probabilities - CLASSES.probabilities(logits)).mean() < 0.02


def test_a_rare_class_is_predicted_more_often_and_the_predicted_classes_probability_stays_true():
    rng = np.random.default_rng(0)
    logits = (rng.normal(size=(8000, 4)) + np.array([0, 0, 1, -3])).astype(np.float32)
    truth = drawn(rng, logits)
    labels = [NAMES[n] for n in truth.argmax(axis=1)]
    (balanced, chances), (plain, plain_chances) = (
        target.decode(logits, target.calibrate(logits, truth, truth))
        for target in (CLASSES, Classes(classes=NAMES, balance=False))
    )
    scores = CLASSES.score(labels, balanced)
    assert scores["f1:sad"] > CLASSES.score(labels, plain)["f1:sad"] + 0.05
    assert chances.max(axis=1).mean() == pytest.approx(scores["accuracy"], abs=0.03)
    assert plain_chances.mean(axis=0) == pytest.approx(truth.mean(axis=0), abs=0.01)


def test_the_help_for_a_rare_class_hardly_depends_on_which_rows_validate():
    rng, shifts = np.random.default_rng(0), []
    logits = (rng.normal(size=(40_000, 4)) + np.array([0, 0, 2, -1])).astype(np.float32)
    truth = drawn(rng, logits)
    for rows in np.split(np.arange(len(logits)), 40):
        scale, shift, _ = CLASSES.calibrate(logits[rows], truth[rows], truth)
        shifts.append(shift[3] / scale[3])
    assert np.std(shifts) < 0.2 * np.mean(shifts), np.std(shifts) / np.mean(shifts)


def test_each_flags_threshold_gives_its_best_f1_on_the_rows_that_set_it():
    rng = np.random.default_rng(0)
    logits = (rng.normal(size=(300, 4)) - [0, 1, 2, 3]).astype(np.float32)
    truth = (logits + rng.logistic(size=logits.shape) > 0).astype(np.float32)
    predictions, _ = FLAGS.decode(logits, FLAGS.calibrate(logits, truth, truth))
    scores = FLAGS.score(flag_labels(truth), predictions)
    for name, own, values in zip(NAMES, truth.T, logits.T, strict=True):
        precision, recall, _ = metrics.precision_recall_curve(own, values)
        assert scores[f"f1:{name}"] == pytest.approx((2 * precision * recall / (precision + recall + 1e-12)).max())


def test_the_logistic_regression_is_scikit_learns_with_the_best_penalty_on_validation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 150, 12)).astype(np.float32)
    y = np.stack([drawn(rng, 2 * own[:, :4]) for own in x])
    train, valid = zip(map(torch.from_numpy, x), map(torch.from_numpy, y), strict=True)

    def loss(outputs, targets):
        return CLASSES.error(outputs, targets, "")

    weights, bias, _ = fit_logistic(train, valid, loss, lambda logits: loss(logits, valid[1]).mean().item(), False)
    fits = (LogisticRegression(C=1 / p, tol=1e-6).fit(x[0], y[0].argmax(1)).predict_proba(x[1]) for p in PENALTIES)
    best = min(fits, key=lambda probabilities: metrics.log_loss(y[1].argmax(1), probabilities))
    np.testing.assert_allclose((valid[0] @ weights.T + bias).softmax(dim=1), best, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_alpha_is_one_minus_the_observed_over_the_expected_disagreement(seed):
    rng = np.random.default_rng(seed)
    units = [(rng.integers(2) + rng.integers(3, size=rng.integers(1, 5))).tolist() for _ in range(25)]
    paired = [unit for unit in units if len(unit) > 1]
    every = [value for unit in paired for value in unit]

    def alpha(distance):
        observed = sum(distance(a, b) / (len(unit) - 1) for unit in paired for a in unit for b in unit)
        return 1 - observed / (sum(distance(a, b) for a in every for b in every) / (len(every) - 1))

    assert krippendorff_alpha(Score(), units) == pytest.approx(alpha(lambda a, b: (a - b) ** 2))
    named = [[NAMES[value] for value in unit] for unit in units]
    assert krippendorff_alpha(CLASSES, named) == pytest.approx(alpha(lambda a, b: a != b))
