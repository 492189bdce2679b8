"""GCMN against plain, slow statements of CAGMamba's equations."""

from dataclasses import replace

import pytest
import torch

from sentifuse.fusion.heads.gcmn.settings import GCMNSettings
from sentifuse.targets.objective import Objective
from tests.fusion.corpus import WIDTHS, random_batch

WIDTH = 4


def plain_layer(layer, gate, sequences):
    """Eq. 17-23, for a list of (B, T, F) sequences."""

    def run(path, x):
        return x[:, -1] + path.block(path.norm(x), torch.ones(x.shape[:2], dtype=torch.bool))

    hidden = run(layer.cross, torch.cat(sequences, dim=-1))
    cross = [hidden @ weight.T for weight in layer.decouple.weight.split(WIDTH)]
    if gate == "none":
        return cross
    gates = [0.5] * len(cross)
    if gate == "learned":
        parts = zip(layer.gate.weight.split(WIDTH), layer.gate.bias.split(WIDTH), strict=True)
        gates = [torch.sigmoid(torch.cat(cross, dim=-1) @ weight.T + bias) for weight, bias in parts]
    return [run(path, x) + g * c for path, x, g, c in zip(layer.unimodal, sequences, gates, cross, strict=True)]


@pytest.mark.parametrize("gate", ["learned", "fixed", "none"])
@pytest.mark.parametrize(("layers", "turns"), [(1, 2), (3, 2), (2, 4)])
def test_gates_directions_and_stacking(gate, layers, turns):
    torch.manual_seed(0)
    head = GCMNSettings(width=WIDTH, layers=layers, gate=gate).build(WIDTHS).eval()
    batch = random_batch(WIDTHS, 5, turns, present=1)
    sequences = [head.inputs[name](batch.streams[name]) for name in WIDTHS]  # eq. 5-8
    for layer in head.layers:
        main, context = (plain_layer(layer, gate, order) for order in (sequences, [x.flip(1) for x in sequences]))
        sequences = [torch.stack(pair, dim=1) for pair in zip(context, main, strict=True)]
    torch.testing.assert_close(head(batch).prediction, head.outputs["fused"](torch.cat(context + main, dim=-1)))


@pytest.mark.parametrize("block", ["bssm", "mamba", "transformer"])
def test_skipping_an_absent_context_changes_nothing(block):
    torch.manual_seed(0)
    head, batch = GCMNSettings(width=WIDTH, block=block).build(WIDTHS).eval(), random_batch(WIDTHS, 9, 2)
    masks = {name: mask & torch.tensor([False, True]) for name, mask in batch.masks.items()}
    batch = replace(batch, masks=masks, streams={name: x * masks[name][..., None] for name, x in batch.streams.items()})
    whole, short = head(batch), head(replace(batch, has_context=False))
    torch.testing.assert_close((short.prediction, short.insights), (whole.prediction, whole.insights))


@pytest.mark.parametrize("squared", [False, True])
def test_each_branch_has_its_weighted_loss_on_the_rows_that_have_its_stream(squared):
    head = GCMNSettings(width=WIDTH, branch_weight=0.25).build(WIDTHS).eval()
    batch = replace(random_batch(WIDTHS, 9, 2, training=True), objective=Objective(loss="mse" if squared else "l1"))
    losses = head(batch).losses
    for name in WIDTHS:
        both = (head.inputs[name](batch.streams[name]) * batch.masks[name][..., None]).flatten(1)
        errors = (head.outputs[name](both)[:, 0] - batch.targets)[batch.masks[name][:, 1]]  # eq. 24-25
        torch.testing.assert_close(losses[name], 0.25 * errors.abs().pow(1 + squared).mean())  # eq. 27


def test_the_papers_width_is_a_setting():
    with torch.device("meta"):
        head = GCMNSettings(width=1024).build({"text": 1024, "audio": 1024})
    assert sum(weights.numel() for weights in head.layers.parameters()) == pytest.approx(130e6, rel=0.05)
