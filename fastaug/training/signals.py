"""Turning SIGTERM and Ctrl-C into a request, so that training stops between two steps."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and has saved its place."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextmanager
def stop_requests() -> Iterator[Callable[[], int]]:
    """A function that gives the signal received, or 0. A second Ctrl-C interrupts at once."""
    received = 0

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal received
        if number == received == signal.SIGINT:  # SIGTERM may well come twice: from Slurm and from torchrun
            raise KeyboardInterrupt
        received = number

    watched = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, note) for number in watched}
    try:
        yield lambda: received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
