"""The device that encoders and heads run on, and batches that fit its memory."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from sentifuse.errors import SentifuseError
from sentifuse.machine import DEVICE_VARIABLE, has_gpu_driver, is_held_to_cpu

Result = TypeVar("Result")

USE_THE_CPU = f"set {DEVICE_VARIABLE}=cpu"


def default_device() -> torch.device:
    """The GPU, if there is one and the user has not asked for the CPU."""
    return (None if is_held_to_cpu() else _gpu()) or torch.device("cpu")


@cache
def _gpu() -> torch.device | None:
    if not torch.cuda.is_available():
        if has_gpu_driver() and "CUDA_VISIBLE_DEVICES" not in os.environ:
            print(
                f"This machine has a GPU driver, but torch {torch.__version__} finds no GPU, so the CPU is used. "
                f"Install a build of torch for that driver, or {USE_THE_CPU} to hide this note.",
                file=sys.stderr,
            )
        return None
    # So that a seed gives the same numbers on a GPU too. cuBLAS reads this when it starts.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        raise SentifuseError(
            f"torch {torch.__version__} can't use this machine's GPU: {str(error).splitlines()[0]}. Install a build "
            f"that supports it (CUDA 13 builds leave out the V100 and older), or {USE_THE_CPU}."
        ) from None
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return torch.device("cuda")


def computes_in_bf16(device_type: str) -> bool:
    """Whether the device has native bf16. Emulated bf16 is slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def computes_in_int8(device_type: str) -> bool:
    """Whether the device is one of the x86 CPUs that oneDNN has fast int8 products for."""
    return device_type == "cpu" and torch.cpu._is_avx2_supported() and torch.backends.mkldnn.is_available()


@contextmanager
def training_step(remedy: str) -> Iterator[None]:
    """Wrap a forward and backward pass. `remedy` says how to make it need less memory.

    The batch is never halved, since that would change the result. Attention runs unfused: on a GPU the fused backward
    pass gives other numbers each time, and on a CPU it is several times slower.
    """
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    except torch.OutOfMemoryError:
        raise SentifuseError(f"The GPU ran out of memory in training. {remedy}, or {USE_THE_CPU}.") from None


class BatchSize:
    """A batch size, in any unit, that is halved for good whenever the device runs out of memory."""

    def __init__(self, device: torch.device, cpu: int, gpu: int) -> None:
        self.size = cpu if device.type == "cpu" else gpu

    def run(self, work: Callable[[int], Result]) -> Result:
        """Return `work(size)`. It may be called again from the start."""
        while True:
            try:
                return work(self.size)
            except torch.OutOfMemoryError:
                if self.size == 1:
                    raise SentifuseError(
                        f"The GPU has no memory left even for one row. Choose a smaller model, or {USE_THE_CPU}."
                    ) from None
            self.size //= 2
