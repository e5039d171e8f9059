"""Threads over images, for kernels that release the GIL.

Numba's own thread pools are left alone: one aborts after a fork, and another when two threads enter it.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

_PIXELS_PER_THREAD = 200_000  # passes over a pixel below which waking a thread costs more than it saves


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fastaug")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def split(kernel: Callable[[int, int], None], count: int, pixel_passes: int) -> None:
    """Call `kernel(start, stop)` over `range(count)` on up to `torch.get_num_threads()` threads."""
    threads = max(1, min(torch.get_num_threads(), count, count * pixel_passes // _PIXELS_PER_THREAD))
    edges = [count * part // threads for part in range(threads + 1)]
    others = [_pool().submit(kernel, edges[part], edges[part + 1]) for part in range(1, threads)]
    kernel(edges[0], edges[1])
    for other in others:
        other.result()
