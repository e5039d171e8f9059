"""A kernel that compiles in a moment, for tests of what lies around the kernels."""

import numpy as np
import torch

from fastaug.kernels.numba.runtime.jit import entry, inlined
from fastaug.kernels.numba.runtime.openmp import forked, run_forked


@inlined
def _double(values, start, stop):
    for at in range(start, stop):
        values[at] *= 2
    return stop == len(values)


_fork = forked(_double)


@entry
def doubled(arguments, team):
    return _fork(arguments, team)


def run(dtype=np.int64):
    """Checks the kernel's results on two threads. True if its code came from the disk."""
    threads, values = torch.get_num_threads(), np.arange(5, dtype=dtype)
    torch.set_num_threads(2)
    try:
        assert run_forked(doubled, (values,), len(values), 10**6)
    finally:
        torch.set_num_threads(threads)
    assert values.tolist() == [0, 2, 4, 6, 8]
    return not doubled.stats.cache_misses
