"""Each image has its own draw, with the odds of the papers and of torchvision."""

import math

import pytest
import torch
import torchvision.transforms as tv
from scipy import stats

import fastaug as fa
from fastaug.augment.augmix import AUGMIX_OPS, AUGRMIXAT_OPS
from fastaug.kernels.plan import Step
from tests.kernels.samples import noise

COUNT = 6000
IMAGE = noise(1, 3, 32, 32)


def plan_of(transform, size=(32, 32)):
    [plan] = transform.plans(torch.empty(1, 3, *size), count=COUNT)
    return plan


def is_uniform(values, expected):
    distinct, counts = values.unique(dim=0, return_counts=True)
    return distinct.tolist() == list(expected) and stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_flips_happen_at_their_rate(device, p):
    images = torch.tensor([0, 255], dtype=torch.uint8, device=device).expand(COUNT, 1, 1, 2)
    rate = (fa.RandomHorizontalFlip(p, seed=0)(images)[..., 0] == 255).float().mean().item()
    assert abs(rate - p) <= 4 * math.sqrt(p * (1 - p) / COUNT)


def test_crops_take_every_offset_equally_often():
    offset = plan_of(fa.RandomCrop((32, 30), padding=(1, 2, 3, 4), seed=0)).offset
    assert is_uniform(offset, ([top, left] for top in range(-2, 5) for left in range(-1, 6)))


def test_cutouts_centre_on_every_pixel_equally_often():
    hole = plan_of(fa.Cutout((4, 6), seed=0), (5, 7)).hole
    assert is_uniform(hole, ([y - 2, x - 3, y + 2, x + 3] for y in range(5) for x in range(7)))


@pytest.mark.parametrize(
    ("size", "scale"), [((375, 500), (0.08, 1)), ((30, 200), (0.08, 1)), ((200, 30), (0.9, 1))], ids=str
)
def test_resized_crops_are_drawn_as_in_torchvision(size, scale):
    torch.manual_seed(0)
    image = torch.empty(3, *size)
    theirs = torch.tensor([tv.RandomResizedCrop.get_params(image, scale, (3 / 4, 4 / 3)) for _ in range(800)])
    ours = plan_of(fa.RandomResizedCrop(8, scale, seed=0), size).window
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= torch.tensor(size)).all()
    for column in range(4):
        assert stats.ks_2samp(ours[:, column], theirs[:, column], method="asymp").pvalue > 0.001


def test_copies_of_one_image_all_come_out_differently(device):
    results = fa.AugMix(seed=0)(IMAGE.to(device).expand(64, -1, -1, -1) / 255)
    assert len(results.flatten(1).unique(dim=0)) == 64


def test_augmix_picks_ops_and_depths_equally_often():
    ops = ["autocontrast", "equalize", "invert", "shear_x", "color"]
    kinds = plan_of(fa.AugMix(ops=ops, seed=0)).steps[..., 0]
    assert is_uniform((kinds != Step.SKIP).sum(2).flatten(), [1, 2, 3])
    assert is_uniform(
        kinds[kinds != Step.SKIP], [Step.BILINEAR, Step.BITS, Step.AUTOCONTRAST, Step.EQUALIZE, Step.COLOR]
    )


def test_the_op_sets_are_those_of_the_papers():
    warps = {"rotate", "shear_x", "shear_y", "translate_x", "translate_y"}
    assert set(AUGRMIXAT_OPS) == {"autocontrast", "equalize", "solarize", *warps}
    assert fa.AugMix().ops == AUGMIX_OPS and set(AUGMIX_OPS) == {*AUGRMIXAT_OPS, "posterize"}


# How to read each op's magnitude back from a step, and its formula in AugMix's reference code at 32x64.
MAGNITUDES = {
    "posterize": (lambda step: 8 - (256 - step[2]).log2(), lambda level, sign: 4 - (level * 0.4).floor()),
    "solarize": (lambda step: step[1], lambda level, sign: 256 - (level * 25.6).floor()),
    "rotate": (lambda step: step[2].asin().rad2deg().round(), lambda level, sign: sign * (level * 3).floor()),
    "shear_x": (lambda step: step[2], lambda level, sign: sign * level * 0.03),
    "shear_y": (lambda step: step[4], lambda level, sign: sign * level * 0.03),
    "translate_x": (lambda step: step[3].round(), lambda level, sign: sign * (level * 64 / 30).floor()),
    "translate_y": (lambda step: step[6].round(), lambda level, sign: sign * (level * 32 / 30).floor()),
    "contrast": (lambda step: step[1], lambda level, sign: 0.1 + level * 0.18),
}


@pytest.mark.parametrize("severity", [3, 10])
@pytest.mark.parametrize("name", MAGNITUDES)
def test_augmix_magnitudes_follow_the_reference(name, severity):
    read, formula = MAGNITUDES[name]
    augmix = fa.AugMix(severity, mixture_width=1, chain_depth=1, ops=[name], seed=0)
    ours = read(plan_of(augmix, (32, 64)).steps[:, 0, 0].T)
    level, coin = torch.rand(2, COUNT, generator=torch.Generator().manual_seed(0))
    theirs = formula(0.1 + (severity - 0.1) * level, (coin - 0.5).sign())
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("alpha", [0.5, 1])
def test_augmix_weights_are_beta_and_dirichlet(alpha):
    weights = plan_of(fa.AugMix(alpha=alpha, seed=0)).weights.double()
    own, first_chain = weights[:, 0], weights[:, 1] / weights[:, 1:].sum(1)
    assert (weights.sum(1) - 1).abs().max() < 1e-6
    assert stats.kstest(own, stats.beta(alpha, alpha).cdf).pvalue > 0.001
    assert stats.kstest(first_chain, stats.beta(alpha, 2 * alpha).cdf).pvalue > 0.001
    assert abs(stats.pearsonr(own, first_chain).statistic) < 0.05
