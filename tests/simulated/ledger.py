"""What the device has been asked to do, and the rule for when the host may wait for it."""

import sys
import threading
from collections import Counter
from pathlib import Path
from weakref import WeakSet

_PLUMBING = (
    "torch",
    "contextlib",
    *(f"tests.simulated.{name}" for name in ("graphs", "operators", "runtime")),
)


class Activity:
    """The counts only grow, so compare them before and after."""

    def __init__(self):
        self.captures = 0
        self.replays = 0
        self.compilations = 0
        self.waits = []  # one line for each time that the host waited, such as "item at metrics.py:80"
        self.launches = Counter()  # of interpreted Triton kernels by name, those in replays included
        self.graphs = WeakSet()
        self.capture = None  # the one under way
        self.forbids_waits = False  # torch.cuda.set_sync_debug_mode("error")

    @property
    def live_graphs(self):
        """Captured and not yet freed. No garbage is collected first, so a reference cycle shows."""
        return len(self.graphs)

    def own_capture(self):
        """The capture that this thread has under way, if any."""
        capture = self.capture
        return capture if capture and capture.thread is threading.current_thread() else None

    def forbid_in_capture(self, what):
        if self.capture and (self.own_capture() or self.capture.binds_every_thread):
            raise self.capture.spoil(f"{what} at {_caller()}")

    def wait(self, what):
        self.forbid_in_capture(what)
        if self.forbids_waits:
            raise RuntimeError(f"called a synchronizing CUDA operation: {what}")
        self.waits.append(f"{what} at {_caller()}")


def _caller():
    frame = sys._getframe()
    while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith(
        tuple(f"{module}." for module in (__name__, *_PLUMBING))
    ):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


activity = Activity()
