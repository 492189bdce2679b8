"""MCAF's parts against plain, slow statements of its equations."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sentifuse.fusion.heads.attention import TimeConvolution
from sentifuse.fusion.heads.mcaf.denoiser import Denoiser
from sentifuse.fusion.heads.mcaf.disentangler import TEMPERATURE, Disentangler, alignment, hsic
from sentifuse.fusion.heads.mcaf.router import BiGRUs, Router
from sentifuse.fusion.heads.mcaf.settings import MCAFSettings
from tests.fusion.corpus import WIDTHS, random_batch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_convolution_is_torchs_own():
    convolution, x = TimeConvolution(4, 3), torch.randn(2, 5, 4)
    kernel = convolution.weight.view(3, 3, 4).permute(1, 2, 0)
    torch.testing.assert_close(convolution(x, torch.ones(2, 5) > 0), F.conv1d(x.mT, kernel, padding=1).mT)


def test_the_recurrence_is_torchs_bidirectional_gru():
    ours, plain, x = BiGRUs(1, 6), nn.GRU(6, 3, bidirectional=True, batch_first=True), torch.randn(2, 5, 6)
    flip_update = torch.tensor([1.0, -1.0, 1.0]).repeat_interleave(3)  # our update gate is 1 less torch's
    names = {"weight_ih": "input_weight", "weight_hh": "state_weight", "bias_ih": "input_bias", "bias_hh": "state_bias"}
    plain.load_state_dict(
        {
            f"{theirs}_l0{suffix}": (getattr(ours, name)[direction] * flip_update).T.squeeze()
            for theirs, name in names.items()
            for direction, suffix in enumerate(["", "_reverse"])
        }
    )
    torch.testing.assert_close(ours(x[None], torch.ones(1, 2, 5, dtype=torch.bool))[0], plain(x)[0])


def test_hsic_is_the_trace_formula_over_the_rows_present():
    x, y = torch.randn(2, 9, 3)
    centring = torch.eye(7) - 1 / 7
    k, m = (torch.exp(-(d := torch.cdist(z[:7], z[:7]) ** 2) / d.mean()) for z in (x, y))
    torch.testing.assert_close(hsic(x, y, torch.arange(9) < 7), torch.trace(k @ centring @ m @ centring) / 6**2)


def test_alignment_is_infonce_over_an_utterances_steps():
    semantic, others = torch.randn(2, 1, 5, 4)
    similarity = F.cosine_similarity(semantic[0, :3, None], others[0, None, :3], dim=-1)
    expected = F.cross_entropy(similarity / TEMPERATURE, torch.arange(3))
    torch.testing.assert_close(alignment(semantic, others, torch.arange(5)[None] < 3), expected)


@pytest.mark.parametrize("renormalise", [False, True])
def test_each_target_is_the_routed_sum_of_the_sources(renormalise):
    router, x, masks = Router(3, 8, renormalise, 0).eval(), list(torch.randn(3, 2, 4, 8)), [torch.ones(2, 4) > 0] * 3
    routing = router.routing(x, masks, 1.0)
    targets = [
        sum(routing[:, i, j, None, None] * router.transforms[i](x[i], masks[i]) for i in range(3)) for j in range(3)
    ]
    torch.testing.assert_close(router(x, masks, 1.0)[0], torch.cat(targets, dim=-1))
    assert torch.allclose(routing.sum(dim=-1), torch.ones(2, 3)) == renormalise


def test_the_temperature_falls_in_training_and_is_kept_for_prediction():
    head, temperatures = MCAFSettings(width=8).build(WIDTHS), []
    for epoch in (0, 3, 100):
        head(replace(random_batch(WIDTHS, 2, 3, training=True), epoch=epoch))
        head(random_batch(WIDTHS, 2, 3))
        temperatures.append(head.state_dict()["temperature"].item())
    assert temperatures == pytest.approx([2, 0.5 + 1.5 * 0.7**3, 0.5])


@pytest.mark.parametrize("steps", [0, 2])
def test_every_weight_gets_a_gradient(steps):
    head, batch = MCAFSettings(width=8, denoising_steps=steps).build(WIDTHS), random_batch(WIDTHS, 4, 3, training=True)
    output = head(batch)
    (output.prediction.sum() + sum(output.losses.values())).backward()
    assert ("denoising" in output.losses) == bool(steps)
    assert [name for name, p in head.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_reconstruction_decodes_with_the_rows_own_bias_and_with_anothers():
    module, mask = Disentangler(8, 0, 2, 16, 0.0), torch.ones(3, 4) > 0
    language = torch.randn(3, 4, 8)
    semantic, bias = module(language, mask), module.bias(language, mask)  # eq. 4
    decoded = [module.decode(torch.cat([semantic, b], dim=-1)) for b in (bias, bias[[2, 0, 1]])]  # eq. 6-7
    losses = module.losses(language, semantic, mask, [], [])
    torch.testing.assert_close(losses["reconstruction"], sum(F.mse_loss(d, language) for d in decoded))  # eq. 8
    torch.testing.assert_close(losses["independence"], hsic(semantic.mean(1), bias.mean(1), mask[:, 0]))  # eq. 9


def test_each_loss_has_its_own_weight():
    names = ["reconstruction", "independence", "alignment", "class", "denoising"]
    losses = []
    for weights in ([1] * 5, [2, 3, 4, 5, 6]):
        torch.manual_seed(0)
        head = MCAFSettings(width=8, **{f"{n}_weight": w for n, w in zip(names, weights, strict=True)}).build(WIDTHS)
        losses.append(head(random_batch(WIDTHS, 4, 3, training=True)).losses)
    assert [(losses[1][name] / losses[0][name]).item() for name in names] == pytest.approx([2, 3, 4, 5, 6])


@pytest.mark.parametrize("flatten", [0, 4])
def test_the_routing_matrix_from_its_three_levels(flatten):
    router, x, masks = Router(3, 8, False, flatten).eval(), torch.randn(3, 1, 4, 8), torch.ones(3, 1, 4) > 0
    clues = []
    for m in x[:, 0]:  # eq. 15
        entropy = torch.distributions.Categorical(logits=m).entropy().mean() / math.log(8)
        sparsity = 1 - (m.norm(p=1, dim=1) / m.norm(dim=1) / math.sqrt(8)).mean()
        clues += [m.mean(), m.std(dim=0, correction=0).mean(), entropy, sparsity]
    states = router.recurrent(x, masks)[:, 0]  # eq. 14
    for i, j in [(0, 1), (0, 2), (1, 2)]:
        attention = (router.queries[i](x[i, 0]) @ router.keys[j - 1](x[j, 0]).T / math.sqrt(8)).softmax(dim=1)  # eq. 13
        for m in (attention, F.cosine_similarity(states[i][:, None], states[j][None], dim=-1)):
            clues += m.flatten() if flatten else [m.mean(), m.std(correction=0), m.diag().mean(), m.amax(dim=1).mean()]
    interaction = router.assess(torch.stack(clues))  # eq. 16
    gates, shares = (
        torch.sigmoid(router.gate(interaction)).view(3, 3),
        torch.exp(router.route(interaction).view(3, 3) / 0.7),
    )
    expected = shares / shares.sum(dim=1, keepdim=True) * gates  # eq. 17-18
    torch.testing.assert_close(router.routing(list(x), list(masks), 0.7)[0], expected, atol=1e-6, rtol=0)


def test_both_outputs_read_the_mean_of_the_routed_streams():
    head, routed = MCAFSettings(width=8, denoising_steps=0).build(WIDTHS).eval(), []
    head.router.register_forward_hook(lambda _module, _inputs, output: routed.append(output[0]))
    output = head(random_batch(WIDTHS, 4, 3, present=1))
    expected = head.outputs(routed[0].mean(dim=1))  # eq. 23
    torch.testing.assert_close(output.insights["classes"], expected[:, 1:].softmax(dim=1))  # eq. 24
    torch.testing.assert_close(output.prediction, expected[:, :1])  # eq. 25


def test_the_denoiser_learns_to_take_noise_out():
    denoiser, patterns, mask = Denoiser(12, 32, steps=2), torch.randn(4, 12).sign(), torch.ones(64, 3) > 0
    kinds = torch.randint(4, (64,))
    clean, language = patterns[kinds, None].expand(-1, 3, -1), F.one_hot(kinds, 32).float()
    optimiser = torch.optim.Adam(denoiser.parameters(), lr=0.02)
    for _ in range(200):
        optimiser.zero_grad()
        denoiser.loss(clean, language, mask).backward()
        optimiser.step()
    noisy = clean + 0.5 * torch.randn_like(clean)
    assert F.mse_loss(denoiser(noisy, language), clean) < F.mse_loss(noisy, clean) / 3


def test_the_papers_sizes_are_settings():
    head = MCAFSettings(width=128, feedforward=512, flatten_maps=50).build(WIDTHS)
    assert head.router.assess[0].weight.shape == (256, 6 * 50 * 50 + 3 * 4)
