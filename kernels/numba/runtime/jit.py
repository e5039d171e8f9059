"""How the CPU kernels are compiled and cached."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import numba
from fastaug.kernels.numba.runtime.ffcv_guard import guard_if_imported

guard_if_imported()

with suppress(ImportError, AttributeError):
    from numba.core.compiler_lock import global_compiler_lock as _lock

    # A child that is forked while another thread compiles would find this taken for ever.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_KERNELS = Path(__file__).parents[2]
_SHARED = [_KERNELS / name for name in ("plan.py", "draws.py", "masks.py")]
_SOURCES = [*_SHARED, *sorted(_KERNELS.glob("numba/**/*.py"))]
_FINGERPRINT = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def _inner(**hints: bool) -> Any:
    """For functions that only other kernels call. Undocumented options save time where Numba has them."""
    hints |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    try:
        known = dir(numba.core.cpu.CPUTargetOptions)
    except AttributeError:
        known = []
    options: dict[str, Any] = {name: hints[name] for name in hints if name in known}
    if "no_cpython_wrapper" in options:  # without which Python could call code that is not there
        with suppress(ImportError, AttributeError):
            from fastaug.kernels.numba.runtime.inner import InnerCompiler

            options["pipeline_class"] = InnerCompiler
    return numba.njit(error_model="numpy", **options)


allocating_kernel = _inner()
# Without the runtime there is no reference counting on slices, which costs as much as a 32-pixel row.
kernel, inlined = _inner(_nrt=False), _inner(_nrt=False, forceinline=True)


@numba.njit(inline="always")  # or its own result type would be kept
def flat_buffer(length: int, dtype: Any) -> np.ndarray:
    """np.empty(length, dtype), whose cached type an FFCV loader may have spoilt before the guard was up."""
    return np.empty((1, length), dtype)[0]


def entry(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL, and its machine code is kept on disk."""
    # A cache watches the function's own file, but not the files whose code it links in.
    # The name of a cache file comes from this name, so an update never meets stale machine code.
    function.__qualname__ += f"_{_FINGERPRINT}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        from fastaug.kernels.numba.runtime.cache import attach

        attach(compiled)
    except (ImportError, AttributeError):  # Numba's internals have changed
        with suppress(RuntimeError):  # no folder is writable
            return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    return compiled
