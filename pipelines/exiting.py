"""Closing the epochs that are still open when Python exits."""

import atexit
import weakref
from collections.abc import Generator
from contextlib import suppress

_iterations: weakref.WeakSet[Generator] = weakref.WeakSet()


def _close_iterations() -> None:
    for iteration in list(_iterations):
        with suppress(ValueError):  # a daemon thread is running it
            iteration.close()


def closed_at_exit[Iteration: Generator](iteration: Iteration) -> Iteration:
    """Left to itself, Python would close it only after tearing down modules that closing needs."""
    _iterations.add(iteration)
    atexit.unregister(_close_iterations)
    atexit.register(_close_iterations)  # anew, so that it runs before the handlers of a pipeline's library
    return iteration
