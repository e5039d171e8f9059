"""How the CPU kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import numba
from fastaug.kernels.numba.runtime.ffcv_guard import guard_if_imported
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

guard_if_imported()

_KERNELS = Path(__file__).parents[2]
_SHARED = [_KERNELS / name for name in ("plan.py", "draws.py", "mix_recipe.py")]
_SOURCES = [*_SHARED, *sorted(_KERNELS.glob("numba/**/*.py"))]
_FINGERPRINT = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

# For functions that only other kernels call, and that allocate nothing. Without the runtime there is no
# reference counting on slices, which costs as much as a 32-pixel row.
kernel = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
inlined = numba.njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, forceinline=True
)
allocating_kernel = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@numba.njit(inline="always")  # or its own result type would be kept
def flat_buffer(length: int, dtype: Any) -> np.ndarray:
    """np.empty(length, dtype), whose cached type an FFCV loader may have spoilt before the guard was up."""
    return np.empty((1, length), dtype)[0]


class _QuickCache(FunctionCache):
    """Loads machine code without first importing Numba's compiler and SciPy, which takes 0.3 seconds."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # the allocator, which is all that the code needs
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL, and its machine code is kept on disk."""
    # Numba's cache watches the function's own file, but not the files whose code it links in.
    # The name of a cache file comes from this name, so an update never meets stale machine code.
    function.__qualname__ += f"_{_FINGERPRINT}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    compiled._cache = _QuickCache(function)
    return compiled
