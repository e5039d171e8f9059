"""A user's own transform, made of built-in ops or written in plain torch."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fastaug as fa
from fastaug.augment.ops import OP_LIMITS
from fastaug.kernels import dispatch
from fastaug.pipelines.pack import pack
from tests.kernels.runners import draws_for
from tests.kernels.samples import noise
from tests.pipelines.samples import assert_same, encoded, write


def own(seed=None, backend=None, **methods):
    methods = {name: staticmethod(method) for name, method in methods.items()}
    return type("Own", (fa.Transform,), methods)(seed=seed, backend=backend)


def tilt(ops, draws):
    ops.add("rotate", 30 * draws.uniform() - 15)


def grain(images, draws):
    return images.add_(0.1 * draws.normal(*images.shape[1:])).clamp_(0, 1)


MAGNITUDES = {
    **dict.fromkeys(("brightness", "contrast", "color", "sharpness"), (0, 0.3, 1, 1.7)),
    **dict.fromkeys(("translate_x", "translate_y"), (-3, 0, 0.4, 50)),
    **dict.fromkeys(("shear_x", "shear_y"), (-0.3, 0, 0.1, 1)),
    "solarize": (0, 100.5, 128, 256),
    "posterize": (0, 1, 5, 8),
    "solarize_add": (0, 30, 110, 255),
    "hue": (-0.5, 0, 0.1, 0.3),
    "blur": (0.1, 0.8, 2, 30),
    "rotate": (-33.3, 0, 90, 541),
    "cutout": (0, 3, 8, 40),
}


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("name", OP_LIMITS)
def test_each_image_gets_the_op_at_its_own_magnitude_or_not_at_all(device, name, interpolation):
    images, options = noise(5, 3, 13, 17).to(device), {"interpolation": interpolation, "fill": (9, 99, 199)}
    magnitudes = (*MAGNITUDES[name], MAGNITUDES[name][-1]) if OP_LIMITS[name] else [None] * 5
    given = torch.tensor(magnitudes, dtype=torch.float64) if OP_LIMITS[name] else None
    result = own(choose=lambda ops, draws: ops.add(name, given, where=torch.arange(5) < 4, **options))(images)
    expected = [fa.Op(name, magnitudes[n], **options)(images[n]) for n in range(4)]
    assert torch.equal(result, torch.stack([*expected, images[4]]))


def test_chosen_ops_fuse_with_their_neighbours():
    members = [fa.RandomCrop(8, 2), own(choose=tilt), fa.RandomApply([own(choose=tilt)]), fa.Normalize(0, 1)]
    assert len(dispatch.fused(fa.Compose(members).plans(noise(2, 3, 8, 8)))) == 1


def test_neither_kind_reads_the_device():
    """The meta device has no values, so anything that would wait for a GPU raises there."""
    images = torch.empty(4, 3, 8, 8, dtype=torch.uint8, device="meta")
    assert fa.RandomApply([own(choose=tilt, change=grain)])(images).shape == images.shape


def test_draws_are_new_at_each_call_and_for_each_member_and_follow_their_laws():
    seen = []

    def choose(ops, draws):
        seen.extend([draws.uniform(), draws.uniform(), draws.normal(), draws.chance(0.3), draws.integers(5)])

    fa.Compose([own(choose=choose), own(choose=choose)], seed=0)(torch.zeros(20_000, 1, 1, 1))
    values = torch.stack([each.double() for each in seen])
    assert (values.corrcoef() - torch.eye(10)).abs().max() < 0.03
    assert values[:5].mean(1).tolist() == pytest.approx([0.5, 0.5, 0, 0.3, 2], abs=0.03)
    assert values[:5].var(1).tolist() == pytest.approx([1 / 12, 1 / 12, 1, 0.21, 2], rel=0.04)


@pytest.mark.parametrize("backend", [None, "kornia"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float16], ids=str)
def test_plain_torch_runs_in_its_place(dtype, layout, backend):
    levels = noise(3, 3, 6, 9).contiguous(memory_format=layout)
    images = levels if dtype == torch.uint8 else (levels / 255).to(dtype)
    turn = own(change=lambda images, draws: images.mT.neg_().add_(1), result_size=lambda size: size[::-1])
    transform, kept = (
        fa.Compose([fa.Op("flip"), turn, fa.Op("posterize", 3)], backend=backend),
        images.clone(),
    )
    expected, result = (255 - levels.flip(3).mT) & 0xE0, transform(images)
    assert result.dtype == dtype and result.is_contiguous(memory_format=layout) and torch.equal(images, kept)
    assert torch.equal(result if dtype == torch.uint8 else (result.float() * 255).round().byte(), expected)
    assert torch.equal(transform(images[0]), result[0]) and transform(images[:0]).shape == (0, 3, 9, 6)


def test_plain_torch_may_follow_normalize_leave_the_range_and_pass_gradients():
    levels = noise(2, 3, 4, 4)
    transform = fa.Compose([fa.Normalize(0.5, 0.5), own(change=lambda images, draws: 3 * images)])
    torch.testing.assert_close(transform(levels), 6 * (levels / 255 - 0.5))
    transform(images := (levels / 255).requires_grad_()).sum().backward()
    assert (images.grad == 6).all()


def test_random_apply_leaves_the_other_images_alone_and_a_row_depends_on_its_sample_only():
    images, transform = noise(2000, 3, 2, 2), fa.RandomApply([own(change=grain)], p=0.3)
    result = transform(images, draws=draws_for(images))
    assert (result != images).flatten(1).any(1).float().mean() == pytest.approx(0.3, abs=0.04)
    assert torch.equal(transform(images[:50], draws=draws_for(images[:50])), result[:50])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    images = noise(10, 3, 12, 14).permute(0, 2, 3, 1).numpy()
    files = {f"train/{n % 2}/{n}.png": encoded(np.ascontiguousarray(images[n])) for n in range(10)}
    return write(tmp_path_factory.mktemp("own"), files)


@pytest.mark.parametrize("pipeline", ["resident", "stream", "dali", "ffcv"])
def test_every_pipeline_gives_the_same_batches_and_resumes_exactly(extra, folder, tmp_path, pipeline):
    extra({"dali": "nvidia.dali", "ffcv": "ffcv"}.get(pipeline, "torch"))
    source = folder / "train"
    if pipeline == "ffcv":
        pack(source, source := tmp_path / "train.beton")

    def loader(pipeline, seed=0):
        members = [
            fa.RandomResizedCrop(8),
            own(choose=tilt),
            fa.RandomApply([own(change=grain)]),
            fa.Cutout(2),
        ]
        options = {"shuffle": True, "seed": seed, "pipeline": pipeline, "device": "cpu"}
        return fa.Loader(source, 3, transform=fa.Compose(members), **options)

    expected, first, second = list(loader("stream")), loader(pipeline), loader(pipeline, seed=1)
    batches = iter(first)
    start = next(batches)
    second.load_state_dict(first.state_dict())
    assert_same([start, *batches], expected)
    assert_same(second, expected[1:])
    assert first.image_shape == (3, 8, 8)


MISTAKES = {
    r"must define choose\(\) or change\(\)": own,
    r"leave forward\(\) alone|would not call Own.forward": lambda: fa.Compose(
        [own(forward=lambda images: 0)]
    ),
    "must return a tensor of floats, not NoneType": lambda: own(change=lambda images, draws: None),
    "define result_size": lambda: own(change=lambda images, draws: images[..., :2]),
    "Own.change must give pixels .* clamp": lambda: own(change=lambda images, draws: images + 1),
    "unknown op": lambda: own(choose=lambda ops, draws: ops.add("emboss")),
    "hue must be between": lambda: own(choose=lambda ops, draws: ops.add("hue", draws.uniform() + 1)),
    "must be finite": lambda: own(choose=lambda ops, draws: ops.add("rotate", draws.uniform() * torch.nan)),
    "whole number": lambda: own(choose=lambda ops, draws: ops.add("posterize", draws.uniform())),
    r"shape \(2,\), not \(2, 1\)": lambda: own(choose=lambda ops, draws: ops.add("hue", draws.uniform(1))),
    "invert has no magnitude": lambda: own(choose=lambda ops, draws: ops.add("invert", draws.chance(0.5))),
    "dtype bool": lambda: own(choose=lambda ops, draws: ops.add("invert", where=draws.uniform())),
    "shape must be an integer": lambda: own(choose=lambda ops, draws: draws.uniform(0.5, 1.5)),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_the_error_names_the_cause(cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        MISTAKES[cause]()(noise(2, 3, 4, 4))


def test_the_example(folder, monkeypatch, capsys):
    example = Path(__file__).parents[2] / "examples" / "own_transform.py"
    monkeypatch.setattr(sys, "argv", [example.name, str(folder), "--epochs", "1", "--batch-size", "16"])
    runpy.run_path(str(example), run_name="__main__")
    assert re.search(r"epoch 1: 10 images, mean brightness 0\.[345]", capsys.readouterr().out)
    assert len(example.read_text().splitlines()) < 40
