"""Keeping a CPU's activations from being handed back to the system, and faulted in again, at every pass."""

from functools import cache

import numpy as np

_LARGEST_FROM_THE_HEAP = 31 << 20  # bytes; glibc's limit is 32 MiB


@cache
def keep_freed_pages() -> None:
    """glibc keeps up to twice the largest block that it has freed. This is worth a fifth of a small step.

    It cannot be undone, so only the command line and the benchmarks do it, whose process is their own.
    """
    np.empty(_LARGEST_FROM_THE_HEAP, np.uint8)
