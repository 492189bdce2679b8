import copy

import torch
from torch import nn

from sentifuse.fusion.optimiser import Optimiser
from sentifuse.fusion.settings import LateSettings, RunSettings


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
        optimiser.step(share=0.25)
        nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        reference.step()
        reference.zero_grad()
        for mean, weights in zip(average.parameters(), theirs.parameters(), strict=True):
            mean.data.lerp_(weights.data, 0.25)

    optimiser.write_average(twin)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(twin.state_dict(), average.state_dict())
