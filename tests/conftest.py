import gc
import importlib
import os
from pathlib import Path

import pytest
import torch

from tests import interpreter, simulated

if simulated.capability():
    simulated.install()
elif not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when Triton is first imported
    interpreter.hasten()

# A mirror may ask for years, to mean no limit. Beyond 24 days, a new connection to the hub overflows.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > 3600:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "3600"


def pytest_configure(config):
    config.addinivalue_line("markers", "simulated: a GPU test that asks the simulated device what it saw")
    config.addinivalue_line("markers", "real_gpu: a GPU test that the simulated device cannot run")


def pytest_collection_modifyitems(items):
    """The longest test goes first, or the other workers would end up waiting for it."""
    items.sort(key=lambda item: item.name != "test_every_suite_runs_and_keeps_no_figure")


def pytest_collection_finish():
    """Or each of many garbage collections would walk through every library and test."""
    gc.collect()
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # or Triton's bindings report leaks as Python ends


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("simulated") and not simulated.capability():
        pytest.skip("needs the simulated device")
    if item.get_closest_marker("real_gpu") and simulated.capability():
        pytest.skip("needs a real CUDA device")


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
    if os.environ.get("FASTAUG_REQUIRE_EXTRAS") and not simulated.capability():  # which hides DALI
        return importlib.import_module
    return pytest.importorskip


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    """Indexes and fetched files must not pile up in the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTAUG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
