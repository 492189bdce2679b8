import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score
from typer.testing import CliRunner

from sentifuse.cli import app
from sentifuse.errors import SentifuseError
from sentifuse.fusion.evaluation.prediction_files import read_predictions
from sentifuse.fusion.evaluation.predictions import summarise
from sentifuse.targets.score import Score
from sentifuse.targets.score_metrics import fitting_protocol, score


def test_mosi_zeros_ties_and_values_out_of_range():
    scores = score([0, 0, 1, -1, 2.5, 3], [-0.2, 0, 0, -0.5, 1.5, 9], "mosi")
    assert scores["acc2_has0"] == 5 / 6  # 0 is not negative
    assert scores["acc2_non0"] == 3 / 4  # nor is it positive
    assert scores["acc7"] == scores["acc5"] == 4 / 6  # halves round to even
    assert scores["mae"] == pytest.approx(8.7 / 6)  # not clipped


def test_sims_edges_belong_to_the_class_below():
    scores = score([0, 0.1, -0.1, 0.7, 1], [-0.05, 0, -0.2, 0.8, 3], "sims")
    assert (scores["acc2"], scores["acc3"], scores["acc5"]) == (4 / 5, 1, 4 / 5)
    assert scores["mae"] == pytest.approx(0.35 / 5)  # clipped


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=1, max_size=30))
def test_f1_is_scikit_learns_weighted_one(pairs):
    labels, predictions = zip(*pairs, strict=True)
    expected = f1_score([y >= 0 for y in labels], [y >= 0 for y in predictions], average="weighted")
    assert score(labels, predictions, "mosi")["f1_has0"] == pytest.approx(expected)


def test_a_constant_has_no_correlation():
    assert math.isnan(score([1, 2], [0.3, 0.3], "mosi")["corr"])


def test_scores_are_averaged_over_seeds_on_labelled_test_rows(saved):
    path = saved("id,split,seed,label,prediction\na,test,0,1,2\na,TEST,1,1,4\nb,valid,0,1,9\nc,test,0,,9\n")
    scores = summarise(read_predictions(path)[0], "test", Score())
    assert scores["mae"] == pytest.approx((2, math.sqrt(2)))
    assert scores["corr"] == (None, None)


def test_an_empty_prediction_is_named(saved):
    with pytest.raises(SentifuseError, match="line 3"):
        read_predictions(saved("label,prediction\n1,2\n1,\n"))


@pytest.mark.parametrize(
    ("labels", "asked", "shown"),
    [
        ([1, 2, 3, 4, 5], "mosi", ""),
        ([0, 1], "sims", ""),
        ([-1, 0, 1], "mosi", "acc3 f1_3"),
        ([-1, 1], "mosi", "acc2_has0 f1_has0 acc2_non0 f1_non0"),
        ([-0.8, 0, 0.2, 1], "mosi", "acc2_has0 f1_has0 acc2_non0 f1_non0"),
        ([-50, -3, 20, 80], "sims", "acc2_has0 f1_has0 acc2_non0 f1_non0"),  # clipped to 1, the MAE would flatter
        ([-2, -1, 0, 1, 2], "mosi", "acc2_has0 f1_has0 acc2_non0 f1_non0 acc5"),
        ([-3, -1.2, 0, 2.4], "mosi", "acc2_has0 f1_has0 acc2_non0 f1_non0 acc5 acc7"),
        ([-0.8, 0, 0.2, 1], "sims", "acc2 acc3 acc5 f1"),
        ([-3, -1.2, 0, 2.4], "plain", ""),
    ],
)
def test_only_the_scores_that_fit_the_labels_are_given(labels, asked, shown):
    assert set(score(labels, labels, fitting_protocol(labels, asked))) == {"mae", "corr", "ccc", *shown.split()}


@given(
    st.lists(st.tuples(st.integers(-1, 1), st.floats(-3, 3, width=32, allow_subnormal=False)), min_size=1, max_size=30)
)
def test_three_classes_are_scored_on_every_row_as_scikit_learn_does(pairs):
    labels, predictions = zip(*pairs, strict=True)
    guesses, scores = [(y > 0.5) - (y < -0.5) for y in predictions], score(labels, predictions, "three classes")
    assert scores["f1_3"] == pytest.approx(f1_score(labels, guesses, average="weighted"))
    assert scores["acc3"] == pytest.approx(accuracy_score(labels, guesses))


@pytest.mark.parametrize("options", [[], ["--protocol", "mosi"]])
def test_the_command_gives_random_guesses_on_a_scale_from_1_to_5_no_accuracy(saved, options):
    path = saved("label,prediction\n" + "".join(f"{n % 5 + 1},{n * n % 4 + 1}\n" for n in range(50)))
    assert json.loads(CliRunner().invoke(app, ["score", str(path), "--json", *options]).output).keys() == {
        "mae",
        "corr",
        "ccc",
    }
