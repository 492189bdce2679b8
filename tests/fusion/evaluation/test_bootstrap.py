import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentifuse.fusion.evaluation.bootstrap import compare
from sentifuse.fusion.evaluation.predictions import Prediction
from sentifuse.targets.score import Score
from sentifuse.targets.score_metrics import score, weighted_scores

DIALOGUES, TURNS, SEEDS = 30, 10, 5
GROUPS = {f"{d}/{t}": str(d) for d in range(DIALOGUES) for t in range(TURNS)}
SHAPE = (SEEDS, DIALOGUES, TURNS)


def run(errors):
    """Labels of 0, so that a prediction is its error."""
    return [
        Prediction(f"{d}/{t}", "test", str(s), 0.0, e)
        for (s, d, t), e in np.ndenumerate(np.broadcast_to(errors, SHAPE))
    ]


def mae(ours, base, groups=GROUPS):
    return compare(run(ours), run(base), "test", Score(), groups)["mae"]


def test_pairing_shows_a_small_gain_under_large_shared_errors():
    shared = np.random.default_rng(0).uniform(1, 9, SHAPE)
    assert mae(shared - 0.01, shared) == pytest.approx((-0.01,) * 3, abs=1e-5)
    assert not mae(shared, shared).beyond_noise


@pytest.mark.parametrize(("shape", "count"), [((DIALOGUES, 1), DIALOGUES), ((SEEDS, 1, 1), SEEDS)])
def test_the_interval_is_as_wide_as_dialogues_or_seeds_make_it_not_rows(shape, count):
    effects = np.random.default_rng(0).normal(size=shape)
    difference = mae(9 + effects, 9.0)
    assert difference.value == pytest.approx(effects.mean(), abs=1e-5)
    assert difference.high - difference.low == pytest.approx(2 * 1.96 * effects.std() / count**0.5, rel=0.1)


def test_two_runs_of_the_same_method_rarely_differ():
    rng = np.random.default_rng(0)
    alarms = [
        mae(*(9 + rng.normal(size=(2, 1, DIALOGUES, 1)) + rng.normal(size=(2, *SHAPE)))).beyond_noise for _ in range(40)
    ]
    assert sum(alarms) <= 5


def test_a_few_dialogues_give_no_interval():
    assert mae(2.0, 1.0, dict.fromkeys(GROUPS, "one")) == (1, None, None)


@given(st.lists(st.integers(0, 3), min_size=12, max_size=12).filter(any), st.sampled_from(["mosi", "sims"]))
def test_a_weight_is_a_row_repeated(counts, protocol):
    labels, predictions = np.random.default_rng(0).normal(size=(2, 12)).round(1)
    weighted = weighted_scores(labels, predictions, protocol, np.array([counts], dtype=float))
    repeated = score(labels.repeat(counts), predictions.repeat(counts), protocol)
    assert {name: values.item() for name, values in weighted.items()} == pytest.approx(repeated, nan_ok=True)
