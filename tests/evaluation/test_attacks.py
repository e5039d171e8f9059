import copy
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastaug as fa
from bench.attack_strength import attack_strength
from fastaug.evaluation import describe
from fastaug.kernels.draws import Draws, derive_seed
from tests.evaluation.problems import (
    EPS,
    LINEAR,
    Linear,
    convnet,
    linear_run,
    problem,
    save_arrays,
    truly_robust,
)

IMAGES, LABELS, PATTERNS = problem()
DATA = IMAGES, LABELS


@pytest.fixture(scope="module")
def trained():
    return convnet(*DATA)


def cw_loss(logits, labels):
    own = F.one_hot(labels, logits.shape[1]).bool()
    return -(logits[own] - logits.masked_fill(own, -1e9).amax(1) + 50).relu().sum()


def ce_loss(logits, labels):
    return F.cross_entropy(logits, labels, reduction="sum")


def plain_attack(model, name, steps, step_size, loss):
    """The textbook loop in float64, from the starting points that the seed defines."""
    model, clean = copy.deepcopy(model).double().eval(), IMAGES.double() / 255
    points = clean
    if steps > 1:
        noise = Draws(derive_seed(0, name), torch.arange(len(clean))).child("PGD").uniform(clean[0].numel())
        points = (clean + EPS * (2 * noise.view(-1, 8, 8, 3).permute(0, 3, 1, 2) - 1)).clamp(0, 1)
    for _ in range(steps):
        points = points.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(loss(model(points), LABELS), points)
        points = (clean + (points + step_size * gradient.sign() - clean).clamp(-EPS, EPS)).clamp(0, 1)
    return points.detach().float()


def right(model, images):
    return (copy.deepcopy(model).eval()(images).argmax(1) == LABELS).numpy()


@pytest.mark.parametrize(
    "settings",
    [
        ("fgsm", 1, 0.031, ce_loss),
        ("pgd10", 10, 0.003, ce_loss),
        ("pgd20", 20, 0.003, ce_loss),
        ("cw20", 20, 0.003, cw_loss),
    ],
    ids=lambda settings: settings[0],
)
def test_each_paper_attack_breaks_the_images_that_a_plain_loop_breaks(trained, settings, device):
    name = settings[0]
    result = fa.evaluate(trained, DATA, measures=[name], device=device)
    expected = right(trained, plain_attack(trained, *settings))
    assert list(result.scores) == ["clean", name]
    assert result["clean"] == right(trained, IMAGES / 255).mean()
    assert 0.1 < expected.mean() < result["clean"] - 0.1
    assert np.array_equal(result.outcomes[name], expected)
    assert result[name] == expected.mean()


@pytest.mark.parametrize("measure", ["fgsm", "pgd10"])
def test_a_paper_attack_may_search_in_tf32_but_is_judged_without(trained, measure, device):
    passes = []  # over the whole batch: whether it has a gradient, and whether TF32 is allowed

    def note(_, inputs):
        if len(inputs[0]) == len(IMAGES):
            passes.append((inputs[0].requires_grad, torch.backends.cudnn.allow_tf32))

    model = copy.deepcopy(trained).to(device)
    model.register_forward_pre_hook(note)
    fa.evaluate(model, DATA, measures=[measure], batch_size=len(IMAGES))
    tf32 = device.type == "cuda" and torch.cuda.get_device_capability() >= (8, 0)
    clean = [(False, False)] * (tf32 or measure != "fgsm")  # or else FGSM's own pass serves
    assert passes == [*clean, *[(True, tf32)] * (1 if measure == "fgsm" else 10), (False, False)]


def test_transfer_tries_the_other_models_pgd10_examples(trained):
    other = convnet(*DATA, seed=1)
    result = fa.evaluate(trained, DATA, measures=["transfer", "pgd10"], transfer_from={"other": other})
    (transfer,) = result.transfer
    assert transfer.source == "other"
    assert transfer.score.accuracy == right(trained, plain_attack(other, "pgd10", 10, 0.003, ce_loss)).mean()
    assert result["pgd10"] < transfer.score.accuracy < result["clean"]


@pytest.mark.parametrize("classes", [2, 4])
def test_the_worst_case_of_a_linear_model_is_its_true_robustness(classes):
    images, labels, patterns = problem(classes=classes)
    model = Linear(patterns)
    truth = truly_robust(model, images, labels, EPS)
    alone = fa.evaluate(model, (images, labels), measures=["worst_case"], batch_size=48)
    together = fa.evaluate(model, (images, labels))
    assert np.array_equal(alone.outcomes["strong"], truth)
    assert 0.1 < together["worst_case"] == truth.mean() <= together["pgd20"] < together["clean"]
    assert together.worst_case_of == ["fgsm", "pgd10", "pgd20", "cw20", "strong"]
    assert together.masking == {}


def test_autoattack_finds_the_true_robustness_and_leaves_no_trace(extra):
    extra("pyautoattack")
    images, labels = IMAGES[:16], LABELS[:16]
    linear = Linear()
    model = nn.Sequential(nn.Conv2d(3, 4, 8), nn.Flatten()).to(memory_format=torch.channels_last)
    model[0].weight.data.copy_(PATTERNS)
    model[0].bias.data.copy_(linear.bias)
    generator = torch.get_rng_state()
    result = fa.evaluate(model, (images, labels), measures=["autoattack"])
    assert np.array_equal(result.outcomes["autoattack"], truly_robust(linear, images, labels, EPS))
    assert 0 < result["autoattack"] == result["worst_case"] < result["clean"]
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(torch.get_rng_state(), generator)


def test_autoattack_takes_a_randomised_model(extra):
    extra("pyautoattack")

    class Noisy(Linear):
        def forward(self, images):
            return super().forward(images) + torch.randn(len(images), 4)

    result = fa.evaluate(Noisy(), DATA, limit=8, eps=1e-6, measures=["autoattack"])
    assert result["autoattack"] == result["clean"] > 0.5


def test_autoattack_refuses_too_few_classes(extra):
    extra("pyautoattack")
    images, labels, patterns = problem(8, classes=3)
    with pytest.raises(ValueError, match="4 classes or more"):
        fa.evaluate(Linear(patterns), (images, labels), measures=["autoattack"])


class Rounding(Linear):
    """As fragile as `Linear`, but its gradient is zero."""

    def forward(self, images):
        return super().forward((images * 255).round() / 255)


def test_a_model_that_hides_its_gradient_is_flagged():
    result = fa.evaluate(Rounding(), DATA, transfer_from={"plain": Linear()})
    assert {"transfer_stronger", "worst_case_much_lower", "unbounded_attack_fails"} <= result.masking.keys()
    assert result["worst_case"] <= result.transfer[0].score.accuracy < result["pgd20"]
    assert "Signs of gradient masking" in describe(result)


def test_batch_size_changes_nothing_and_the_seed_changes_the_draws(trained):
    first, second = (fa.evaluate(trained, DATA, limit=60, batch_size=size) for size in (128, 23))
    assert first.to_json() == second.to_json()
    reseeded = fa.evaluate(trained, DATA, limit=60, measures=["occlusion"], seed=1)
    assert not np.array_equal(
        reseeded.outcomes["occlusion_untargeted"], first.outcomes["occlusion_untargeted"]
    )


def test_the_attack_strength_script(tmp_path, extra):
    extra("pyautoattack")
    run = linear_run(tmp_path / "run", save_arrays(tmp_path / "data.npz", *DATA), PATTERNS)
    out = tmp_path / "strength.json"
    attack_strength(run.folder, autoattack_limit=8, radius_limit=40, model=LINEAR, out=out)
    results = json.loads(out.read_text())
    assert list(results["checks"].values()) == [True, True, True]
    assert 0.1 < results["against_plain_loop"]["pgd20"] < results["against_plain_loop"]["clean"] - 0.1
    by_radius = list(results["by_eps"]["pgd20"].values())
    assert by_radius == sorted(by_radius, reverse=True) and by_radius[0] > 0.7
    assert not run.evaluation.exists()
