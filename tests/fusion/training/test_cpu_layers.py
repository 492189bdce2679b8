import copy

import pytest
import torch
from torch import nn

from sentifuse.fusion.heads.attention import TimeConvolution
from sentifuse.fusion.training.cpu_layers import use_fast_cpu_layers


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_of_cells_independently_and_keeps_the_mean(chance):
    torch.manual_seed(0)
    use_fast_cpu_layers(layer := nn.Dropout(chance))
    cells = layer(torch.ones(50_001, 4))  # a column for each quarter of a draw
    torch.testing.assert_close((cells == 0).float().mean(dim=0), torch.full((4,), chance), atol=0.01, rtol=0)
    torch.testing.assert_close(torch.corrcoef(cells.T), torch.eye(4), atol=0.02, rtol=0)
    assert cells.mean().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("native", [False, True])
def test_only_large_products_are_rounded_and_only_where_the_cpu_has_bf16(monkeypatch, native):
    monkeypatch.setattr("sentifuse.fusion.training.cpu_layers.computes_in_bf16", lambda _: native)
    torch.manual_seed(0)
    use_fast_cpu_layers(quick := copy.deepcopy(plain := TimeConvolution(256, 64)))
    for rows in (1, 16):
        x, mask = torch.randn(rows, 8, 256), torch.rand(rows, 8) > 0.2
        outputs = [layer(x, mask) for layer in (plain, quick)]
        gradients = [
            torch.autograd.grad(y.square().sum(), layer.weight)[0]
            for y, layer in zip(outputs, (plain, quick), strict=True)
        ]
        assert torch.equal(*outputs) != (native and rows == 16)
        assert all((a - b).norm() < 0.02 * a.norm() for a, b in (outputs, gradients))
