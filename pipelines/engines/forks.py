"""Keeping torch's work off the thread that came through a fork, where it would wait for ever."""

from collections.abc import Callable, Generator
from contextlib import nullcontext, suppress

import torch

from fastaug.kernels.numba.runtime.threads import is_stranded, on_new_team


def safely[Result](call: Callable[[], Result], device: torch.device) -> Result:
    """`call()`, on another thread if need be, and there on this one's CUDA stream."""
    if not is_stranded():
        return call()
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None

    def on_same_stream() -> Result:
        with nullcontext() if stream is None else torch.cuda.stream(stream):
            return call()

    return on_new_team(on_same_stream)


def safe_steps[Result](steps: Generator[Result], device: torch.device) -> Generator[Result]:
    """The same items, each made `safely`. None may be None."""

    def moved() -> Generator[Result]:
        try:
            while (item := safely(lambda: next(steps, None), device)) is not None:
                yield item
        finally:
            with suppress(ValueError):  # after Ctrl-C it is still running there, and closes when it is freed
                steps.close()

    return moved() if is_stranded() else steps
