"""Threads over images, for kernels that release the GIL.

Work for all cores runs on torch's own OpenMP threads. Those spin for milliseconds after even a tiny tensor
operation, so other threads would find every core taken: two were no faster than one.
Numba's thread pools are left alone: one aborts after a fork, and another when two threads enter it.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path

import torch

_PIXELS_PER_THREAD = 200_000  # passes over a pixel below which waking a thread costs more than it saves
_FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags of a process
# Set beside decoders, from which the spinning team would take a core.
spares_cores = ContextVar("spares_cores", default=False)


def _find_parallel() -> int | None:
    try:
        return ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p).value
    except (AttributeError, OSError):  # this torch does not use libgomp
        return None


def _was_forked() -> bool:
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _note_fork() -> None:
    global in_forked_child
    in_forked_child = True


_PARALLEL, in_forked_child = _find_parallel(), _was_forked()
os.register_at_fork(after_in_child=_note_fork)


def is_stranded() -> bool:
    """A thread that came through a fork has its OpenMP team but not the threads, and would wait for ever."""
    return (
        in_forked_child
        and torch.get_num_threads() > 1
        and threading.current_thread() is threading.main_thread()
    )


def team() -> int | None:
    """The address of the function that starts torch's OpenMP threads, or None where they are off limits."""
    return None if spares_cores.get() or is_stranded() else _PARALLEL


@cache
def _stand_in(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="fastaug")


def on_new_team[Result](call: Callable[[], Result]) -> Result:
    """`call()` for a stranded thread, on which torch's own operations would hang too."""
    inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def in_same_mode() -> Result:
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            return call()

    return _stand_in(os.getpid()).submit(copy_context().run, in_same_mode).result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fastaug")


def split[Result](kernel: Callable[[int, int], Result], count: int, pixel_passes: int) -> list[Result]:
    """What `kernel(start, stop)` gives over `range(count)`, on threads other than the team."""
    threads = max(min(torch.get_num_threads(), count, count * pixel_passes // _PIXELS_PER_THREAD), 1)
    parts = iter(range(threads))

    def work() -> list[Result]:
        return [kernel(count * part // threads, count * (part + 1) // threads) for part in parts]

    others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        own = work()
    finally:
        wait(others)
    return own + [result for other in others for result in other.result()]
