"""Kernels run whatever state their cache is in, after a fork, and without other libraries' internals."""

import importlib.util
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numba
import numpy as np
import pytest

from fastaug.kernels.numba.runtime import cache, ffcv_guard, jit

ROOT = Path(__file__).parents[2]


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Imports the tiny kernel anew, as another process would, from an install and a home of its own."""
    for name in ("install", "home"):
        (tmp_path / name).mkdir()
    source = shutil.copy(Path(__file__).with_name("tiny_kernel.py"), tmp_path / "install")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    cache._warn_once.cache_clear()

    def load():
        spec = importlib.util.spec_from_file_location("tiny_kernel", source)
        monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return load


def python(code, **environment):
    """In a session of its own, so that a child that hangs ends with it."""
    command, environment = [sys.executable, "-c", code], os.environ | environment
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **options) as process:
        try:
            output, _ = process.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, 9)
            raise
    assert process.returncode == 0, output


DAMAGE = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "a page of zeros": lambda content: content[:2048] + bytes(4096) + content[6144:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_repaired(new_kernel, tmp_path, damage):
    assert not new_kernel().run()
    (entry,) = tmp_path.rglob("*.nbc")
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert [new_kernel().run(), new_kernel().run()] == [False, True]


def test_no_entry_is_taken_for_another_signature(new_kernel, tmp_path):
    new_kernel().run(np.int64), new_kernel().run(np.float32)
    first, second = tmp_path.rglob("*.nbc")
    shutil.copy(first, second)
    assert sorted(new_kernel().run(dtype) for dtype in (np.int64, np.float32)) == [False, True]


def test_a_changed_source_is_compiled_again(new_kernel, tmp_path):
    new_kernel().run()
    with (tmp_path / "install" / "tiny_kernel.py").open("a") as source:
        source.write("# changed\n")
    assert not new_kernel().run()


def test_a_full_disk_costs_only_the_cache(new_kernel, tmp_path, caplog):
    kernel, limits = new_kernel(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        kernel.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "NUMBA_CACHE_DIR" in caplog.text and not list(tmp_path.rglob("*.nbc*"))


def test_a_read_only_install_uses_the_home_folder_or_else_no_cache(new_kernel, tmp_path):
    (tmp_path / "install" / "__pycache__").touch()  # a file in its place stops root too
    assert [new_kernel().run(), new_kernel().run()] == [False, True]
    shutil.rmtree(tmp_path / "home")
    (tmp_path / "home").touch()
    assert [new_kernel().run(), new_kernel().run()] == [False, False]


def test_code_that_ships_in_a_read_only_install_is_used(new_kernel, monkeypatch):
    new_kernel().run()
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert new_kernel().run()


def test_processes_that_write_at_once_keep_each_others_entries(tmp_path):
    python(
        """
import multiprocessing
from tests.kernels.tiny_kernel import run

fork = multiprocessing.get_context("fork")
def child(dtype, is_warm):
    together.wait()
    assert run(dtype) or not is_warm
for is_warm in (False, True):
    together = fork.Barrier(3)
    children = [fork.Process(target=child, args=(dtype, is_warm)) for dtype in ("i8", "f4", "f4")]
    for each in children: each.start()
    for each in children: each.join()
    assert [each.exitcode for each in children] == [0, 0, 0]
""",
        NUMBA_CACHE_DIR=str(tmp_path),
    )


def test_numbas_own_cache_stands_in_when_its_internals_are_gone(new_kernel, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, cache.__name__)
    monkeypatch.delattr("numba.core.runtime.rtsys")
    assert [new_kernel().run(), new_kernel().run()] == [False, True]
    assert list(tmp_path.rglob("*.nbi"))


def test_only_a_kernel_that_python_calls_is_assembled(new_kernel):
    module = new_kernel()
    module.run()
    for function, is_assembled in ((module.doubled, True), (module._double, False)):
        (compiled,) = function.overloads.values()
        assert (f"{compiled.fndesc.mangled_name}:" in compiled.library.get_asm_str()) == is_assembled


def test_kernels_run_without_libgomp_and_without_numbas_options_and_calls(tmp_path):
    python(
        """
import ctypes, numba, torch
from unittest.mock import patch

with patch.object(ctypes, "CDLL", lambda path: object()):
    from fastaug.kernels.numba.runtime import threads
with patch.object(numba.core, "cpu", None), patch.object(numba.core, "base", None):
    from fastaug.kernels.numba.runtime import jit, openmp
from tests.kernels import tiny_kernel

assert threads.team() is None and "_nrt" not in tiny_kernel._double.targetoptions and not openmp._CAN_FORK
tiny_kernel.run()
""",
        NUMBA_CACHE_DIR=str(tmp_path),
    )


def test_kernels_run_without_numbas_code_libraries(new_kernel, monkeypatch):
    monkeypatch.delitem(sys.modules, "fastaug.kernels.numba.runtime.inner")
    with monkeypatch.context() as patch:
        patch.delattr("numba.core.codegen.JITCodeLibrary")
        monkeypatch.setattr(jit, "inlined", jit._inner())
    module = new_kernel()
    assert not module.run()
    assert module._double._compiler.pipeline_class is numba.core.compiler.Compiler


def test_kernels_run_without_libgomp(new_kernel, monkeypatch):
    monkeypatch.setattr("fastaug.kernels.numba.runtime.threads._PARALLEL", None)
    assert not new_kernel().run()


def test_the_guard_leaves_an_ffcv_that_it_does_not_know_alone(monkeypatch):
    for name in ffcv_guard._MARKING:
        monkeypatch.setitem(sys.modules, name, changed := ModuleType(name))
    ffcv_guard.guard_if_imported()
    assert not hasattr(changed, "nb")


@pytest.mark.parametrize("in_parent", ["import fastaug", ""])
def test_a_child_that_is_forked_before_the_first_kernel_call_does_not_hang(in_parent):
    python(f"""
import os, torch
{in_parent}
torch.set_num_threads(2)
images, labels = torch.randint(256, (16, 3, 128, 128), dtype=torch.uint8), torch.arange(16)
halves = (images / 256).half()  # which starts torch's threads
if not (child := os.fork()):
    import fastaug as fa

    for given in (images, halves):  # torch converts the halves, and makes FMix's noise
        assert (fa.Op("flip")(given).numpy() == given.numpy()[..., ::-1]).all()
    fa.FMix(16)(images, labels)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
""")


def test_a_child_that_is_forked_while_a_thread_compiles_does_not_hang(tmp_path):
    python(
        """
import os, threading, time
from tests.kernels.tiny_kernel import run

threading.Thread(target=run).start()
time.sleep(0.1)
if not (child := os.fork()):
    run("f4")
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
""",
        NUMBA_CACHE_DIR=str(tmp_path),
    )


def test_triton_compiles_with_a_damaged_or_unwritable_cache(tmp_path):
    python(
        f"""
import os, pathlib, torch
from tests.kernels.compile_triton import intercept_launches
from fastaug.kernels.triton import draws

folder, compiled = pathlib.Path({str(tmp_path)!r}), intercept_launches(80)
def builds_in(cache):
    os.environ["TRITON_CACHE_DIR"] = str(cache)
    compiled.clear(), draws.fill_hashes.device_caches.clear()
    draws.hashes(1, torch.arange(3))
    assert len(compiled) == 1
builds_in(folder)
assert os.environ["TRITON_CACHE_DIR"] == str(folder)
for path in folder.rglob("*.json"):
    os.truncate(path, 9)
builds_in(folder)
builds_in(path / "under a file")
""",
        TRITON_INTERPRET="0",
    )
