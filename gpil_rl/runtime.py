"""The cores and the memory of this process."""

import ctypes
import gc
import os
import platform
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def all_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_cores() -> int:
    """Those of them that one run uses. Its batches are too small to keep more than 8 busy."""
    return min(8, all_cores())


def keep_freed_memory() -> None:
    """glibc hands large tensors back to the kernel, and faulting them in again costs up to two fifths."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**28)
        libc.mallopt(mmap_threshold, 2**25)


def load_lightning() -> None:
    """Import it and torch with the garbage collector off, which saves a quarter of a command's start."""
    if "pytorch_lightning" not in sys.modules:
        gc.disable()
        try:
            import_module("pytorch_lightning")
            gc.freeze()
        finally:
            gc.enable()


def free_memory() -> int:
    """The bytes that this process can still take, within its container's limit if it has one."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free
