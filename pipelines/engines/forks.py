"""Keeping torch's work off the thread that came through a fork, where it would wait for ever."""

from collections.abc import Callable, Generator
from contextlib import nullcontext, suppress
from typing import TypeVar

import torch

from fastaug.kernels.numba.runtime.threads import is_stranded, on_new_team

_Result = TypeVar("_Result")


def safely(call: Callable[[], _Result], device: torch.device) -> _Result:
    """`call()`, on another thread if need be, and there on this one's CUDA stream."""
    if not is_stranded():
        return call()
    stream = torch.cuda.current_stream(device) if device.type == "cuda" else None

    def on_same_stream() -> _Result:
        with nullcontext() if stream is None else torch.cuda.stream(stream):
            return call()

    return on_new_team(on_same_stream)


def safe_steps(steps: Generator[_Result, None, None], device: torch.device) -> Generator[_Result, None, None]:
    """The same items, each made `safely`. None may be None."""

    def moved() -> Generator[_Result, None, None]:
        try:
            while (item := safely(lambda: next(steps, None), device)) is not None:
                yield item
        finally:
            with suppress(ValueError):  # after Ctrl-C it is still running there, and closes when it is freed
                steps.close()

    return moved() if is_stranded() else steps
