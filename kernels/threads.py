"""Threads over images, for kernels that release the GIL.

Work for all cores runs on torch's own OpenMP threads. Those spin for milliseconds after even a tiny tensor
operation, so other threads would find every core taken: two were no faster than one.
Numba's thread pools are left alone: one aborts after a fork, and another when two threads enter it.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import torch

_PIXELS_PER_THREAD = 200_000  # passes over a pixel below which waking a thread costs more than it saves
_TORCH = ctypes.CDLL(torch._C.__file__)
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# A forked child inherits OpenMP's team but not its threads, and would wait for them for ever.
_TEAM_PROCESS = os.getpid() if hasattr(_TORCH, "GOMP_parallel_start") else None


def _on_torch_threads(work: Callable[[], None], threads: int) -> None:
    task = _Task(lambda data: work())
    try:
        _TORCH.GOMP_parallel_start(task, None, threads)
        work()
    finally:
        _TORCH.GOMP_parallel_end()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fastaug")


def _on_own_threads(work: Callable[[], None], threads: int) -> None:
    others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    wait(others)


def split(kernel: Callable[[int, int], None], count: int, pixel_passes: int) -> None:
    """Call `kernel(start, stop)` over `range(count)` on up to `torch.get_num_threads()` threads."""
    threads = min(torch.get_num_threads(), count, count * pixel_passes // _PIXELS_PER_THREAD)
    if threads <= 1:
        return kernel(0, count)
    parts, failures = iter(range(threads)), []

    def work() -> None:
        try:
            for part in parts:
                kernel(count * part // threads, count * (part + 1) // threads)
        except BaseException as failure:  # raised below, in the caller's thread
            failures.append(failure)

    # A smaller team would make OpenMP end the rest of its threads, for torch to start them again.
    whole_team = threads == torch.get_num_threads() and os.getpid() == _TEAM_PROCESS
    (_on_torch_threads if whole_team else _on_own_threads)(work, threads)
    if failures:
        raise failures[0]
