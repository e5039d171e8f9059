"""What `fa.Attack` does for a subclass."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fastaug as fa
from tests.training.models import batch, seeded, with_bn


class Noise(fa.Attack):
    def search(self, model, images, labels, draws):
        assert not model.module.training and not torch.is_grad_enabled()
        assert model(images).shape == (len(images), 10)
        return images + draws.normal(images[0].numel()).view(images.shape)


@pytest.mark.parametrize(("norm", "order", "eps"), [("linf", torch.inf, 0.1), ("l2", 2, 1.5), ("l2", 2, 0)])
def test_the_result_is_projected_into_the_ball_and_follows_the_seed(norm, order, eps):
    model, images = seeded(with_bn), batch()[0]
    found = Noise(eps, norm, seed=1)(model, images)
    distances = (found - images).flatten(1).norm(order, dim=1)
    assert (distances <= eps + 1e-6).all() and (distances >= 0.8 * eps).all()
    assert found.min() >= 0 and found.max() <= 1 and model.training
    assert torch.equal(found, Noise(eps, norm, seed=1)(model, images))


class Forgetful(fa.Attack):
    def search(self, model, images, labels, draws):
        pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Noise(0.1, "l1"), "choose from linf, l2"),
        (lambda x: Noise(-1, "l2"), "at least 0"),
        (lambda x: fa.Attack()(with_bn(), x), "must define search"),
        (lambda x: Forgetful()(with_bn(), x), "must return images of shape"),
        (lambda x: Noise()(with_bn(), x, torch.full((8, 4), 0.25)), "4 classes, but the model has 10"),
        (lambda x: Noise()(with_bn(), x, torch.ones(8, 10)), "sums to 1"),
        (lambda x: Noise()(with_bn(), x, torch.full((3, 10), 0.1)), "each of 8 images"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        call(batch()[0])


def test_the_example_trains_with_an_attack_that_raises_the_loss(tmp_path, monkeypatch):
    path = Path(__file__).parents[2] / "examples" / "own_attack.py"
    pixels = np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype=np.uint8)
    np.savez(tmp_path / "set.npz", images=pixels, labels=np.arange(16) % 2)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "set.npz"), "--epochs", "1", "--batch-size", "16"])
    example = seeded(runpy.run_path, str(path))
    model, images, labels = example["model"].eval(), example["images"], example["labels"]
    found = example["attack"](model, images, labels)
    before, after = (
        torch.nn.functional.cross_entropy(model(each), labels, reduction="none") for each in (images, found)
    )
    assert (after > before).all() and (found - images).flatten(1).norm(dim=1).max() <= 0.5 + 1e-5
    assert len(path.read_text().splitlines()) < 40
