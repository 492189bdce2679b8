from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional as F

from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.heads.baselines import almt, misa, mmim
from sentifuse.fusion.heads.recurrent import LSTM
from tests.fusion.corpus import WIDTHS, random_batch, ready_to_train

PRESENT = torch.arange(40) % 4 > 0


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("directions", [1, 2])
def test_the_lstm_is_torchs_on_the_steps_that_are_not_masked(directions):
    ours, theirs = LSTM(3, directions), nn.LSTM(5, 3, bias=False, bidirectional=directions == 2)
    x, mask = torch.randn(4, 6, 5), torch.rand(4, 6) < 0.7
    # torch orders its gates as write, keep, new, read.
    weights = [w.detach().unflatten(0, (4, 3))[[0, 1, 3, 2]].flatten(0, 1).T for w in theirs.parameters()]
    ours.weight.data = torch.stack(weights[1::2])
    states, last = ours(x @ torch.cat(weights[::2], dim=1), mask)
    for row in range(4):
        expected, (final, _) = theirs(x[row, mask[row]])
        torch.testing.assert_close((states[row, mask[row]], last[row]), (expected, final.flatten()))


def test_misas_moment_discrepancy_is_that_of_scipys_moments():
    x, y = torch.rand(2, 40, 3)
    a, b = ([z[PRESENT].mean(0).numpy(), *stats.moment(z[PRESENT].numpy(), [2, 3, 4, 5])] for z in (x, y))
    expected = np.linalg.norm(np.subtract(a, b), axis=1).sum()
    assert misa.moment_discrepancy(x, y, PRESENT).item() == pytest.approx(expected, rel=1e-4)


def test_misas_overlap_is_small_for_unrelated_parts_and_the_same_in_a_larger_batch():
    x, y = torch.randn(2, 40, 2)
    same = misa.overlap(x, x, PRESENT)
    assert misa.overlap(x, y, PRESENT) < same / 5
    torch.testing.assert_close(misa.overlap(x.repeat(3, 1), x.repeat(3, 1), PRESENT.repeat(3)), same)


def test_self_mm_moves_the_label_of_a_stream_that_disagrees_and_no_other():
    head, labels = ready_to_train(HEADS["self_mm"]().build(WIDTHS), 40), torch.tensor([1.0, -1.0]).repeat(20)
    batch = replace(random_batch(WIDTHS, 40, 2, present=1, training=True), targets=labels)
    assert all(loss == 0 for loss in head(batch).losses.values())
    head.end_epoch(1, 0)
    assert head.labels["audio"].equal(labels)

    noise = 0.3 * torch.randn(40, 1)
    head.vectors = {name: (labels[:, None] + noise).expand_as(own).clone() for name, own in head.vectors.items()}
    head.vectors["face"][0] *= -1
    head.end_epoch(2, 0)
    torch.testing.assert_close(head.labels["audio"], labels, atol=0.01, rtol=0)
    assert head.labels["face"][0] < 0
    assert head(batch).losses["face"] > 10 * head(batch).losses["audio"]


def test_mmims_entropy_is_that_of_two_gaussians_and_its_contrast_is_cross_entropy():
    x, y = torch.randn(2, 40, 4)
    signs = torch.randn(40).sign() * PRESENT
    sides = [stats.multivariate_normal(cov=np.cov(x[signs == s].T, bias=True)).entropy() for s in (1, -1)]
    expected = np.mean(sides) - stats.multivariate_normal(cov=np.eye(4)).entropy()
    assert mmim.mixture_entropy(x, signs).item() == pytest.approx(expected, abs=1e-3)
    cosines = torch.cosine_similarity(x[PRESENT, None], y[PRESENT], dim=-1)
    torch.testing.assert_close(mmim.contrast(x, y, PRESENT), F.cross_entropy(cosines, torch.arange(30)))


def test_mmims_first_phase_reaches_only_its_bounds_and_a_plateau_halves_its_rate():
    head = HEADS["mmim"]().build(WIDTHS)
    sum(head(replace(random_batch(WIDTHS, 8, 2, training=True), phase="bounds")).losses.values()).backward()
    assert {w for w in head.parameters() if w.grad is not None} == set(head.phases()["bounds"])
    factors = []
    for epoch in range(1, 24):
        head.end_epoch(epoch, 1.0)
        factors.append(head.lr_factor(0))
    assert factors == [1] * 21 + [0.5] * 2


def test_almts_tokens_are_those_of_a_whole_transformer_layer_over_them_and_the_steps():
    reader, x, mask = almt.Reader(8, 1, 16, HEADS["almt"]()), torch.randn(3, 5, 16), torch.rand(3, 5) < 0.6
    joined = torch.cat([reader.tokens.expand(3, -1, -1), x], dim=1)
    torch.testing.assert_close(reader(x, mask), reader.transformer(joined, F.pad(mask, (8, 0), value=True))[:, :8])


def test_almts_rate_warms_up_and_falls_along_a_cosine():
    factors = map(HEADS["almt"](width=16).build(WIDTHS).lr_factor, (0, 0.05, 0.1, 0.55, 1))
    assert list(factors) == pytest.approx([0, 0.5, 1, 0.5, 0])
