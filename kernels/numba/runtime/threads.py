"""Threads over images, for kernels that release the GIL.

Work for all cores runs on torch's own OpenMP threads. Those spin for milliseconds after even a tiny tensor
operation, so other threads would find every core taken: two were no faster than one.
Numba's thread pools are left alone: one aborts after a fork, and another when two threads enter it.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import torch

_PIXELS_PER_THREAD = 200_000  # passes over a pixel below which waking a thread costs more than it saves
_PARALLEL = ctypes.cast(getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0), ctypes.c_void_p).value
_Result = TypeVar("_Result")
# A forked child inherits OpenMP's team but not its threads, and would wait for them for ever.
_TEAM_PROCESS = os.getpid()
# Set beside decoders, from which the spinning team would take a core.
spares_cores = ContextVar("spares_cores", default=False)


def team() -> int | None:
    """The address of the function that starts torch's OpenMP threads, or None where they are off limits."""
    return _PARALLEL if os.getpid() == _TEAM_PROCESS and not spares_cores.get() else None


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fastaug")


def split(kernel: Callable[[int, int], _Result], count: int, pixel_passes: int) -> list[_Result]:
    """What `kernel(start, stop)` gives over `range(count)`, on threads other than the team."""
    threads = max(min(torch.get_num_threads(), count, count * pixel_passes // _PIXELS_PER_THREAD), 1)
    parts = iter(range(threads))

    def work() -> list[_Result]:
        return [kernel(count * part // threads, count * (part + 1) // threads) for part in parts]

    others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        own = work()
    finally:
        wait(others)
    return own + [result for other in others for result in other.result()]
