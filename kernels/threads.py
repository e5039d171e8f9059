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
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Parallel = ctypes.CFUNCTYPE(None, _Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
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


def _on_own_threads(work: Callable[[], None], threads: int) -> None:
    others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    work()
    wait(others)


def split(kernel: Callable[[int, int], _Result], count: int, pixel_passes: int) -> list[_Result]:
    """What `kernel(start, stop)` gives over `range(count)`, on up to `torch.get_num_threads()` threads."""
    threads = min(torch.get_num_threads(), count, count * pixel_passes // _PIXELS_PER_THREAD)
    if threads <= 1:
        return [kernel(0, count)]
    parts, results, failures = iter(range(threads)), [], []

    def work() -> None:
        try:
            for part in parts:
                results.append(kernel(count * part // threads, count * (part + 1) // threads))
        except BaseException as failure:  # raised below, in the caller's thread
            failures.append(failure)

    # A smaller team would make OpenMP end the rest of its threads, for torch to start them again.
    if threads == torch.get_num_threads() and (parallel := team()):
        _Parallel(parallel)(_Task(lambda data: work()), None, threads, 0)
    else:
        _on_own_threads(work, threads)
    if failures:
        raise failures[0]
    return results
