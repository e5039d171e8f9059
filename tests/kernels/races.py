"""Find races and stray addresses in Triton kernels, from the loads and stores of its interpreter.

The compiler may give any lane of a block to any thread, and programs run in any order. So between two
barriers an address that is written may be touched by nothing else, and no other program may touch it at all.
"""

import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

_NEVER = np.iinfo(np.int32).max


class Fault(Exception):
    pass


def kernel_line():
    """The line of a kernel that the interpreter is at."""
    frame = sys._getframe()
    while frame.f_code.co_filename == __file__ or frame.f_globals["__name__"].startswith("triton."):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


class _History:
    """For each byte of a storage, the spans in which it was touched. A span ends at a barrier."""

    def __init__(self, storage):
        self.start = storage.data_ptr()
        self.first_read = np.full(storage.nbytes(), _NEVER, np.int32)
        self.last_read, self.last_write = np.zeros((2, storage.nbytes()), np.int32)


class Watcher:
    def __init__(self, ignored_barrier):
        self.kernels, self.barriers = set(), set()  # those that ran
        self._ignored_barrier = ignored_barrier
        self._span = self._first_span_of_program = 0

    def launch(self, executor, *arguments, **options):
        self.kernels.add(executor.fn.__name__)
        self._tensors, histories = [], {}
        for tensor in (*arguments, *options.values()):
            if isinstance(tensor, torch.Tensor) and tensor.numel():
                storage = tensor.untyped_storage()
                last = sum(
                    (side - 1) * step for side, step in zip(tensor.shape, tensor.stride(), strict=True)
                )
                history = histories.setdefault(storage.data_ptr(), _History(storage))
                self._tensors.append((tensor.data_ptr(), tensor.data_ptr() + last * tensor.itemsize, history))

    def begin_program(self, builder, *place):
        self._span = self._first_span_of_program = self._span + 1

    def barrier(self, builder):
        self.barriers.add(line := kernel_line())
        self._span += line != self._ignored_barrier

    def load(self, builder, pointers, mask, *rest):
        if len(addresses := _unmasked(pointers, mask)):
            history, at = self._find(addresses)
            self._check_against_writes(history, at, "a read")
            history.first_read[at] = np.minimum(history.first_read[at], self._span)
            history.last_read[at] = self._span

    def store(self, builder, pointers, values, mask, *rest):
        if len(addresses := _unmasked(pointers, mask)):
            history, at = self._find(addresses)
            self._check_against_writes(history, at, "a write")
            _refuse(len(np.unique(at)) < len(at), "two lanes write one address")
            _refuse(history.last_read[at] == self._span, "a write follows a read with no barrier")
            _refuse(
                history.first_read[at] < self._first_span_of_program,
                "a write meets a read of another program",
            )
            history.last_write[at] = self._span

    def _find(self, addresses):
        lowest, highest = int(addresses.min()), int(addresses.max())
        within = [history for first, last, history in self._tensors if first <= lowest and highest <= last]
        _refuse(not within, "an address is out of bounds")
        return within[0], addresses - np.uint64(within[0].start)

    def _check_against_writes(self, history, at, what):
        written = history.last_write[at]
        _refuse(written == self._span, f"{what} follows a write with no barrier")
        _refuse(
            (written > 0) & (written < self._first_span_of_program),
            f"{what} meets a write of another program",
        )


def _unmasked(pointers, mask):
    return pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]


def _refuse(found, what):
    if np.any(found):
        raise Fault(f"{what}, at {kernel_line()}")


def _preceded_by(observe, method):
    def observed(*arguments, **options):
        observe(*arguments, **options)
        return method(*arguments, **options)

    return observed


@contextmanager
def watching(ignored_barrier=None):
    """The first fault raises, before the access is made. `ignored_barrier` is a `kernel_line`."""
    watcher = Watcher(ignored_barrier)
    with ExitStack() as patches:
        for owner, name, observe in [
            (GridExecutor, "__call__", watcher.launch),
            (InterpreterBuilder, "set_grid_idx", watcher.begin_program),
            (InterpreterBuilder, "create_barrier", watcher.barrier),
            (InterpreterBuilder, "create_masked_load", watcher.load),
            (InterpreterBuilder, "create_masked_store", watcher.store),
        ]:
            patches.enter_context(patch.object(owner, name, _preceded_by(observe, getattr(owner, name))))
        yield watcher
