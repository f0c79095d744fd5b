"""Process settings for heavy work on a CPU."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # From malloc.h.


def let_idle_threads_sleep() -> None:
    """Before torch loads. Else its threads spin, and one busy core slows a pass many times over."""
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def keep_freed_memory() -> None:
    """Else glibc returns large blocks to the system, and page faults take a third of a pass."""
    # oneDNN keeps a kernel for each of the last 1,024 shapes. Ours rarely recur, and the kernels
    # split up the kept memory, which then grows by gigabytes.
    for name in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(name, "64")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)  # What the last stage kept is in pieces that may not suit this one.
        mallopt = libc.mallopt
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_MMAP_THRESHOLD, 2**30)
        mallopt(_ARENA_MAX, 1)  # Other threads' arenas return memory whatever the thresholds.


@contextmanager
def holding_many_records() -> Iterator[None]:
    """Else Python searches them all for cycles, of which they have none, again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
