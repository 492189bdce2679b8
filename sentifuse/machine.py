"""What the machine can do, and its settings. Those belong to no experiment, so they come from the environment."""

import atexit
import ctypes
import gc
import os
import platform
from pathlib import Path

from sentifuse.errors import SentifuseError

WORKERS_VARIABLE = "SENTIFUSE_WORKERS"
SCHEDULER_VARIABLE = "SENTIFUSE_SCHEDULER"
DEVICE_VARIABLE = "SENTIFUSE_DEVICE"
GRAPHS_VARIABLE = "SENTIFUSE_CUDA_GRAPHS"
GPU_DRIVERS = [Path("/dev", name) for name in ("nvidiactl", "kfd", "dxg")]  # NVIDIA's, AMD's and WSL's
MALLOC_LIMITS = {-1: 2**28, -3: 2**25}  # glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD


def worker_count(default: int) -> int:
    if not (asked := os.environ.get(WORKERS_VARIABLE)):
        return default
    if not asked.isdecimal() or int(asked) < 1:
        raise SentifuseError(f"{WORKERS_VARIABLE} is '{asked}'. Set it to a count of 1 or more, or unset it.")
    return int(asked)


def has_chosen_workers() -> bool:
    return bool(os.environ.get(WORKERS_VARIABLE) or os.environ.get(SCHEDULER_VARIABLE))


def running_stage() -> str:
    """The stage that DVC started this process for, if any."""
    return os.environ.get("DVC_STAGE", "")


def is_held_to_cpu() -> bool:
    if (asked := os.environ.get(DEVICE_VARIABLE, "")).lower() not in ("", "cpu"):
        raise SentifuseError(
            f"{DEVICE_VARIABLE} is '{asked}'. Set it to cpu, or unset it. CUDA_VISIBLE_DEVICES chooses among GPUs."
        )
    return bool(asked)


def has_gpu_driver() -> bool:
    """Whether Linux has a driver for a GPU. This takes no time, unlike importing torch to ask."""
    return any(map(Path.exists, GPU_DRIVERS))


def return_freed_memory() -> None:
    """glibc keeps what was freed between blocks that are still in use, and over a long job that adds up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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
