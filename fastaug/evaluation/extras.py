"""The optional libraries."""

import importlib
from types import ModuleType

_EXTRAS = {
    "pyautoattack": ("AutoAttack", "autoattack"),
    "imagecorruptions": ("generating corruptions", "corruptions"),
}


def require(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        purpose, extra = _EXTRAS[module]
        raise ImportError(
            f'{purpose} needs {module} ({error}); in a clone of fastaug, run: pip install ".[{extra}]", '
            "or see docs/evaluation.md"
        ) from None
