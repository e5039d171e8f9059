import importlib
import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when Triton is first imported


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def real_data():
    """`real_data("photos")` is that folder under $FASTAUG_TEST_DATA; the test skips without it."""

    def find(name):
        root = os.environ.get("FASTAUG_TEST_DATA")
        if not root or not (Path(root) / name).exists():
            pytest.skip(f"set FASTAUG_TEST_DATA to a folder that holds {name}")
        return Path(root) / name

    return find


@pytest.fixture(scope="session")
def extra():
    """`extra("ffcv")` imports an optional library. Without it the test skips, or fails in CI."""
    if os.environ.get("FASTAUG_REQUIRE_EXTRAS"):
        return importlib.import_module
    return pytest.importorskip
