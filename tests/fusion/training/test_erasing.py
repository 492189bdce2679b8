import numpy as np
import pytest

from sentifuse.cache.index import Index
from sentifuse.cache.keys import Recipe
from sentifuse.cache.memory import MemoryStore
from sentifuse.fusion.training.erasing import ErasedStore
from sentifuse.numerics.pooling import pool_steps

IDS = [str(n) for n in range(200)]
FRAMES = np.random.default_rng(0).normal(5, 1, (200, 10, 2)).astype(np.float32)
FRAMES[100:] += 3  # these are no training rows
FRAMES[:, 4] = np.nan


def erased(rate, poolings, stream="face"):
    index = Index(Recipe("table", 1, {}), poolings, dict(zip(IDS, IDS, strict=True)), {}, {})
    whole = MemoryStore(index, {id_: pool_steps(x, poolings) for id_, x in zip(IDS, FRAMES, strict=True)})
    return {view: np.stack(list(ErasedStore(whole, stream, rate, IDS[:100]).rows(view).values())) for view in poolings}


def test_frames_become_the_training_mean_at_the_rate_and_pooled_views_follow():
    some, more, other = (erased(r, ["mean", "std", "sequence"], s) for r, s in ((0.3, "a"), (0.6, "a"), (0.3, "b")))
    lost, more_lost, other_lost = (np.abs(own["sequence"] - FRAMES)[..., 0] > 0 for own in (some, more, other))
    assert (lost.sum() / 1800, more_lost.sum() / 1800) == pytest.approx((0.3, 0.6), abs=0.04)
    assert more_lost[lost].all()
    assert other_lost[lost].mean() == pytest.approx(0.3, abs=0.06)
    assert np.isnan(some["sequence"][:, 4]).all()
    assert np.allclose(some["sequence"][lost], np.nanmean(FRAMES[:100], axis=(0, 1)))
    np.testing.assert_allclose(some["mean"][:, 0], np.nanmean(some["sequence"], axis=1), atol=1e-5)
    np.testing.assert_allclose(some["std"][:, 0], np.nanstd(some["sequence"], axis=1), atol=1e-5)


def test_with_no_sequence_an_utterance_is_one_frame():
    views, whole = erased(0.5, ["mean", "std"]), erased(0, ["mean", "std"])
    lost, lost_too = ((views[view] != whole[view]).all(axis=(1, 2)) for view in views)
    assert (lost == lost_too).all()
    assert lost.mean() == pytest.approx(0.5, abs=0.1)
    assert np.allclose(views["mean"][lost], whole["mean"][:100].mean(axis=0))
