import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastaug as fa
from fastaug.kernels.draws import Draws
from tests.training.models import Viewing, batch, seeded, with_bn, without_bn

LOSSES = ["kl", "ce", "cw"]


def published_pgd(model, images, labels, start, loss, eps=0.031, step_size=0.007, steps=10):
    """The loops of TRADES and of Madry et al., through autograd."""
    adversarial = start
    for _ in range(steps):
        logits = model(adversarial.requires_grad_())
        if loss == "kl":
            objective = F.kl_div(logits.log_softmax(1), model(images).softmax(1), reduction="sum")
        elif loss == "ce":
            objective = F.cross_entropy(logits, labels)
        else:
            rival = (logits - 1e4 * F.one_hot(labels, 10)).amax(1)
            objective = -(logits.gather(1, labels[:, None])[:, 0] - rival + 50).relu().sum()
        (gradient,) = torch.autograd.grad(objective, adversarial)
        adversarial = adversarial.detach() + step_size * gradient.sign()
        adversarial = torch.min(torch.max(adversarial, images - eps), images + eps).clamp(0, 1)
    return adversarial


def start_of(loss, images, draws):
    return fa.PGD(loss=loss)._start(images, draws.child("PGD"), loss)


@pytest.mark.parametrize("loss", LOSSES)
def test_equals_the_published_loop(loss, device):
    model = seeded(with_bn).double().to(device)
    images, labels = batch(device=device)
    images, draws = images.double(), Draws(1, torch.arange(8, device=device))
    ours = fa.PGD(loss=loss)(model, images, labels, draws=draws)
    expected = published_pgd(model.eval(), images, labels, start_of(loss, images, draws), loss)
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-12)


def test_starts_are_gaussian_and_uniform():
    grey, draws = torch.full((64, 3, 16, 16), 0.5), Draws(0, torch.arange(64))
    assert (start_of("kl", grey, draws) - 0.5).std() == pytest.approx(0.001, rel=0.02)
    uniform = start_of("ce", grey, draws) - 0.5
    assert uniform.std() == pytest.approx(0.031 / 3**0.5, rel=0.02)
    assert uniform.abs().max() <= 0.031 + 1e-7


@pytest.mark.parametrize("seed", range(6))
def test_stays_in_the_ball_and_the_range(seed):
    generator = torch.Generator().manual_seed(seed)
    eps, step_size = (0.3 * torch.rand(2, generator=generator)).tolist()
    images, labels = batch(count=seed + 1)
    before = images.clone()
    adversarial = fa.PGD(eps, step_size, 3, LOSSES[seed % 3])(seeded(with_bn), images, labels)
    assert 0 < (adversarial - images).abs().max() <= eps + 1e-7
    assert adversarial.min() >= 0 and adversarial.max() <= 1
    assert torch.equal(images, before) and not adversarial.requires_grad


@pytest.mark.parametrize("fails", [False, True])
def test_leaves_the_model_as_it_was(fails):
    model = seeded(with_bn)
    images, _ = batch()
    model(images).sum().backward()
    model[2].eval()
    model[0].bias.requires_grad_(False)
    before = copy.deepcopy(model.state_dict())
    gradients = [weight.grad.clone() for weight in model.parameters()]
    modes = [module.training for module in model.modules()]
    if fails:
        model[-1].register_forward_hook(lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fa.PGD()(model, images)
    else:
        fa.PGD()(model, images)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close([weight.grad for weight in model.parameters()], gradients, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == modes
    assert [weight.requires_grad for weight in model[0].parameters()] == [True, False]


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("loss", LOSSES)
def test_works_without_gradients_enabled(context, loss):
    model = seeded(with_bn)
    expected = fa.PGD(loss=loss, seed=0)(model, *batch())
    with context():
        assert torch.equal(fa.PGD(loss=loss, seed=0)(model, *batch()), expected)


def test_keeps_the_layout_that_a_model_needs():
    images, labels = batch(side=16)
    assert fa.PGD(steps=2)(Viewing(10), images.contiguous(), labels).is_contiguous()
    assert fa.PGD(steps=2)(without_bn(), images, labels).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("loss", ["kl", "ce"])
def test_fp16_is_as_strong_as_float64_on_a_confident_model(loss, device):
    model = seeded(without_bn).to(device)
    with torch.no_grad():
        model[-1].bias[0] += 25  # the other classes get e^-25, far below fp16's range
        model[-1].weight *= 4
    images = batch(count=32, device=device)[0]
    labels = torch.zeros(32, dtype=torch.int64, device=device)

    def damage(adversarial):
        with torch.no_grad():
            before, after = (
                model(each.float())[:, 1:].logsumexp(1) - model(each.float())[:, 0]
                for each in (images, adversarial)
            )
        return (after - before).abs().mean()

    with torch.autocast(device.type, torch.float16):
        half = fa.PGD(loss=loss, seed=0)(model, images, labels)
    exact = fa.PGD(loss=loss, seed=0)(copy.deepcopy(model).double(), images.double(), labels)
    assert damage(half) > 0.9 * damage(exact) > 0.01


def test_casts_each_weight_once_and_takes_no_weight_gradient():
    model = seeded(without_bn)
    with torch.profiler.profile(record_shapes=True) as profile, torch.autocast("cpu", torch.bfloat16):
        fa.PGD(steps=5, loss="ce")(model, *batch())
    casts = [event for event in profile.events() if event.name == "aten::_to_copy"]
    assert sum(event.input_shapes[0] == [8, 3, 3, 3] for event in casts) == 1
    backward = [event for event in profile.events() if event.name == "aten::convolution_backward"]
    assert [event.concrete_inputs[-1] for event in backward] == [[True, False, False]] * 5


def test_every_weight_learns_after_an_attack_under_one_autocast(device):
    model = seeded(with_bn).to(device)
    with torch.autocast(device.type, torch.float16):
        loss = fa.AugRmixAT(10, steps=2)(model, *batch(device=device))
    loss.backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())
    assert model[0].weight.grad.abs().sum() > 0


def test_takes_uint8_and_an_empty_batch():
    model, (images, labels) = seeded(with_bn), batch()
    from_levels = fa.PGD(seed=0)(model, (images * 255).round().byte())
    assert torch.equal(from_levels, fa.PGD(seed=0)(model, images))
    assert fa.PGD(loss="ce")(model, images[:0], labels[:0]).shape == (0, 3, 12, 12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: fa.PGD(eps=8), "pixels in \\[0, 1\\]"),
        (lambda x, y: fa.PGD(loss="l2"), "choose from kl, ce, cw"),
        (lambda x, y: fa.PGD(steps=0), "steps"),
        (lambda x, y: fa.PGD()(with_bn(), (x - 0.5) / 0.25), "normalise"),
        (lambda x, y: fa.PGD()(with_bn(), x[0]), "batch of shape"),
        (lambda x, y: fa.PGD(loss="ce")(with_bn(), x), "labels"),
        (lambda x, y: fa.PGD(loss="ce")(with_bn(), x, y + 10), "range 0 to 9"),
        (lambda x, y: fa.PGD()(nn.Identity(), x), "logits of shape"),
        (lambda x, y: fa.PGD()(lambda images: images, x), "nn.Module"),
        (lambda x, y: fa.AugRmixAT(12)(with_bn(), x, y), "num_classes"),
        (lambda x, y: fa.AugRmixAT(10)(with_bn(), x[:0], y[:0]), "empty"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*batch())


def test_a_wrong_range_is_refused_again(device):
    attack, model, images = fa.PGD(), with_bn().to(device), batch(device=device)[0]
    for _ in range(2):
        with pytest.raises(ValueError, match="range"):
            attack(model, images - 2)


def test_by_default_it_attacks_the_labels_if_there_are_any():
    model, (images, labels) = seeded(with_bn), batch()
    assert torch.equal(
        fa.PGD(seed=0)(model, images, labels), fa.PGD(loss="ce", seed=0)(model, images, labels)
    )
    assert torch.equal(fa.PGD(seed=0)(model, images), fa.PGD(loss="kl", seed=0)(model, images))


@pytest.mark.parametrize("eps", [1 / 255, 0.031, 0.3, 1])
@pytest.mark.parametrize("steps", [1, 2, 10, 100])
def test_the_default_step_reaches_the_worst_corner_for_a_linear_model(eps, steps):
    model, (images, labels) = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(432, 2))), batch()
    labels, weight = labels % 2, model[1].weight.detach()
    corner = (images + eps * (weight[1 - labels] - weight[labels]).sign().view(images.shape)).clamp(0, 1)
    torch.testing.assert_close(fa.PGD(eps, steps=steps, seed=0)(model, images, labels), corner)


def test_the_default_step_is_the_papers_and_follows_a_schedule():
    attack, fixed = fa.PGD(), fa.PGD(step_size=0.01)
    assert attack.step_size == 0.007
    attack.eps = fixed.eps = 0.062
    assert (attack.step_size, fixed.step_size) == (0.014, 0.01)


@pytest.mark.parametrize("loss", ["ce", "cw"])
def test_soft_labels_follow_autograd(loss):
    model, (images, labels) = seeded(with_bn).double().eval(), batch()
    images, hot = images.double(), F.one_hot(labels, 10).double()
    targets, attack = 0.7 * hot + 0.3 * hot.roll(3, 1), fa.PGD(0.03, 0.03, 1, loss, random_start=False)
    logits = model(images.requires_grad_())
    margins = (logits[:, None] - 1e4 * torch.eye(10)).amax(2) - logits
    objective = F.cross_entropy(logits, targets) if loss == "ce" else (targets * margins).sum()
    expected = (images + 0.03 * torch.autograd.grad(objective, images)[0].sign()).clamp(0, 1)
    torch.testing.assert_close(attack(model, images, targets), expected)
    assert torch.equal(attack(model, images, hot), attack(model, images, labels))


def test_it_makes_one_pass_for_each_step():
    model, passes = seeded(with_bn), []
    model.register_forward_hook(lambda *_: passes.append(1))
    fa.PGD(steps=3)(model, *batch())
    assert len(passes) == 3
