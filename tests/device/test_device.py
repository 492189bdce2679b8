import sys
from pathlib import Path

import pytest
import torch

from sentifuse import device
from sentifuse.errors import SentifuseError
from tests.workspace.driver import shell


@pytest.fixture(autouse=True)
def asked_anew(monkeypatch):
    monkeypatch.setattr(device, "_gpu", device._gpu.__wrapped__)
    for name in ("SENTIFUSE_DEVICE", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def test_everything_runs_on_a_simulated_device():
    file = Path(__file__).with_name("on_simulated_device.py")
    assert " passed" in shell(file.parents[2], sys.executable, "-m", "pytest", "--quiet", file)


def test_a_gpu_that_torch_has_no_kernels_for_is_named_and_the_cpu_can_be_forced(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for it")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with pytest.raises(SentifuseError, match=r"no kernel image .* device\. Install .* SENTIFUSE_DEVICE=cpu"):
        device.default_device()
    monkeypatch.setenv("SENTIFUSE_DEVICE", "CPU")
    assert device.default_device().type == "cpu"
    monkeypatch.setenv("SENTIFUSE_DEVICE", "cuda:1")
    with pytest.raises(SentifuseError, match="CUDA_VISIBLE_DEVICES chooses"):
        device.default_device()


@pytest.mark.parametrize("has_driver", [True, False])
def test_a_driver_that_torch_does_not_see_is_mentioned(monkeypatch, capsys, has_driver):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "has_gpu_driver", lambda: has_driver)
    assert device.default_device().type == "cpu"
    assert ("finds no GPU" in capsys.readouterr().err) == has_driver
