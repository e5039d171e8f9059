"""The switch between Mixup and CutMix draws as timm's `Mixup` does."""

import numpy as np
import pytest
import torch

from fastaug.kernels.draws import Draws
from fastaug.kernels.switch import Switch, draw_switch
from tests.kernels.reference import mix_formula

SIZE = (200, 240)


def drawn(switch, count, size=SIZE, device="cpu"):
    return draw_switch(switch, Draws(0, torch.arange(count, device=device)), size)


@pytest.mark.parametrize(
    "switch",
    [
        Switch(0.8, 1.0, 0.5),
        Switch(0.2, 4.0, 0.25, 0.7),
        Switch(0.4, 0, 0),
        Switch(0, 1.0, 1, sides=(0.2, 0.8)),
    ],
    ids=str,
)
def test_shares_are_distributed_as_timms(extra, switch):
    mixup, count = extra("timm.data.mixup"), 4000
    np.random.seed(0)
    theirs = mixup.Mixup(switch.mixup_alpha, switch.cutmix_alpha, switch.sides, switch.p, switch.cutmix_p)
    shares = [
        mixup.cutmix_bbox_and_lam(SIZE, share, switch.sides)[1] if cuts and share != 1 else share
        for share, cuts in zip(*theirs._params_per_elem(count), strict=True)
    ]
    ours, edges = (
        drawn(switch._replace(mode="elem"), count).shares.numpy(),
        np.linspace(0, 0.999, 50)[:, None],
    )
    distance = np.abs((ours < edges).mean(1) - (np.array(shares) < edges).mean(1)).max()
    assert distance < 1.95 * (2 / count) ** 0.5  # Kolmogorov and Smirnov, at 0.1%


@pytest.mark.parametrize("mode", ["batch", "elem", "pair"])
@pytest.mark.parametrize("size", [(1, 1), (9, 14)], ids=str)
def test_a_share_is_that_of_the_pixels(device, mode, size):
    plan = drawn(Switch(0.8, 1.0, 0.5, 0.8, mode), 21, size, device)
    for n in range(21):
        images = (torch.arange(21) == n).float().view(-1, 1, 1, 1).expand(-1, 1, *size)
        own = 1.0 if plan.partner[n] == n else plan.shares[n].item()
        assert mix_formula(plan, images)[n].mean() / 255 == pytest.approx(own, abs=1e-6)


def test_the_mode_says_who_shares_a_draw():
    batch, each, pair = (drawn(Switch(1.0, 0, 0, mode=mode), 11) for mode in ("batch", "elem", "pair"))
    assert [len(plan.shares.unique()) for plan in (batch, each, pair)] == [1, 11, 6]
    assert torch.equal(pair.partner[pair.partner], torch.arange(11))
    assert torch.equal(pair.shares[pair.partner], pair.shares)
