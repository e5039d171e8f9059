"""A CUDA device for machines that have none. docs/testing.md says how to use it, and what it cannot show.

from tests import simulated

simulated.capability()  # (9, 0) under SIMULATED_CUDA=90, and None without the simulator
simulated.activity      # .live_graphs, .captures, .replays, .waits and .launches
"""

import os
from functools import cache
from pathlib import Path

from tests.simulated.ledger import activity

__all__ = ["activity", "capability", "install"]


def capability():
    if not (given := os.environ.get("SIMULATED_CUDA")):
        return None
    if not given.isdigit():
        raise ValueError(f"SIMULATED_CUDA is {given!r}; give a compute capability, such as 70 or 90")
    return divmod(int(given), 10)


@cache
def install():
    """Give this process the device for good, and likewise every Python process that it starts."""
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported
    here = Path(__file__).parent
    paths = [str(here / "startup"), str(here.parents[1]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, dict.fromkeys(paths)))

    from tests import interpreter
    from tests.simulated import compiler, kernels, operators, runtime

    interpreter.hasten()
    compiler.install()
    kernels.install()
    runtime.install(capability())
    operators.install()
