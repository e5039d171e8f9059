"""The cheaper forms of the adversarial methods, each against its formula."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import fastaug as fa
from fastaug.kernels.draws import Draws
from tests.methods.test_methods import as_fed, method_named
from tests.training.models import batch, seeded, without_bn

MAKERS = {
    "pgdat": fa.PGDAT,
    "trades": fa.TRADES,
    "iat": partial(fa.IAT, 10),
    "augrmixat": partial(fa.AugRmixAT, 10),
}
LESSONS = fa.Curriculum(clean_until=0.4, grow_until=0.8, small_until=0.6)
DRAWS = Draws(3, torch.arange(8))


@pytest.mark.parametrize("name", MAKERS)
def test_it_starts_as_plain_training_on_small_images_and_ends_as_the_method(name):
    model, (images, labels) = seeded(without_bn), batch(side=16)
    method, plain = MAKERS[name](steps=2, curriculum=LESSONS), MAKERS[name](steps=2)
    assert method(model, images, labels, draws=DRAWS) == plain(model, images, labels, draws=DRAWS)
    method.progress = 0.39
    small = F.interpolate(images, 8, mode="bilinear", antialias=True)
    torch.testing.assert_close(method(model, images, labels), F.cross_entropy(model(small), labels))
    method.progress = 0.8
    assert method(model, images, labels, draws=DRAWS) == plain(model, images, labels, draws=DRAWS)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.04), ("l2", 0.2)])
@pytest.mark.parametrize(("progress", "side", "share"), [(0.4, 12, 0), (0.5, 12, 0.25), (0.7, 16, 0.75)])
def test_the_radius_grows_in_a_straight_line(norm, eps, progress, side, share):
    method = fa.TRADES(attack=fa.PGD(eps, steps=1, norm=norm), curriculum=LESSONS)
    method.progress = progress
    prepared = method.prepare(seeded(without_bn), as_fed(*batch(side=16)))
    assert prepared["clean"].shape == (8, 3, side, side)
    change = (prepared["adversarial"] - prepared["clean"]).flatten(1)
    size = change.abs().max() if norm == "linf" else change.norm(dim=1).max() * 16 / side
    assert size == pytest.approx(share * eps, rel=0.01, abs=1e-7)


def test_a_curriculum_adds_nothing_to_a_checkpoint_and_survives_a_copy():
    method = fa.PGDAT(curriculum=LESSONS)
    twin = copy.deepcopy(method)
    twin.progress = 0.5
    assert not method.state_dict() and method.phase != twin.phase and "clean_until=0.4" in repr(twin)


@pytest.mark.parametrize("bad", [{"clean_until": 1}, {"grow_until": 1.5}, {"small_until": -0.1}])
def test_a_share_out_of_range_is_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        fa.Curriculum(**bad)


@pytest.mark.parametrize("name", [*MAKERS, "standard", "mixup", "resizemix", "augmix", "dualaug"])
def test_smoothing_changes_the_loss_as_torchs_does_and_leaves_the_attack(name, monkeypatch):
    model, (images, labels) = seeded(without_bn), batch()
    found = method_named(name, label_smoothing=0.3)(model, images, labels, draws=DRAWS)
    plain = method_named(name)
    assert found != plain(model, images, labels, draws=DRAWS)
    monkeypatch.setattr(plain, "_cross_entropy", partial(F.cross_entropy, label_smoothing=0.3))
    torch.testing.assert_close(found, plain(model, images, labels, draws=DRAWS))


def test_fewer_augmix_views_give_the_same_loss_on_average():
    model, method = seeded(without_bn).double(), fa.AugRmixAT(10, 50, steps=1, augmix_every=4)
    images, labels = batch()
    prepared = method.prepare(model, as_fed(images.double(), labels))
    losses = [method.loss(model, {k: v.roll(turn, 0) for k, v in prepared.items()}) for turn in range(4)]
    assert losses[0] != losses[1]
    torch.testing.assert_close(sum(losses) / 4, fa.AugRmixAT(10, 50).loss(model, prepared))
