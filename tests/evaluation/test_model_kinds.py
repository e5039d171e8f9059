"""Models as people have them, under `fa.PGD` and `fa.evaluate`. Each must fare as its plain twin does."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import GoogLeNetOutputs

import fastaug as fa
from fastaug.evaluation import describe
from fastaug.evaluation.network import weights_digest
from fastaug.models.outputs import logits_of
from tests.evaluation.problems import EPS, Linear, problem, truly_robust
from tests.torchscript import freeze, script, trace
from tests.training.models import seeded

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
IMAGES, LABELS, PATTERNS = problem(41, classes=2)
DATA, PIXELS = (IMAGES, LABELS), IMAGES / 255
PLAIN = Linear(PATTERNS / 4).eval()
OPTIONS = {"measures": ["pgd10", "worst_case"], "batch_size": 20, "device": "cpu"}  # the last batch is of one


class Then(nn.Module):
    def __init__(self, change, model=PLAIN):
        super().__init__()
        self.model, self.change = model, change

    def forward(self, images):
        return self.change(self.model(images))


def margin(logits):
    return logits[:, 1:] - logits[:, :1]


def exported(model, **options):
    return torch.export.export(model, (PIXELS[:6],), **options).module()


KINDS = {
    "one logit": lambda: Then(margin),
    "one logit, squeezed": lambda: Then(lambda z: margin(z).squeeze()),
    "two logits, squeezed": lambda: Then(torch.squeeze),
    "a pooled map": lambda: Then(lambda z: z[..., None, None]),
    "a sigmoid": lambda: Then(lambda z: margin(z).sigmoid()),
    "a softmax": lambda: Then(lambda z: z.softmax(1)),
    "a mean of softmaxes": lambda: Then(lambda z: (z.softmax(1) + z.softmax(1)) / 2),
    "a log-softmax": lambda: Then(lambda z: z.log_softmax(1)),
    "auxiliary logits": lambda: Then(lambda z: GoogLeNetOutputs(z, -z, -z)),
    "a mapping": lambda: Then(lambda z: {"features": -z, "logits": z}),
    "an object": lambda: Then(lambda z: SimpleNamespace(logits=z)),
    "a tuple of one": lambda: Then(lambda z: (z,)),
    "frozen": lambda: freeze(script(PLAIN)),
    "traced, with a sigmoid": lambda: trace(KINDS["a sigmoid"](), PIXELS),
    "exported": lambda: exported(PLAIN),
    "exported for any batch": lambda: exported(PLAIN, dynamic_shapes=({0: torch.export.Dim.AUTO},)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_fares_as_its_plain_twin(kind):
    model = KINDS[kind]()
    torch.testing.assert_close(fa.PGD(seed=0)(model, *DATA), fa.PGD(seed=0)(PLAIN, *DATA))
    assert (fa.PGD(seed=0)(model, PIXELS) == fa.PGD(seed=0)(PLAIN, PIXELS)).float().mean() > 0.95
    result = fa.evaluate(model, DATA, **OPTIONS)
    assert result.figures == fa.evaluate(PLAIN, DATA, **OPTIONS).figures
    assert 0 < result["worst_case"] == truly_robust(PLAIN, *DATA, EPS).mean() < result["clean"]


def with_bn():
    return nn.Sequential(nn.Conv2d(3, 2, 8), nn.BatchNorm2d(2), nn.Flatten())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Then(lambda z: (z, z)), "a tuple of 2 values"),
        (lambda: Then(lambda z: {"out": z}), "no 'logits' among 'out'"),
        (lambda: Then(lambda z: z.argmax(1)), "floats, not dtype torch.int64"),
        (lambda: Then(lambda z: z.mean(0)[None]), "logits of shape"),
        (lambda: Then(lambda z: (1000 * z).softmax(1)), "rounded to 0 and 1"),
        (lambda: Then(lambda z: (1000 * z).softmax(1).log()), "rounded to 0 and 1"),
        (lambda: Then(lambda z: margin(100 * z).sigmoid()), "rounded to 0 and 1"),
        (lambda: Then(torch.detach), "no gradient"),
        (lambda: trace(with_bn(), PIXELS, check_trace=False), "in training mode"),
        (lambda: exported(with_bn()), "in training mode"),
        (lambda: torch.export.export(PLAIN, (PIXELS,)), r"pass its \.module\(\)"),
    ],
)
def test_a_refusal_names_the_cause(build, message):
    model = build()
    for call in (lambda: fa.PGD()(model, *DATA), lambda: fa.evaluate(model, DATA, **OPTIONS)):
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_graphs_with_bn_in_eval_mode_and_scripts_in_either_are_taken():
    model = seeded(with_bn)
    expected, scripted = fa.PGD(seed=0)(model, *DATA), script(model)
    for graph in (scripted, trace(model.eval(), PIXELS), exported(model)):
        torch.testing.assert_close(fa.PGD(seed=0)(graph, *DATA), expected)


def test_one_column_that_may_be_a_probability_is_refused():
    with pytest.raises(ValueError, match="a probability or a logit"):
        fa.evaluate(Then(lambda z: (margin(z) + 0.5).clamp(0, 1)), DATA, **OPTIONS)


def test_saturated_probabilities_still_have_a_clean_accuracy():
    ours, plain = (fa.evaluate(m, DATA, measures=[]) for m in (Then(lambda z: (1e3 * z).softmax(1)), PLAIN))
    assert ours["clean"] == plain["clean"]


def test_attackers_are_told_apart_when_frozen_or_of_the_same_weights():
    first, second = (freeze(script(Linear(s * PATTERNS).eval())) for s in (1, -1))
    assert weights_digest(first) != weights_digest(second)
    attackers = {"same": Then(torch.clone), "opposite": Then(torch.neg)}
    same, opposite = fa.evaluate(PLAIN, DATA, measures=["transfer"], transfer_from=attackers).transfer
    assert same.score.accuracy < opposite.score.accuracy


def test_logits_are_read_without_waiting_and_widened():
    logits = logits_of({"logits": torch.empty(5, dtype=torch.float16, device="meta")})
    assert logits.shape == (5, 2) and logits.dtype == torch.float32


def test_a_hugging_face_model(extra):
    library = extra("transformers")
    config = library.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], num_labels=2)
    model = seeded(library.ResNetForImageClassification, config)
    twin = Then(lambda output: output.logits, model)
    assert torch.equal(fa.PGD(seed=0)(model, *DATA), fa.PGD(seed=0)(twin, *DATA))
    assert fa.evaluate(model, DATA, measures=["fgsm"]) == fa.evaluate(twin, DATA, measures=["fgsm"])


NOISES = {
    "torch": torch.randn_like,
    "numpy": lambda z: torch.from_numpy(np.random.randn(*z.shape)).float(),
    "python": lambda z: torch.tensor([random.gauss(0, 1) for _ in range(z.numel())]).view(z.shape),
}


@pytest.mark.parametrize("noise", NOISES)
def test_chance_does_not_pass_for_an_attack_on_a_randomised_model(noise):
    model, state = Then(lambda z: z + NOISES[noise](z)), (torch.get_rng_state(), random.getstate())
    result = fa.evaluate(model, DATA, eps=1e-6, measures=["pgd10", "worst_case"])
    assert 0.5 < result["clean"] == result["pgd10"] == result["worst_case"] < 1
    assert result.randomised and "randomised" in describe(result)
    assert torch.equal(torch.get_rng_state(), state[0]) and random.getstate() == state[1]
    other_batches = fa.evaluate(model, DATA, measures=[], batch_size=7)
    assert np.array_equal(other_batches.outcomes["clean"], result.outcomes["clean"])


def test_the_gradient_of_a_randomised_model_is_averaged():
    class Masked(nn.Module):
        def forward(self, images):
            return PLAIN(images * (torch.rand_like(images) < 0.5))

    attack = fa.PGD(steps=1, random_start=False)
    agreeing = seeded(attack, Masked(), *DATA) == attack(PLAIN, *DATA)
    assert agreeing.float().mean() > 0.99  # one pass would move half of the pixels


def test_a_model_with_a_generator_of_its_own_is_refused_for_attacks_only():
    generator = torch.Generator().manual_seed(0)
    model = Then(lambda z: z + torch.randn(z.shape, generator=generator))
    with pytest.raises(ValueError, match="randomised by a generator or a state of its own"):
        fa.evaluate(model, DATA)
    assert fa.evaluate(model, DATA, measures=["occlusion"])["clean"] > 0.5


@pytest.mark.parametrize(("kind", "loss"), [("one logit", None), ("one logit", "kl"), ("a mapping", None)])
def test_without_labels_both_of_two_classes_are_attacked(kind, loss):
    predicted = PLAIN(PIXELS).argmax(1)
    found = fa.PGD(loss=loss, seed=0)(KINDS[kind](), PIXELS)
    kept = (PLAIN(found).argmax(1) == predicted).numpy()
    assert np.array_equal(kept, truly_robust(PLAIN, IMAGES, predicted, EPS)) and not kept.all()
