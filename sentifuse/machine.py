"""What the machine can do, and its settings. Those belong to no experiment, so they come from the environment."""

import atexit
import ctypes
import gc
import os
import platform

from sentifuse.errors import SentifuseError

WORKERS_VARIABLE = "SENTIFUSE_WORKERS"
SCHEDULER_VARIABLE = "SENTIFUSE_SCHEDULER"
GRAPHS_VARIABLE = "SENTIFUSE_CUDA_GRAPHS"
MALLOC_LIMITS = {-1: 2**28, -3: 2**25}  # glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD


def worker_count(default: int) -> int:
    if not (asked := os.environ.get(WORKERS_VARIABLE)):
        return default
    if not asked.isdecimal() or int(asked) < 1:
        raise SentifuseError(f"{WORKERS_VARIABLE} is '{asked}'. Set it to a count of 1 or more, or unset it.")
    return int(asked)


def computes_in_bf16(device_type: str) -> bool:
    """Whether the device has native bf16. Emulated bf16 is slower than fp32."""
    import torch  # here, since only some commands need it

    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def tune_process() -> None:
    """Tune the garbage collector, malloc and oneDNN. Call it before importing torch, and only in our own process."""
    # The libraries make a million lasting objects. Searching them for garbage takes a third of start-up and exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # oneDNN compiles a kernel for each shape of product, and by default keeps fewer than an epoch meets.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8192")
    # Keep freed tensors' memory for the next batch. The system would wipe it first, page by page.
    for limit in MALLOC_LIMITS.items() if platform.libc_ver()[0] == "glibc" else ():
        ctypes.CDLL(None).mallopt(*limit)
