"""Policies give the pixels of torchvision and of their papers' formulas, at the same odds."""

import math
from collections import Counter
from itertools import permutations, product

import pytest
import torch
import torchvision.transforms as tv
from scipy import stats
from torchvision.transforms.autoaugment import _apply_op

import fastaug as fa
from fastaug.kernels import dispatch
from fastaug.kernels.plan import Step
from tests.augment.outcomes import IMAGE, PICTURE, assert_drawn_from, odds, ours
from tests.kernels.reference import levels, pillow_op, replay
from tests.kernels.runners import draws_for
from tests.kernels.samples import assert_close, noise, pictures

COUNT = 6000
SIZE = PICTURE.size[::-1]
ENHANCE = ("color", "contrast", "brightness", "sharpness")


def torchvision_op(peer, bins, name, level, picture):
    """The results of one of `peer`'s ops at each sign, with their odds."""
    arguments = (bins,) if isinstance(peer, tv.TrivialAugmentWide) else (bins, SIZE)
    magnitudes, signed = peer._augmentation_space(*arguments)[name]
    magnitude = float(magnitudes[level]) if magnitudes.ndim else 0.0
    signs = (1, -1) if signed else (1,)
    return [
        (_apply_op(picture, name, sign * magnitude, peer.interpolation, peer.fill), 1 / len(signs))
        for sign in signs
    ]


def then(outcomes, stage):
    return [(after, weight * share) for picture, weight in outcomes for after, share in stage(picture)]


@pytest.mark.parametrize("policy", tv.AutoAugmentPolicy, ids=lambda policy: policy.value)
def test_autoaugment_is_torchvisions(policy):
    peer, expected = tv.AutoAugment(policy), []
    for sub_policy in peer.policies:
        outcomes = [(PICTURE, 1)]
        for name, p, level in sub_policy:
            applied = then(outcomes, lambda picture: torchvision_op(peer, 10, name, level, picture))  # noqa: B023
            outcomes = [(each, w * p) for each, w in applied] + [(each, w * (1 - p)) for each, w in outcomes]
        expected += [outcome for outcome in outcomes if outcome[1]]
    assert_drawn_from(fa.AutoAugment(policy, seed=0), odds(expected))


@pytest.mark.parametrize(("num_ops", "magnitude"), [(2, 9), (1, 30), (1, 0), (0, 9)])
def test_randaugment_is_torchvisions(num_ops, magnitude):
    peer, outcomes = tv.RandAugment(fill=[9, 99, 199]), [(PICTURE, 1)]
    names = peer._augmentation_space(31, SIZE)

    def stage(picture):
        return [each for name in names for each in torchvision_op(peer, 31, name, magnitude, picture)]

    for _ in range(num_ops):
        outcomes = then(outcomes, stage)
    assert_drawn_from(fa.RandAugment(num_ops, magnitude, fill=(9, 99, 199), seed=0), odds(outcomes))


def test_trivialaugment_is_torchvisions():
    peer = tv.TrivialAugmentWide()
    choices = product(peer._augmentation_space(31), range(31))
    expected = odds(
        each for name, level in choices for each in torchvision_op(peer, 31, name, level, PICTURE)
    )
    assert_drawn_from(fa.TrivialAugmentWide(seed=0), expected)


def at_level(m, shifts, bits, factor):
    """DualAug's and FixMatch's 14 ops on the picture, each with a weight of 1."""
    plain = dict.fromkeys(("identity", "autocontrast", "equalize")) | dict.fromkeys(ENHANCE, factor)
    plain |= {"solarize": 256 - math.floor(256 * m), "posterize": bits}
    signed = {"rotate": math.floor(30 * m), "shear_x": 0.3 * m, "shear_y": 0.3 * m}
    signed |= {"translate_x": shifts[0], "translate_y": shifts[1]}
    yield from ((pillow_op(PICTURE, name, value), 1) for name, value in plain.items())
    yield from ((pillow_op(PICTURE, name, sign * signed[name]), 0.5) for name in signed for sign in (1, -1))


def test_a_heavy_op_follows_dualaugs_table():
    shares = [level / 29 for level in range(30)]
    tables = (at_level(m, [math.floor(10 * m)] * 2, 8 - math.floor(4 * m), 0.1 + 1.8 * m) for m in shares)
    assert_drawn_from(fa.HeavyAugment(1, seed=0), odds(each for table in tables for each in table))


def test_the_count_of_heavy_ops_is_uniform_with_both_ends():
    """An op that changes nothing is not in the plan, so the count is thinned by the odds of that."""
    one, many = (
        fa.HeavyAugment(each, seed=0).plans(IMAGE, count=10 * COUNT)[0].steps for each in (1, (2, 5))
    )
    shown = (one[..., 0] != Step.SKIP).double().mean().item()
    expected = sum(stats.binom.pmf(range(6), count, shown) for count in range(2, 6)) / 4
    found = (many[:COUNT, 0, :, 0] != Step.SKIP).sum(1).bincount(minlength=6)
    assert stats.chisquare(found, expected * COUNT).pvalue > 1e-3


def test_a_fixmatch_op_follows_its_table_at_even_odds():
    expected = [(PICTURE, 9 * 14)]
    for v in (level / 10 for level in range(1, 10)):
        expected += at_level(
            v, [int(0.3 * v * side) for side in PICTURE.size], 4 + int(4 * v), 0.05 + 0.9 * v
        )
    assert_drawn_from(fa.FixMatchAugment(1, seed=0), odds(expected))
    assert fa.FixMatchAugment().plans(IMAGE)[0].steps.shape[2] == 2


def test_more_types_are_four_more_ops_at_equal_odds():
    usual, more = (ours(fa.RandAugment(1, 15, more_types=each, seed=0), COUNT) for each in (False, True))
    added = [("invert",), ("grayscale",), ("blur", 1.05), ("hue", 0.25), ("hue", -0.25)]
    results = [next(iter(ours(fa.Op(*op), 1))) for op in added]
    assert more.keys() == usual.keys() | set(results)
    counts = [more[result] for result in results]
    expected = [COUNT * share / 18 for share in (1, 1, 1, 0.5, 0.5, 14)]
    assert stats.chisquare([*counts, COUNT - sum(counts)], expected).pvalue > 1e-3


def test_a_changed_magnitude_takes_effect():
    policy, draws = fa.RandAugment(), draws_for(images := noise(8, 3, 9, 9))
    policy(images)
    policy.magnitude = 25
    assert torch.equal(policy(images, draws=draws), fa.RandAugment(2, 25)(images, draws=draws))


def test_jitter_takes_every_order_and_torchvisions_ranges():
    arguments = (1.5, (0.5, 0.7), 0.4, 0.1)
    peer, steps = (
        tv.ColorJitter(*arguments),
        fa.ColorJitter(*arguments, seed=0).plans(IMAGE, count=COUNT)[0].steps,
    )
    kinds = (Step.BRIGHTNESS, Step.CONTRAST, Step.COLOR, Step.HUE)
    orders = Counter(map(tuple, steps[:, 0, :, 0].tolist()))
    assert orders.keys() == set(permutations(kinds)) and stats.chisquare(list(orders.values())).pvalue > 1e-3
    factors = torch.stack([steps[..., 1][steps[..., 0] == kind] for kind in kinds])
    for drawn, (low, high) in zip(
        factors, (peer.brightness, peer.contrast, peer.saturation, peer.hue), strict=True
    ):
        assert stats.kstest(drawn, "uniform", (low, high - low)).pvalue > 1e-3
    assert (factors.corrcoef() - torch.eye(4)).abs().max() < 0.05


def test_jitter_leaves_out_what_is_neutral():
    assert fa.ColorJitter(0, None, (1, 1), 0).plans(IMAGE) == []
    assert fa.ColorJitter(contrast=0.2).plans(IMAGE)[0].steps.shape[2] == 1


def test_blurs_have_a_uniform_sigma():
    sigmas = fa.GaussianBlur(5, seed=0).plans(IMAGE, count=COUNT)[0].steps[..., 1].flatten()
    assert stats.kstest(sigmas, "uniform", (0.1, 1.9)).pvalue > 1e-3


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_probabilities_hold_for_each_image(p):
    inverted = pillow_op(pillow_op(PICTURE, "invert"), "flip")
    for transform, result in [
        (fa.RandomGrayscale(p, seed=0), tv.RandomGrayscale(1)(PICTURE)),
        (fa.RandomApply([fa.Op("invert"), fa.Op("flip")], p, seed=0), inverted),
    ]:
        assert_drawn_from(transform, +odds([(result, p), (PICTURE, 1 - p)]), 3000)


def test_nested_and_neighbouring_random_applies_draw_independently():
    flip = fa.RandomApply([fa.RandomApply([fa.Op("flip")])])
    flipped = pillow_op(PICTURE, "flip")
    plain = [(PICTURE, 3), (flipped, 1)]
    expected = odds([*plain, *((pillow_op(picture, "invert"), weight) for picture, weight in plain)])
    assert_drawn_from(fa.Compose([flip, fa.RandomApply([fa.Op("invert")])], seed=0), expected, 3000)


@pytest.mark.parametrize(
    ("folder", "count", "size"), [("cifar10-jpeg/test", 32, None), ("photos", 4, (90, 120))]
)
def test_simsiams_colours_take_one_pass_and_match_on_real_images(real_data, folder, count, size):
    images = pictures(real_data(folder), count, size)
    members = [fa.RandomApply([fa.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8), fa.RandomGrayscale(0.2)]
    view = fa.Compose([fa.RandomHorizontalFlip(), *members, fa.RandomApply([fa.GaussianBlur(23)])])
    plans = view.plans(images, draws_for(images))
    result, expected = view(images, draws=draws_for(images)), replay(plans, images)
    assert len(dispatch.fused(plans)) == 1
    assert_close(result, expected, 1)
    assert (levels(result) == expected).double().mean() > 0.995
