"""Triton's kernels run in its interpreter, which is slow, so Numba stands in for those that make pixels.

With SIMULATED_KERNELS=triton it does not. The variable is read at each launch. Torch always stands in for the
rectifier, which runs at every layer of every attack step.
"""

import os

from triton.runtime.interpreter import InterpretedFunction

from tests.simulated.graphs import launch
from tests.simulated.ledger import activity


def _numba_pass(plan, images, index, out):
    from fastaug.kernels.numba import backend

    out.copy_(backend.execute([plan], images, index, out.dtype, None, None))


def _numba_mix(plan, images, out):
    from fastaug.kernels.numba import backend

    out.copy_(backend.mix(plan, images))


def _either(real, stand_in):
    def run(*arguments):
        if os.environ.get("SIMULATED_KERNELS") == "triton" or arguments[-1].is_meta:  # which is only counted
            real(*arguments)
        else:
            launch(stand_in, *arguments)

    return run


def install():
    from fastaug.kernels.rectifier import in_torch
    from fastaug.kernels.triton import backend, rectifier

    interpret = InterpretedFunction.run

    def counted(kernel, *arguments, **options):
        activity.launches[kernel.fn.__name__] += 1
        interpret(kernel, *arguments, **options)

    InterpretedFunction.run = lambda *arguments, **options: launch(counted, *arguments, **options)
    backend.execute = _either(backend.execute, _numba_pass)
    backend.frame = _either(backend.frame, _numba_pass)
    backend.mix = _either(backend.mix, _numba_mix)
    rectifier.rectify = in_torch
