"""What the interpreter cannot show: that the kernels compile well, and that they run at scale on a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fastaug as fa
from bench.wide import launches
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.kernels.triton import draws as triton_draws
from tests.kernels.runners import Runner
from tests.kernels.samples import noise

KERNELS = {"run_chains", "finish", "run_frame", "run_mix", "fill_mask", "run_rectifier"}
KERNELS |= {"fill_uniform", "fill_dirichlet", "fill_hashes", "fill_boxes"}


def without_interpreter(*arguments):
    interpreting = ("TRITON_INTERPRET", "SIMULATED_CUDA")
    environment = {name: value for name, value in os.environ.items() if name not in interpreting}
    root = Path(__file__).parents[2]
    return subprocess.run(
        [sys.executable, *arguments], env=environment, cwd=root, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize("capability", ["70", "80", "90"])
def test_kernels_compile_once_and_without_spills(capability):
    process = without_interpreter("-m", "tests.kernels.compile_triton", capability)
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert {kernel["name"] for kernel in report["kernels"]} == KERNELS
    assert report["again"] == 0, "a new size, stride or address compiled a kernel again"
    for kernel in report["kernels"]:
        assert (kernel["target"], kernel["stack"], kernel["local"]) == (capability, 0, 0), kernel
        # Fused and approximate arithmetic would move pixels, and `nc` loads could miss what a step wrote.
        parts = {part for instruction in kernel["instructions"] for part in instruction.split(".")}
        inside_log_or_exp = {"fma"} if kernel["name"] in ("fill_dirichlet", "fill_boxes") else set()
        assert parts & {"fma", "approx", "full", "nc"} <= inside_log_or_exp, kernel


def test_one_launch_draws_equal_those_of_the_cpu():
    draws = Draws(derive_seed("any"), torch.arange(-3, 400) << 50)
    ids = draws.ids.to("cuda" if torch.cuda.is_available() else "cpu")
    rows = triton_draws.flat_dirichlet(draws.seed, ids, 3)
    torch.testing.assert_close(rows.cpu(), draws.dirichlet(1, 3), rtol=1e-6, atol=0)
    order = triton_draws.hashes(derive_seed(draws.seed, "permutation"), ids).argsort(stable=True)
    assert torch.equal(order.cpu(), draws.permutation())


@pytest.mark.parametrize(("scale", "ratio"), [((0.08, 1.0), (3 / 4, 4 / 3)), ((0.9, 1.0), (2.0, 3.0))])
def test_boxes_equal_those_of_the_cpu(scale, ratio):
    sizes = torch.randint(1, 500, (300, 2), generator=torch.Generator().manual_seed(0))
    draws, device = Draws(0, torch.arange(300)), "cuda" if torch.cuda.is_available() else "cpu"
    for given in (sizes.double(), sizes[:1].double()):
        boxes = triton_draws.boxes(draws.seed, draws.ids.to(device), given.to(device), scale, ratio)
        assert torch.equal(boxes.cpu(), draws.boxes(given, scale, ratio))


@pytest.mark.parametrize(
    ("call", "kernels", "most"),
    [
        (fa.CutMix(2), ["fill_hashes", "fill_dirichlet", "fill_mask", "run_mix"], 13),
        (fa.RMix(2), ["fill_hashes", "fill_uniform", "fill_dirichlet", "fill_mask", "run_mix"], 22),
    ],
    ids=["CutMix", "RMix"],
)
def test_a_mixer_takes_few_launches(call, kernels, most):
    tally, _ = launches.count(call, torch.empty(4, 3, 8, 8, device="meta"))
    assert tally.kernels == kernels
    assert len(tally.kernels) + len(tally.operators) <= most, tally.operators


def test_cpu_tensors_get_a_clear_error():
    process = without_interpreter(
        "-c", "import torch, fastaug; fastaug.AugMix(backend='triton')(torch.rand(3, 4, 4))"
    )
    assert "ValueError: the triton backend runs on a CUDA device, but the images are on cpu" in process.stderr


@pytest.mark.gpu
@pytest.mark.real_gpu
@pytest.mark.parametrize(("count", "side"), [(4096, 32), (96, 224), (2, 1000)])
def test_many_blurs_at_once_are_within_a_level_of_numba(count, side):
    images = noise(count, 3, side, side)
    plans = fa.Compose([fa.ColorJitter(hue=0.5), fa.GaussianBlur(23)], seed=0).plans(images)
    expected = Runner("numba", "cpu").execute(plans, images).int()
    for _ in range(3):
        assert (Runner("triton", "cuda").execute(plans, images) - expected).abs().max() <= 1


@pytest.mark.gpu
@pytest.mark.real_gpu
@pytest.mark.parametrize(("count", "side"), [(4096, 32), (96, 224), (2, 1000)])
def test_many_programs_at_once_equal_numba(count, side):
    """A missing barrier would show here, as stray pixels that differ from run to run."""
    images = noise(count, 3, side, side)
    plans = fa.AugMix(severity=10, all_ops=True, seed=0).plans(images)
    expected = Runner("numba", "cpu").execute(plans, images, dtype=torch.float32)
    for _ in range(3):
        result = Runner("triton", "cuda").execute(plans, images, dtype=torch.float32)
        torch.testing.assert_close(result, expected, rtol=0, atol=1e-6)


@pytest.mark.gpu
@pytest.mark.real_gpu
def test_images_past_four_gigabytes_are_reached():
    data = torch.empty((30_000, 3, 224, 224), dtype=torch.uint8, device="cuda")
    data[-1:] = noise(1, 3, 224, 224)
    index = torch.tensor([len(data) - 1], device="cuda")
    for transform in (fa.Op("equalize"), fa.Op("flip"), fa.Resize(64)):
        result = dispatch.execute(transform.plans(data[:1]), data, index=index, backend="triton")
        assert torch.equal(result, transform(data[-1:].clone()))


@pytest.mark.gpu
def test_images_on_a_card_that_is_not_the_current_one():
    images, last = noise(4, 3, 33, 47), torch.device("cuda", torch.cuda.device_count() - 1)
    with torch.cuda.device(0):
        result = fa.AugMix(seed=0, backend="triton")(images.to(last))
    assert result.device == last
    assert (result.cpu().int() - fa.AugMix(seed=0)(images)).abs().max() <= 1
