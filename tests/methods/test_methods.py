"""Each method's loss and gradients against its paper's formula, on the same draws."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import jensenshannon

import fastaug as fa
from fastaug.augment.augmix import AUGRMIXAT_OPS
from fastaug.kernels.draws import Draws
from fastaug.training.registry import METHODS
from fastaug.training.settings.spec import resolve
from tests.attacks.test_pgd import published_pgd, start_of
from tests.kernels.reference import mix_formula
from tests.training.models import batch, seeded, with_bn


def attacked(model, images, labels, draws, loss):
    adversarial = published_pgd(model.eval(), images, labels, start_of(loss, images, draws), loss)
    model.train()
    return adversarial


def mixed(mixer, images, labels, draws):
    """The mixed images, and cross-entropy against both labels as Mixup's paper writes it."""
    plan = mixer.plan(images, draws)
    share, partner = plan.mask.double().mean(), labels[plan.partner]

    def loss(logits):
        return share * F.cross_entropy(logits, labels) + (1 - share) * F.cross_entropy(logits, partner)

    return (mix_formula(plan, images) / 255).to(images.dtype), loss


def kl(p, q):
    return (p * (p / q).log()).sum(1).mean()


def js(*logits):
    predictions = [each.softmax(1) for each in logits]
    middle = sum(predictions) / len(predictions)
    return sum(kl(p, middle) for p in predictions) / len(predictions)


def augrmixat(model, images, labels, draws):
    """Algorithm 1, with lambda1 = 2 and lambda2 = 32."""
    augmented = fa.AugMix(ops=AUGRMIXAT_OPS)(images, draws=draws)
    adversarial = attacked(model, images, labels, draws, "kl")
    views, losses = zip(
        *(mixed(fa.RMix(10), x, labels, draws) for x in (images, augmented, adversarial)), strict=True
    )
    clean, augmented, adversarial = model(torch.cat(views)).chunk(3)
    return losses[0](clean) + 2 * js(clean, augmented) + 32 * js(clean, adversarial)


def mixing(mixer):
    def formula(model, images, labels, draws):
        inputs, loss = mixed(mixer(10), images, labels, draws)
        return loss(model(inputs))

    return formula


def augmix(model, images, labels, draws):
    first, second = (fa.AugMix()(images, draws=draws.child(name)) for name in ("first", "second"))
    assert not torch.equal(first, second)
    logits = model(torch.cat([images, first, second])).chunk(3)
    return F.cross_entropy(logits[0], labels) + 12 * js(*logits)


def trades(model, images, labels, draws):
    adversarial = attacked(model, images, labels, draws, "kl")
    logits = model(images)
    return F.cross_entropy(logits, labels) + 6 * kl(logits.softmax(1), model(adversarial).softmax(1))


def iat(model, images, labels, draws):
    views = {"clean": images, "adversarial": attacked(model, images, labels, draws, "ce")}
    pairs = [mixed(fa.Mixup(10), view, labels, draws.child(name)) for name, view in views.items()]
    return sum(loss(model(inputs)) for inputs, loss in pairs) / 2


FORMULAS = {
    "augrmixat": augrmixat,
    "standard": lambda model, images, labels, draws: F.cross_entropy(model(images), labels),
    **{
        mixer.__name__.lower(): mixing(mixer)
        for mixer in (fa.Mixup, fa.CutMix, fa.ResizeMix, fa.FMix, fa.RMix)
    },
    "augmix": augmix,
    "pgdat": lambda model, x, y, draws: F.cross_entropy(model(attacked(model, x, y, draws, "ce")), y),
    "trades": trades,
    "iat": iat,
}


def method_named(name, **options):
    spec = resolve(method=name, **options).changed(lambda1=2, lambda2=32)
    return METHODS[name].build(spec, 10, (12, 12))


def as_fed(images, labels, first_id=0, names=("images",)):
    """A batch in which these names share the images equally."""
    views = dict(zip(names, images.chunk(len(names)), strict=True))
    ids = first_id + torch.arange(len(images) // len(names), device=images.device)
    return fa.Batch(views, labels[: len(ids)], Draws(0, ids), ids - first_id)


def later(fed, number):
    return replace(fed, draws=Draws(0, fed.draws.ids + 10 * number))


def ready(name, model, count=8, device="cpu"):
    """The method, with DualAug where it has that, the network that it trains, and a batch as it is fed."""
    wanted = {"selection": "detector", "steps": 2}
    method = method_named(name, **{key: value for key, value in wanted.items() if key in METHODS[name].reads})
    names = {"fixmatch": ("labelled", "weak", "strong"), "simsiam": ("first", "second")}.get(
        name, ("images",)
    )
    fed = as_fed(*batch(count * len(names), device=device), names=names)
    return method, method.network(model).to(device), fed


def assert_same_step(name, model, images, labels, seed, tolerance):
    plain, draws = copy.deepcopy(model), Draws(seed, torch.arange(len(images)))
    ours, expected = (
        method_named(name)(model, images, labels, draws=draws),
        FORMULAS[name](plain, images, labels, draws),
    )
    ours.backward()
    expected.backward()
    assert ours.item() == pytest.approx(expected.item(), rel=tolerance)
    gradient, reference = (
        torch.cat([p.grad.flatten() for p in each.parameters()]) for each in (model, plain)
    )
    assert (gradient - reference).norm() <= 10 * tolerance * reference.norm()
    torch.testing.assert_close(dict(model.named_buffers()), dict(plain.named_buffers()), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", FORMULAS)
def test_method_equals_its_formula(name, seed):
    images, labels = batch(count=7)
    assert_same_step(name, seeded(with_bn).double(), images.double(), labels, seed, tolerance=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_augrmixat_equals_algorithm_1_in_fp32(seed):
    # On a smooth network: where rounding flips one ReLU, any two fp32 attacks go their own ways.
    model = seeded(with_bn)
    model[2] = torch.nn.Softplus()
    assert_same_step("augrmixat", model, *batch(), seed, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_augrmixat_equals_algorithm_1_on_a_wide_resnet(seed):
    images, labels = batch()
    model = seeded(fa.create_model, "wrn-10-1").double()
    assert_same_step("augrmixat", model, images.double(), labels, seed, tolerance=1e-6)


@pytest.mark.parametrize("name", METHODS)
def test_all_that_is_captured_runs_without_reading_the_device(name):
    method, network, fed = ready(name, fa.create_model("wrn-10-1"), device="meta")
    method.loss(network, method.prepare(network, fed)).backward()
    assert all(weight.grad.is_meta for weight in network.parameters() if weight.requires_grad)
    assert all(value.is_meta for value in method.recorded.values())


@pytest.mark.parametrize("name", [*FORMULAS, "dualaug"])
def test_a_batch_of_one(name):
    assert method_named(name)(seeded(with_bn), *batch(count=1)).isfinite()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [1, 1000])
def test_losses_are_fp32_and_match_scipy(dtype, scale):
    generator = torch.Generator().manual_seed(0)
    first, second = (
        (scale * torch.randn(9, 21, generator=generator)).to(dtype).requires_grad_() for _ in "ab"
    )
    p, q = (each.detach().double().softmax(1) for each in (first, second))
    divergence, entropy = fa.js_divergence(first, second), fa.soft_cross_entropy(first, q.float())
    assert divergence.dtype == entropy.dtype == torch.float32
    assert divergence.item() == pytest.approx(np.mean(jensenshannon(p, q, axis=1) ** 2), rel=1e-5)
    assert entropy.item() == pytest.approx(F.cross_entropy(first.detach().double(), q).item(), rel=1e-5)
    divergence.backward()
    assert first.grad.isfinite().all() and second.grad.isfinite().all()


@pytest.mark.parametrize("name", [*FORMULAS, "dualaug"])
def test_soft_labels_weigh_each_class(name):
    def loss(labels):
        model = seeded(with_bn).double().eval()
        return method_named(name)(model, images.double(), labels, draws=Draws(0, torch.arange(8)))

    images, labels = batch()
    one_hot, others = F.one_hot(labels, 10).double(), labels.roll(1)
    torch.testing.assert_close(loss(one_hot), loss(labels), rtol=1e-5, atol=0)
    if name not in ("pgdat", "iat"):  # whose attacks depend on the labels
        blend = 0.3 * one_hot + 0.7 * one_hot.roll(1, 0)
        torch.testing.assert_close(loss(blend), 0.3 * loss(labels) + 0.7 * loss(others), rtol=1e-5, atol=0)


@pytest.mark.parametrize("kind", [fa.PGDAT, fa.TRADES, partial(fa.IAT, 10), partial(fa.AugRmixAT, 10)])
def test_an_attack_is_passed_in(kind):
    class Brightening(fa.Attack):
        def search(self, model, images, labels, draws):
            seen.append(labels)
            return images + 1

    seen, (images, labels) = [], batch()
    assert kind(attack=Brightening(0.1))(seeded(with_bn), images, labels).isfinite()
    torch.testing.assert_close(seen, [labels])
    with pytest.raises(ValueError, match="give eps to it"):
        kind(attack=Brightening(), eps=0.1)
