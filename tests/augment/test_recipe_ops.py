"""Filters, warps, erasing and choices, against what torchvision and timm make of the same image."""

import random

import numpy as np
import pytest
import timm.data
import torch
import torchvision.transforms as tv
import torchvision.transforms.functional as F
from PIL import Image
from scipy import stats
from timm.data.random_erasing import RandomErasing as TimmErasing

import fastaug as fa
from fastaug.augment.framing import split_framing
from fastaug.kernels.dispatch import fused
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import FramePlan, Plan, Step
from tests.augment.outcomes import IMAGE, PICTURE, assert_drawn_from, odds
from tests.kernels.samples import noise

MODES = {name: tv.InterpolationMode(name) for name in ("nearest", "bilinear", "bicubic")}


def difference(ours, picture):
    return (ours.int() - F.pil_to_tensor(picture).int()).abs()


@pytest.mark.parametrize("name", MODES)
@pytest.mark.parametrize("size", [9, (40, 17)], ids=str)
def test_resizing_equals_pillows_for_every_form_of_the_argument(name, size):
    expected = tv.Resize(size, MODES[name])(PICTURE)
    for form in (name, MODES[name], Image.Resampling[name.upper()], int(Image.Resampling[name.upper()])):
        assert difference(fa.Resize(size, form)(IMAGE[0]), expected).max() <= (name != "nearest")


def test_a_changed_filter_is_not_served_from_kept_plans():
    resize = fa.Resize(40)
    resize(IMAGE)
    resize.interpolation = "nearest"
    assert torch.equal(resize(IMAGE), fa.Resize(40, "nearest")(IMAGE))


@pytest.mark.parametrize("normalized", [False, True])
def test_an_exported_bicubic_resize_equals_the_kernels(normalized):
    transform = fa.Compose([fa.Normalize(0.5, 0.1)] * normalized + [fa.Resize((30, 40), "bicubic")])
    images = (IMAGE > 60).float()  # which overshoots
    assert torch.allclose(
        torch.export.export(transform, (images,)).module()(images), transform(images), atol=1e-4
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda mode: fa.Resize(30, mode, seed=0),
        lambda mode: fa.RandomResizedCrop(30, (1, 1), (26 / 22, 26 / 22), mode, seed=0),
        lambda mode: fa.RandomRotation((20, 20), mode, seed=0),
    ],
)
def test_a_random_filter_is_bilinear_or_bicubic_for_each_image(make):
    either = [(F.to_pil_image(make(mode)(IMAGE[0])), 1) for mode in ("bilinear", "bicubic")]
    assert_drawn_from(make("random"), odds(either), 400)


def test_a_decoder_draws_the_same_filters():
    transform = fa.Compose([fa.Resize(30, "random"), fa.CenterCrop(20), fa.Resize(9, "random")])
    images, draws = IMAGE.expand(16, -1, -1, -1), Draws(0, torch.arange(16))
    framing, rest = split_framing(transform)
    assert framing.random
    assert torch.equal(rest(framing(images, draws=draws), draws=draws), transform(images, draws=draws))


@pytest.mark.parametrize("name", MODES)
def test_warps_equal_torchvisions(name):
    generator = random.Random(0)
    for center in (None, (3, 20.5), None):
        angle, scale, x, y = (
            generator.uniform(*ends) for ends in [(-180, 180), (0.5, 2), (-30, 30), (-30, 30)]
        )
        shared = {"interpolation": MODES[name], "fill": (9, 200, 77), "center": center}
        for kind, arguments in {
            "RandomRotation": [(angle, angle)],
            "RandomAffine": [(angle, angle), None, (scale, scale), (x, x, y, y)],
        }.items():
            ours, theirs = (getattr(library, kind)(*arguments, **shared) for library in (fa, tv))
            assert (
                difference(ours(IMAGE[0]), theirs(PICTURE)) <= (name != "nearest")
            ).float().mean() >= 0.995


def test_an_affine_shift_takes_whole_pixels_at_torchvisions_odds():
    weights_x, weights_y = {-2: 1, -1: 2, 0: 2, 1: 2, 2: 1}, {-1: 1, 0: 2, 1: 1}
    expected = odds(
        (F.affine(PICTURE, 0, (x, y), 1, 0), weights_x[x] * weights_y[y])
        for x in weights_x
        for y in weights_y
    )
    assert_drawn_from(fa.RandomAffine(0, (2 / 26, 1 / 22), seed=0), expected, 2000)


def test_angles_are_uniform():
    for transform in (fa.RandomRotation(30, "bilinear", seed=0), fa.RandomAffine([-30, 30], seed=0)):
        [plan] = transform.plans(IMAGE, count=2000)
        assert stats.kstest(plan.steps[:, 0, 0, 2].asin().rad2deg(), stats.uniform(-30, 60).cdf).pvalue > 1e-3


def test_flips_choices_and_their_odds():
    flipped, inverted = F.vflip(PICTURE), F.invert(PICTURE)
    assert_drawn_from(fa.RandomVerticalFlip(0.3, seed=0), odds([(flipped, 3), (PICTURE, 7)]), 1000)
    members = [fa.RandomVerticalFlip(1), fa.Op("invert"), fa.Op("flip"), lambda image: image * 0]
    expected = odds([(flipped, 1), (inverted, 2), (Image.new("RGB", PICTURE.size), 1)])
    assert_drawn_from(fa.RandomChoice(members, [1, 2, 0, 1], seed=0), expected, 1000)


def test_a_choice_may_change_the_size_if_all_members_agree():
    members = [tv.CenterCrop(8), tv.Resize((8, 8), MODES["nearest"])]
    ours = fa.RandomChoice([fa.CenterCrop(8), fa.Resize((8, 8), "nearest")], seed=0)
    assert_drawn_from(ours, odds((member(PICTURE), 1) for member in members), 200)
    with pytest.raises(ValueError, match="must give one shape"):
        fa.RandomChoice([fa.CenterCrop(8), fa.CenterCrop(9)])(IMAGE)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        *(("Pad", ((1, 2, 3, 4), (9, 8, 7), mode)) for mode in ("constant", "edge", "reflect", "symmetric")),
        ("Pad", ([2, 5],)),
        ("Grayscale", (1,)),
        ("Grayscale", (3,)),
    ],
)
def test_a_pil_image_comes_back_as_torchvision_gives_it(kind, arguments):
    ours, theirs = (getattr(library, kind)(*arguments)(PICTURE) for library in (fa, tv))
    assert (ours.mode, ours.size, ours.tobytes()) == (theirs.mode, theirs.size, theirs.tobytes())


def erased_figures(images):
    """For each image of ones: how much is erased, how many rows and columns that touches, and where."""
    erased = images[:, 0] != 1
    rows, columns = erased.any(2).byte(), erased.any(1).byte()
    return [erased.sum((1, 2)), rows.sum(1), columns.sum(1), rows.argmax(1), columns.argmax(1)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (fa.RandomErasing(0.7, seed=0), tv.RandomErasing(0.7)),
        (fa.RandomErasing(1, (0.5, 1), (2, 3), seed=0), tv.RandomErasing(1, (0.5, 1), (2, 3))),
        (fa.convert(theirs := TimmErasing(0.8, mode="pixel", max_count=3, device="cpu"), seed=0), theirs),
    ],
)
def test_erased_boxes_are_drawn_as_theirs_are(ours, theirs):
    torch.manual_seed(0), random.seed(0)
    images = torch.ones(2000, 1, 20, 30)
    expected = torch.stack([theirs(image.clone()) for image in images])
    for found, wanted in zip(erased_figures(ours(images)), erased_figures(expected), strict=True):
        assert stats.ks_2samp(found, wanted, method="asymp").pvalue > 1e-3


def test_erasing_writes_its_values_after_normalisation():
    images = torch.full((200, 3, 16, 16), 9.0)  # as if normalised

    def written(**arguments):
        result = fa.RandomErasing(1, seed=0, **arguments)(images)
        return result.movedim(1, -1)[result[:, 0] != 9]

    assert written(value=(-1, 0.5, 2)).unique(dim=0).tolist() == [[-1, 0.5, 2]]
    assert stats.kstest(written(value="random").flatten(), "norm").pvalue > 1e-3
    assert torch.equal(written(mode="pixel"), written(value="random"))
    assert len(written(mode="rand").unique(dim=0)) == len(images)


def test_erasing_keeps_uint8_and_refuses_levels():
    ours = fa.RandomErasing(1, value=0.2, count=2, seed=0)
    floats = fa.RandomErasing(1, value=0.2, count=2, seed=0)(IMAGE / 255)
    assert torch.equal(ours(IMAGE), (floats * 255).round().byte())
    with pytest.raises(ValueError, match=r"divide .* by 255"):
        fa.RandomErasing(value=128)(IMAGE)


@pytest.mark.parametrize(
    "text", ["rand-m7-n1-inc1", "rand-m3-n1-p0.8", "rand-m15-n1-mmax20-inc1", "rand-m15-n1"]
)
def test_timms_policy_strings_give_timms_pixels_at_timms_odds(text):
    arguments = {"is_training": True, "auto_augment": text, "interpolation": "nearest"}
    ours = fa.create_transform(22, **arguments).transforms[2]
    theirs = timm.data.create_transform(22, **arguments).transforms[2]
    random.seed(0)
    expected = []
    for op in theirs.ops:
        expected.append((PICTURE, 1 - op.prob))
        p, op.prob = op.prob, 1
        results = {picture.tobytes(): picture for picture in (op(PICTURE) for _ in range(20))}
        expected += [(picture, p / len(results)) for picture in results.values()]
    ours.seed = 0
    assert_drawn_from(ours, odds(expected), 3000)


@pytest.mark.parametrize("text", ["rand-m9-mstd0.5-inc1", "rand-m6-mstd101-n3", "v0-mstd2"])
def test_timms_drawn_levels_change_an_image_as_much_as_in_timm(text):
    arguments = {"is_training": True, "auto_augment": text, "interpolation": "random"}
    ours = fa.Compose([fa.create_transform(22, **arguments).transforms[2]], seed=0)
    theirs = timm.data.create_transform(22, **arguments).transforms[2]
    random.seed(0), np.random.seed(0)
    expected = torch.stack([F.pil_to_tensor(theirs(PICTURE)) for _ in range(3000)])
    found = ours(IMAGE.expand(3000, -1, -1, -1))
    for figure in (lambda x: x.mean((1, 2, 3)), lambda x: (x - IMAGE).abs().mean((1, 2, 3))):
        assert stats.ks_2samp(figure(found.float()), figure(expected.float()), method="asymp").pvalue > 1e-3


def test_timms_angles_are_normal_and_clipped():
    policy = fa.create_transform(32, True, auto_augment="rand-m9-mstd1-n1-p1", interpolation="bicubic")
    [plan] = policy.transforms[2].plans(IMAGE, Draws(0, torch.arange(40_000)), 40_000)
    steps = plan.steps[:, 0, 0]
    degrees = steps[(steps[:, 0] == Step.BICUBIC) & (steps[:, 1] < 1), 2].asin().rad2deg().abs()
    expected = np.random.default_rng(0).normal(27, 3, 20_000).clip(0, 30).round(6)
    assert stats.ks_2samp(degrees.round(decimals=6), expected, method="asymp").pvalue > 1e-3


def test_timms_recipe_is_a_frame_and_one_pass():
    transform = fa.create_transform(
        24, True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="random", vflip=0.5, re_prob=0.25
    )
    assert [type(plan) for plan in fused(transform.plans(noise(2, 3, 40, 50)))] == [FramePlan, Plan]
    assert transform(noise(2, 3, 40, 50)[:0]).shape == (0, 3, 24, 24)


@pytest.mark.parametrize(
    "arguments",
    [
        {"input_size": (3, 16, 16), "interpolation": "bicubic", "crop_pct": 0.95, "mean": (0.5, 0.4, 0.3)},
        {"input_size": (3, 12, 16), "crop_mode": "squash"},
        {"input_size": 16, "is_training": True, "no_aug": True, "normalize": False},
    ],
)
def test_create_transform_for_evaluation_equals_timms(arguments):
    ours, theirs = (library.create_transform(**arguments)(PICTURE) for library in (fa, timm.data))
    assert ours.dtype == theirs.dtype
    level = 1 if ours.dtype == torch.uint8 else 1.001 / 255 / 0.224
    assert (ours.float() - theirs).abs().max() <= level


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"auto_augment": "rand-m9-x3"}, "cannot read 'x3'"),
        ({"auto_augment": "random"}, "unknown policy"),
        ({"train_crop_mode": "rkrc"}, "lacks train_crop_mode"),
        ({"re_prob": 0.5, "normalize": False}, "needs a transform that normalises"),
    ],
)
def test_create_transform_refuses_what_it_lacks(arguments, message):
    with pytest.raises(ValueError, match=message):
        fa.create_transform(is_training=True, **arguments)


def test_drawing_never_reads_the_device():
    recipe = fa.create_transform(8, True, auto_augment="rand-m9-mstd1", interpolation="random", re_prob=0.5)
    choice = fa.RandomChoice([fa.RandomAffine(9, shear=3), fa.RandomRotation(9, "random")])
    transform = fa.Compose([choice, fa.Pad(1), recipe, fa.RandomErasing(mode="rand", count=(1, 3))])
    assert transform(IMAGE.to("meta")).shape == (1, 3, 8, 8)


def test_a_policy_that_cannot_be_fused_runs_in_timm(caplog):
    transform = fa.create_transform(16, True, auto_augment="augmix-m5-w2", seed=0)
    assert "not fused" in caplog.text and transform(IMAGE).shape == (1, 3, 16, 16)


@pytest.mark.parametrize("mode", ["batch", "elem", "pair"])
def test_the_switch_gives_smoothed_targets_that_match_the_pixels(mode):
    labels = torch.arange(3).repeat(7)
    images = torch.eye(3)[labels][:, :, None, None].expand(-1, -1, 16, 16)
    mixer = fa.Mixup(3, 0.8, cutmix_alpha=1, switch_prob=0.3, mode=mode, label_smoothing=0.1, seed=0)
    cuts, kinds = [], set()
    for _ in range(200):
        mixed, targets = mixer(images, labels)
        assert torch.allclose(targets, mixed.mean((2, 3)) * 0.9 + 0.1 / 3, atol=1e-5)
        is_cut = mixer.plan(images).mask == 0
        cuts.append(is_cut[0].item()), kinds.add(len(is_cut.unique()))
    assert stats.binomtest(sum(cuts), len(cuts), 0.3).pvalue > 1e-3
    assert max(kinds) == (1 if mode == "batch" else 2)


@pytest.mark.parametrize("kind", [fa.Mixup, fa.CutMix, fa.ResizeMix, fa.FMix, fa.RMix])
def test_smoothing_equals_that_of_cross_entropy(kind):
    images, labels, logits = noise(6, 3, 8, 8), torch.arange(6) % 4, torch.randn(6, 4)
    plain, smooth = (kind(4, label_smoothing=share, seed=0)(images, labels)[1] for share in (0, 0.2))
    loss = torch.nn.functional.cross_entropy
    assert torch.allclose(loss(logits, smooth), loss(logits, plain, label_smoothing=0.2))
