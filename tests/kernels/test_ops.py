"""Single ops against Pillow."""

import json
from functools import partial

import pytest
import torch
import torchvision.transforms.v2 as tv

import fastaug as fa
from tests.kernels.reference import each, levels, pillow_op, replay
from tests.kernels.runners import draws_for
from tests.kernels.samples import assert_close, awkward, noise, pictures

FILL = (250, 130, 10)
TABLES = [
    ("identity", None),
    ("flip", None),
    ("autocontrast", None),
    ("equalize", None),
    ("invert", None),
    ("solarize", 0),
    ("solarize", 100.5),
    ("solarize", 256),
    ("posterize", 1),
    ("posterize", 5),
    ("grayscale", None),
]
ENHANCEMENTS = [
    (name, factor) for name in ("brightness", "contrast", "color", "sharpness") for factor in (0.3, 1.9)
] + [("hue", -0.5), ("hue", 0.07), ("blur", 0.1), ("blur", 0.6)]
WARPS = [
    ("rotate", 17.0),
    ("rotate", -135),
    ("rotate", 90),
    ("shear_x", 0.3),
    ("shear_y", -0.11),
    ("translate_x", 3),
    ("translate_x", -2.5),
    ("translate_y", 0.3),
    ("translate_y", -1000),
]


def both(runner, images, name, magnitude, interpolation="nearest"):
    result = runner.transform(fa.Op(name, magnitude, interpolation=interpolation, fill=FILL), images)
    op = partial(pillow_op, name=name, magnitude=magnitude, interpolation=interpolation, fill=FILL)
    return result, each(op, images)


def assert_nearest_agrees(result, expected, note):
    assert (levels(result) == expected).all(1).double().mean() >= 0.995, note


@pytest.mark.parametrize(("name", "magnitude"), TABLES)
def test_table_ops_are_exact(runner, name, magnitude):
    for note, images in awkward().items():
        assert_close(*both(runner, images, name, magnitude), 0, note)


@pytest.mark.parametrize(("name", "factor"), ENHANCEMENTS)
def test_enhance_ops_are_within_a_level(runner, name, factor):
    for note, images in awkward().items():
        assert_close(*both(runner, images, name, factor), 1, note)


@pytest.mark.parametrize(("name", "magnitude"), WARPS)
def test_bilinear_warps_are_within_a_level_edges_included(runner, name, magnitude):
    for note, images in awkward().items():
        assert_close(*both(runner, images, name, magnitude, "bilinear"), 1, note)


@pytest.mark.parametrize(("name", "magnitude"), WARPS)
def test_nearest_warps_agree(runner, name, magnitude):
    for note, images in awkward().items():
        assert_nearest_agrees(*both(runner, images, name, magnitude), note)


@pytest.mark.parametrize(
    ("folder", "count", "size"), [("cifar10-jpeg/test", 3, None), ("photos", 1, (57, 75))]
)
def test_ops_on_real_images(runner, real_data, folder, count, size):
    images = pictures(real_data(folder), count, size)
    for name, magnitude in [*TABLES[2:5], ("solarize", 180), ("posterize", 3)]:
        assert_close(*both(runner, images, name, magnitude), 0, name)
    for name, magnitude in [*ENHANCEMENTS[1::2], WARPS[0], WARPS[3]]:
        assert_close(*both(runner, images, name, magnitude, "bilinear"), 1, name)
    for name, magnitude in [WARPS[0], WARPS[4]]:
        assert_nearest_agrees(*both(runner, images, name, magnitude), name)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_warps_of_rows_longer_than_a_block_equal_pillow(interpolation):
    result = fa.Op("rotate", 0.2, interpolation=interpolation, fill=FILL)(images := noise(1, 3, 5, 803))
    op = partial(pillow_op, name="rotate", magnitude=0.2, interpolation=interpolation, fill=FILL)
    assert_close(result, each(op, images))


def test_autocontrast_is_exact_for_narrow_and_wide_ranges(runner):
    """Pillow's table depends on how float64 rounds, which differs from range to range."""
    low, high = torch.randint(256, (2, 24, 3, 1), generator=torch.Generator().manual_seed(0)).sort(0).values
    images = torch.arange(256).clamp(low, high).to(torch.uint8).view(24, 3, 16, 16)
    assert_close(*both(runner, images, "autocontrast", None))


@pytest.mark.parametrize("turn", [-0.41, 0, 0.23, 0.5])
def test_hue_is_within_a_level_all_round_the_circle(runner, turn):
    levels = torch.tensor([0, 1, 60, 127, 128, 200, 254, 255], dtype=torch.uint8)
    images = torch.cartesian_prod(levels, levels, levels).T.reshape(1, 3, 16, 32)
    assert_close(*both(runner, images, "hue", turn), 1 if turn else 0)


@pytest.mark.parametrize(("kernel_size", "sigma"), [(23, 2), ((7, 3), 50), ((1, 5), 0.8)], ids=str)
def test_gaussian_blur_is_within_a_level_of_torchvision(runner, kernel_size, sigma):
    images = torch.cat([noise(1, 3, 13, 35), torch.full((1, 3, 13, 35), 255, dtype=torch.uint8)])
    result = runner.transform(fa.GaussianBlur(kernel_size, sigma), images)
    assert_close(result, levels(tv.GaussianBlur(kernel_size, sigma)(images)), 1)
    assert (result[1] == 255).all()


def test_policies_are_exact_where_their_ops_are(runner, tmp_path):
    ops = ["rand_cutout", "rand_crop", "flip", "cutout_abs", "equalize", "grayscale"]
    (tmp_path / "policy.json").write_text(json.dumps({"layers": [[[op, 1 / 6, 0.3] for op in ops]] * 3}))
    policy = fa.RandomApply([fa.load_policy(tmp_path / "policy.json")], 0.9)
    for images in (noise(8, 3, 19, 22), noise(4, 1, 9, 30)):
        assert_close(
            runner.transform(policy, images), replay(policy.plans(images, draws_for(images)), images)
        )


def test_random_apply_leaves_the_other_images_alone(runner):
    members = [
        *(fa.RandomResizedCrop((9, 12)), fa.RandomCrop((9, 12), 2), fa.Op("flip")),
        *(fa.AugMix(mixture_width=1, chain_depth=1, ops=["invert"]), fa.Cutout(3)),
    ]
    images = noise(8, 3, 9, 12)
    some, every = (runner.transform(each, images) for each in (fa.RandomApply(members), fa.Compose(members)))
    kept, changed = ((some == other).flatten(1).all(1) for other in (images, every))
    assert torch.equal(kept, ~changed) and 0 < kept.sum() < 8


def test_posterize_to_no_bits_is_black(runner):
    assert not runner.transform(fa.Op("posterize", 0), noise(1, 3, 4, 4)).any()


def test_cutout_fills_a_centred_square(runner):
    images = noise(2, 3, 9, 12)
    expected = images.clone()
    expected[:, :, 2:6, 4:8] = torch.tensor(FILL)[:, None, None]
    assert torch.equal(runner.transform(fa.Op("cutout", 4, fill=FILL), images), expected)


@pytest.mark.parametrize("shape", [(0, 3, 8, 8), (0, 1, 1, 1)])
def test_an_empty_batch_stays_empty(runner, shape):
    transform = fa.Compose(
        [
            fa.RandomResizedCrop(6),
            fa.RandomHorizontalFlip(),
            fa.RandomCrop(4, 1),
            fa.AugMix(),
            fa.Cutout(2),
            fa.AutoAugment(),
            fa.RandomApply([fa.ColorJitter(0.4)]),
        ]
    )
    result = runner.transform(transform, torch.empty(shape, dtype=torch.uint8))
    assert result.shape == (*shape[:2], 4, 4)
    assert result.dtype == torch.uint8
