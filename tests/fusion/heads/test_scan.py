"""The scan against plain, slow statements of CAGMamba's equations."""

from importlib.util import find_spec

import pytest
import torch
from torch.nn import functional as F
from transformers.models.mamba.modeling_mamba import MambaConfig, MambaMixer

from sentifuse.fusion.heads.gcmn.kernel import kernel_scan_last
from sentifuse.fusion.heads.gcmn.scan import BSSM, ScanBranch, decayed_reach, scan_last


def plain_branch(branch, z):
    """Eq. 10 and 12 for every step of z, (B, T, E): torch's own convolution, then the recurrence."""
    kernel = branch.taps.flip(0).T[:, None]
    x = F.silu(F.conv1d(F.pad(z.mT, (len(branch.taps) - 1, 0)), kernel, branch.bias, groups=z.shape[2]).mT)
    state, outputs = 0, []
    for step in x.unbind(1):
        low_rank, b, c = branch.select(step).split(branch.sizes, dim=-1)
        delta = F.softplus(branch.step(low_rank))[..., None]
        state = (
            torch.exp(-delta * branch.a_log.exp().view(b.shape[1], -1).T) * state + delta * b[:, None] * step[..., None]
        )
        outputs.append((state * c[:, None]).sum(dim=-1) + branch.skip * step)
    return torch.stack(outputs, dim=1)


def plain_block(block, x):
    z = block.expand(x)
    both = plain_branch(block.forwards, z) * plain_branch(block.backwards, z.flip(1)).flip(1)
    return block.shrink(F.silu(block.gate(z)) * both)


@pytest.mark.parametrize("steps", [1, 2, 3, 7])
def test_the_last_step_matches_the_full_bidirectional_scan_in_values_and_gradients(steps):
    torch.manual_seed(steps)
    block = BSSM(6, state_size=4, kernel_size=4, expansion=2).double()
    for weights in block.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    x = torch.randn(3, steps, 6, dtype=torch.float64, requires_grad=True)
    fast, plain = block(x, torch.ones(3, steps, dtype=torch.bool)), plain_block(block, x)[:, -1]
    torch.testing.assert_close(fast, plain)
    gradients = [torch.autograd.grad(y.sum(), [x, *block.parameters()], materialize_grads=True) for y in (fast, plain)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("steps", [2, 6])
def test_the_scan_is_that_of_transformers_mamba_in_values_and_gradients(steps):
    torch.manual_seed(0)
    reference = MambaMixer(MambaConfig(hidden_size=8, state_size=4, conv_kernel=4, expand=2), layer_idx=0)
    for weights in reference.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    theirs = {
        "taps": reference.conv1d.weight[:, 0].T.flip(0),
        "bias": reference.conv1d.bias,
        "select.weight": reference.x_proj.weight,
        "step.weight": reference.dt_proj.weight,
        "step.bias": reference.dt_proj.bias,
        "a_log": reference.A_log.T.flatten(),
        "skip": reference.D,
    }
    x = torch.randn(3, steps, 8, requires_grad=True)
    z, gate = reference.in_proj(x).chunk(2, dim=-1)
    scanned = torch.func.functional_call(ScanBranch(8, 4, 4, 2), theirs, (z, torch.ones(3, steps, 1)), strict=True)
    outputs = reference.out_proj(scanned * F.silu(gate[:, -1])), reference(x)[:, -1]
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad(y.sum(), [x, *reference.parameters()]) for y in outputs]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_cpu_kernel_gives_the_plain_values_and_gradients_however_far_a_step_has_decayed(seed):
    torch.manual_seed(seed)
    rows, steps, states, channels = torch.randint(1, 40, (4,)).tolist()
    later = (4 * torch.randn(rows, channels, steps)).exp().mT * (torch.rand(rows, steps, 1) > 0.2)
    inputs = later, -torch.randn(states, channels).exp(), torch.randn(rows, steps, states)
    above, results = torch.randn(rows, steps, channels), []
    for dtype in (torch.float32, torch.float64):  # the kernel takes only the first
        own = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        output = decayed_reach(*own)
        assert ("DecayedReach" in output.grad_fn.name()) == (dtype == torch.float32)
        results.append([x.float() for x in (output, *torch.autograd.grad((output * above).sum(), own))])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not (torch.cuda.is_available() and find_spec("mamba_ssm")), reason="needs CUDA and mamba-ssm")
def test_mamba_ssms_kernel_agrees():
    shapes = [(3, 6, 32), (3, 6, 32), (16, 32), (3, 6, 16), (3, 16)]
    x, delta, a, b, c = (torch.rand(shape, device="cuda") for shape in shapes)
    outputs = [scan(x, delta, -a, b, c) for scan in (scan_last, kernel_scan_last)]
    torch.testing.assert_close(*outputs, rtol=1e-3, atol=1e-3)
