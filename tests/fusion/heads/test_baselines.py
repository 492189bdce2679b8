from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn import functional as F

from sentifuse.fusion.heads.baselines.settings import LMFSettings, RidgeSettings, TFNSettings
from sentifuse.numerics.ridge import PENALTIES
from tests.fusion.corpus import WIDTHS, random_batch


@pytest.mark.parametrize("rows", [12, 80])  # fewer and more than its 30 inputs
def test_ridge_is_scikit_learns_with_the_best_penalty_on_validation(rows):
    def inputs(batch):
        return torch.cat([values.flatten(1) for values in batch.streams.values()], dim=1).double().numpy()

    batches = (random_batch(WIDTHS, rows, 2, seed, training=True) for seed in (0, 1))
    train, valid = (replace(b, targets=b.targets + 2 * b.streams["text"][:, 1, 0] + 1) for b in batches)
    head = RidgeSettings().build(WIDTHS)
    head.solve(train, valid)
    fits = (Ridge(penalty).fit(inputs(train), train.targets.numpy()).predict(inputs(valid)) for penalty in PENALTIES)
    best = min((torch.tensor(fit).float() for fit in fits), key=lambda values: valid.error(values).mean())
    torch.testing.assert_close(head(valid).prediction[:, 0], best, atol=1e-4, rtol=0)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_tfn_is_a_linear_layer_on_the_outer_product(count):
    widths = dict(list(WIDTHS.items())[:count])
    head, batch = TFNSettings(width=3).build(widths).eval(), random_batch(widths, 4, 2)
    factors = F.pad(head.inputs(batch), (0, 1), value=1).unbind(1)
    product = torch.einsum(",".join(["bi", "bj", "bk"][:count]) + "->b" + "ijk"[:count], *factors).flatten(1)
    saved = head.state_dict()
    expected = F.linear(product, saved["fuse.weight"], saved["fuse.bias"]).relu()
    torch.testing.assert_close(head(batch).insights["fused"], expected)


def test_lmf_is_a_tensor_fusion_with_low_rank_weights():
    head, batch = LMFSettings(width=3, rank=2).build(WIDTHS).eval(), random_batch(WIDTHS, 4, 2)
    product = torch.einsum("bi,bj,bk->bijk", *F.pad(head.inputs(batch), (0, 1), value=1).unbind(1))
    weights = torch.einsum("rio,rjo,rko->ijko", *head.factors) / 2
    torch.testing.assert_close(head(batch).insights["fused"], torch.einsum("bijk,ijko->bo", product, weights))
