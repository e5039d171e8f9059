"""No Triton kernel races or strays, and the check that says so catches faults that are planted for it."""

from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError

import fastaug as fa
from fastaug.kernels import selfcheck
from fastaug.kernels.triton import fused_pass
from tests.kernels.compile_triton import call_everything
from tests.kernels.races import watching
from tests.kernels.runners import Runner
from tests.kernels.samples import noise
from tests.kernels.test_triton import KERNELS

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available(), reason="needs Triton's interpreter, on CPU tensors"
)
BARRIERS = [
    f"{path.name}:{number}"
    for path in sorted(Path(fused_pass.__file__).parent.glob("*.py"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "tl.debug_barrier()" in line
]


def test_every_primitive_is_free_of_races_and_stray_addresses():
    with watching() as watcher:
        assert selfcheck.disagreement("triton", "cpu") is None
    assert watcher.kernels == KERNELS and watcher.barriers == set(BARRIERS)


@pytest.mark.parametrize(("count", "size"), [(1, (1, 2)), (2, (19, 55))])
def test_so_is_every_dtype_and_layout(count, size):
    with watching() as watcher:
        call_everything(count, size, first=1)
    assert watcher.kernels == KERNELS


@pytest.mark.parametrize("barrier", BARRIERS)
def test_each_barrier_is_missed_if_it_is_taken_away(barrier):
    transform, images = fa.Compose([fa.Op("equalize"), fa.Op("blur", 1.0)]), noise(1, 3, 9, 11)
    with watching(ignored_barrier=barrier), pytest.raises(InterpreterError, match="with no barrier"):
        Runner("triton", "cpu").transform(transform, images)


@triton.jit
def _copy(values, read_from, write_to, step, spacing):
    """Each program reads four values, and writes them."""
    start, lanes = tl.program_id(0) * step, tl.arange(0, 4)
    tl.store(
        values + write_to + start + lanes * spacing,
        tl.load(values + read_from + 4 * tl.program_id(0) + lanes),
    )


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ((-1, 8, 4, 1), "out of bounds"),
        ((0, 9, 4, 1), "out of bounds"),
        ((0, 1, 8, 1), "a write follows a read with no barrier"),
        ((0, 8, 4, 0), "two lanes write one address"),
        ((0, 8, 3, 1), "a write meets a write of another program"),
        ((0, 4, 4, 1), "a read meets a write of another program"),
        ((0, 8, -8, 1), "a write meets a read of another program"),
    ],
)
def test_a_planted_fault_is_named_with_its_line(arguments, fault):
    values = torch.zeros(20)[2:18]  # the bounds are the tensor's, and not its storage's
    with watching():
        _copy[(2,)](values, 0, 8, 4, 1)
        with pytest.raises(InterpreterError, match=rf"{fault}, at test_races.py:\d+"):
            _copy[(2,)](values, *arguments)
