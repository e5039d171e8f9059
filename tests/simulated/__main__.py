"""Run a module on the simulated device: SIMULATED_CUDA=90 python -m tests.simulated MODULE [ARGUMENT ...]"""

import runpy
import sys

from tests import simulated

if __name__ == "__main__":
    if simulated.capability() is None or len(sys.argv) < 2:
        sys.exit(__doc__)
    simulated.install()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
