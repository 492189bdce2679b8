import copy

import pytest
import torch
from torch import nn

from sentifuse.errors import SentifuseError
from sentifuse.fusion.heads.baselines.settings import LateSettings
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.optimiser import Optimiser


def test_steps_and_their_average_are_those_of_torchs_own_parts():
    torch.manual_seed(0)
    ours = nn.ModuleDict({"inputs": nn.Linear(5, 7), "rest": nn.Linear(7, 3), "frozen": nn.Linear(3, 3)})
    ours["frozen"].requires_grad_(False)
    theirs, twin, average = (copy.deepcopy(ours) for _ in range(3))
    run = RunSettings(model=LateSettings(), streams={"text": ("text",)}, lr=0.01, weight_decay=0.5, input_decay=10)
    groups = {10: [theirs.inputs.weight], 0.5: [theirs.rest.weight], 0: [theirs.inputs.bias, theirs.rest.bias]}
    reference = torch.optim.AdamW([{"params": p, "weight_decay": decay} for decay, p in groups.items()], lr=0.01)
    optimiser = Optimiser(ours, run)

    for scale in [100, 0.01] * 5:  # clipped, and not
        x = torch.randn(4, 5)
        for head in (ours, theirs):
            (scale * head.frozen(head.rest(head.inputs(x))).square().mean()).backward()
        optimiser.step(ema_rate=0.25)
        nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        reference.step()
        reference.zero_grad()
        for mean, weights in zip(average.parameters(), theirs.parameters(), strict=True):
            mean.data.lerp_(weights.data, 0.25)

    optimiser.write_ema(twin)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(twin.state_dict(), average.state_dict())


@pytest.mark.parametrize("habit", ["rebinds its storage", "drops its gradients", "freezes and thaws"])
def test_a_head_with_habits_trains_as_under_torchs_own_optimiser(habit):
    torch.manual_seed(0)
    theirs = copy.deepcopy(ours := nn.LSTM(3, 4))
    for head in (ours, theirs):
        head.weight_hh_l0.requires_grad_(habit != "freezes and thaws")
    run = RunSettings(model=LateSettings(), streams={"text": ("text",)}, lr=0.01, weight_decay=0)
    optimiser, reference = Optimiser(ours, run), torch.optim.AdamW(theirs.parameters(), lr=0.01, weight_decay=0)
    for step in range(6):
        x = torch.randn(5, 2, 3)
        for head in (ours, theirs):
            if habit == "rebinds its storage":  # as flatten_parameters() does on CUDA
                for weights in head.parameters():
                    weights.data = weights.data.clone()
            elif habit == "drops its gradients":
                head.zero_grad()
            elif step == 3:
                head.weight_hh_l0.requires_grad_(True)
                head.weight_ih_l0.requires_grad_(False)
            head(x)[0].square().mean().backward()
        optimiser.step(ema_rate=1)
        reference.step()
        reference.zero_grad()
    optimiser.write_ema(twin := nn.LSTM(3, 4))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(twin.state_dict(), theirs.state_dict())


def test_a_parameter_that_is_made_during_training_is_refused():
    optimiser = Optimiser(head := nn.Linear(2, 2), RunSettings(model=LateSettings(), streams={"text": ("text",)}))
    head.weight = nn.Parameter(torch.ones(2, 2))
    with pytest.raises(SentifuseError, match="would not be trained"):
        optimiser.write_ema(copy.deepcopy(head))
