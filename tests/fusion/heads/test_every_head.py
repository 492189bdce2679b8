from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from sentifuse.fusion.batch import Batch
from sentifuse.fusion.heads import HEADS
from sentifuse.fusion.heads.gcmn.settings import GCMNSettings
from sentifuse.fusion.heads.mcaf.settings import MCAFSettings
from sentifuse.fusion.training.saving import count_parameters
from tests.fusion.corpus import WIDTHS, random_batch, ready_to_train

KINDS = {name: kind() if kind.closed_form else kind(width=16) for name, kind in HEADS.items()} | {
    "single path": GCMNSettings(width=16, gate="none"),
    "concatenated": GCMNSettings(width=16, ordered=False, gate="fixed"),
    "plain mamba": GCMNSettings(width=16, block="mamba"),
    "transformer": GCMNSettings(width=16, block="transformer"),
    "whole maps": MCAFSettings(width=16, flatten_maps=7, renormalise=True),
    "additive": MCAFSettings(width=16, route=False, disentangle=False),
}
pytestmark = pytest.mark.parametrize("streams", [1, 2, 3])


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def widths(streams):
    return dict(list(WIDTHS.items())[:streams])


@pytest.fixture
def head(kind, widths):
    torch.manual_seed(0)
    return kind.build(widths).eval()


def changed(batch, change):
    return Batch(*({name: change(t) for name, t in part.items()} for part in (batch.streams, batch.masks)), batch.ids)


@pytest.mark.parametrize("default", [GCMNSettings(), MCAFSettings()])
def test_the_default_has_about_800_000_parameters(default, widths):
    assert count_parameters(default.build(widths))["fusion"] == pytest.approx(800_000, rel=0.1)


def test_batch_mates_never_change_a_prediction(head, widths):
    batch = random_batch(widths, 6, 4)
    alone = [head(changed(batch, lambda t, row=row: t[row : row + 1])).prediction for row in range(6)]
    torch.testing.assert_close(torch.cat(alone), head(batch).prediction)


def test_padding_never_changes_a_prediction(kind, head, widths):
    batch, padding = random_batch(widths, 6, 4), (3, 0) if kind.axis == "turns" else (0, 3)
    padded = changed(batch, lambda t: F.pad(t, (0, 0, *padding) if t.ndim == 3 else padding))
    torch.testing.assert_close(head(padded).prediction, head(batch).prediction)


def test_what_is_masked_is_not_read_and_the_rest_is(head, widths):
    batch = random_batch(widths, 6, 4)
    for name, values in batch.streams.items():
        hidden, shown = (
            head(replace(batch, streams=batch.streams | {name: values + 5 * where[..., None]})).prediction
            for where in (~batch.masks[name], batch.masks[name])
        )
        torch.testing.assert_close(hidden, head(batch).prediction)
        assert not torch.allclose(shown, hidden)


@pytest.mark.parametrize(("rows", "present"), [(1, 1.0), (5, 0.5), (3, 0.0)])
def test_losses_and_gradients_are_finite_for_one_row_and_for_absent_streams(head, widths, rows, present):
    batch = random_batch(widths, rows, 2, present=present, training=True)
    output = ready_to_train(head, rows)(batch)
    loss = batch.error(output.prediction).mean() + sum(output.losses.values())
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in head.parameters() if p.grad is not None)
