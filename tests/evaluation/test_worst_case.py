import json

import numpy as np
import pytest
import torch
from torch import nn

import fastaug as fa
from bench import published_models
from bench.against_autoattack import against_autoattack, measured
from bench.published_models import mnist, published_model
from fastaug.attacks.ball import Ball
from fastaug.evaluation import Evaluation, describe, evaluate_runs, read_evaluations
from fastaug.evaluation.measures import strong
from fastaug.evaluation.measures.trials import ANY_CLASS, Phase, Trial
from fastaug.evaluation.network import Network
from fastaug.evaluation.samples import Chunk
from tests.evaluation.problems import EPS, LINEAR, Linear, linear_run, problem, save_arrays, truly_robust

IMAGES, LABELS, PATTERNS = problem(120)
DATA = IMAGES, LABELS
needs_published_models = pytest.mark.skipif(
    not published_models.folder().is_dir(), reason="set FASTAUG_TEST_SUBJECTS to the published models' folder"
)


def distances(model, images, labels):
    """From each image to the nearest plane on which a linear model's label ties with another class."""
    weight, logits = model.weight.detach().double(), model(images / 255).detach().double()
    margins = (logits.gather(1, labels[:, None]) - logits) / (weight[labels, None] - weight).norm(dim=2)
    return margins.scatter(1, labels[:, None], torch.inf).amin(1).numpy()


def test_in_l2_it_is_a_linear_models_true_robustness_and_is_stored_as_such():
    result = fa.evaluate(Linear(), DATA, eps=0.4, norm="l2")
    assert np.array_equal(result.outcomes["strong"], distances(Linear(), *DATA) > 0.4)
    assert 0.1 < result["worst_case"] <= result["pgd20"] < result["clean"] - 0.1 and not result.masking
    assert Evaluation.from_json(result.to_json()).setting.norm == "l2" and "L2" in describe(result)
    assert "norm" not in fa.evaluate(Linear(), DATA, measures=[]).to_json()["setting"]
    wide = fa.evaluate(Linear(), DATA, measures=["fgsm"], eps=3, norm="l2")
    assert Evaluation.from_json(wide.to_json()) == wide


def test_it_finds_an_unlikely_class_that_lies_near():
    images, labels, patterns = problem(200, classes=10)
    model = Linear(patterns * torch.linspace(0.5, 3, 10)[:, None, None, None])
    result = fa.evaluate(model, (images, labels), measures=["worst_case"], batch_size=50)
    assert np.array_equal(result.outcomes["strong"], truly_robust(model, images, labels, EPS))


def test_an_ordinary_model_takes_a_fiftieth_of_autoattacks_passes(tmp_path, extra):
    extra("pyautoattack")
    images, labels, patterns = problem(128, classes=10)
    run = linear_run(tmp_path / "run", save_arrays(tmp_path / "data.npz", images, labels), patterns, eps=0.01)
    results = against_autoattack(str(run.folder), model=LINEAR, out=tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == results
    assert results["autoattack"]["alone_broke"] == 0 and results["worst_case"]["masking"] == []
    assert results["saving"]["passes"] > 50


class WrongIn16Bits(Linear):
    def forward(self, images):
        return super().forward(images).roll(int(torch.is_autocast_enabled("cpu")), 1)


def test_an_error_that_only_16_bits_make_breaks_no_image():
    batch = Chunk(IMAGES / 255, LABELS, torch.arange(120))
    trial = Trial(
        Network(WrongIn16Bits()),
        batch,
        torch.full((120,), ANY_CLASS),
        Ball(batch.images, 0.001, "linf"),
        "bf16",
    )
    broken = trial.run((Phase("cosine", 10),), None)[:, 1].isposinf().numpy()
    assert not (broken & truly_robust(Linear(), *DATA, 0.001)).any()
    result = fa.evaluate(WrongIn16Bits(), DATA, measures=["worst_case"])
    assert np.array_equal(result.outcomes["strong"], truly_robust(Linear(), *DATA, EPS))


def test_a_constant_model_costs_no_long_search():
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 4))
    model[1].bias.data[0] = 100
    result = fa.evaluate(model, DATA, measures=["worst_case"])
    assert result["worst_case"] == 0.25 and "gradients_mislead" not in result.masking


def test_a_stored_worst_case_of_the_older_attack_is_labelled_and_measured_again(tmp_path):
    run = linear_run(tmp_path / "run", save_arrays(tmp_path / "data.npz", *DATA), PATTERNS)
    evaluate_runs([run.folder], measures=["worst_case"], model=LINEAR)
    stored = json.loads(run.evaluation.read_text())
    del stored["outcomes"]["pilot"]
    stored["outcomes"]["strong"] = stored["outcomes"]["clean"]
    run.evaluation.write_text(json.dumps(stored))
    assert read_evaluations(run.evaluation)[0].worst_case_of == ["old_strong"]
    (kept,) = evaluate_runs([run.folder], measures=["fgsm"], model=LINEAR)
    assert "weaker attack of an earlier release" in describe(kept)
    (new,) = evaluate_runs([run.folder], measures=["worst_case"], model=LINEAR)
    assert new["worst_case"] == truly_robust(Linear(), *DATA, EPS).mean()
    assert new.worst_case_of == ["fgsm", "strong"] and "earlier release" not in describe(new)


def test_a_users_attack_is_scored_and_joins_the_worst_case():
    class Darken(fa.Attack):
        def search(self, model, images, labels, draws):
            return images - 1

    result = fa.evaluate(Linear(), DATA, measures=[], attacks={"dark": Darken(0.2)})
    right = Linear()((IMAGES / 255 - 0.2).clamp(0, 1)).argmax(1) == LABELS
    assert result["dark"] == right.double().mean() and result.setting.eps == 0.2
    assert "dark" in describe(result) and list(result.by_class["0"]) == ["clean", "dark"]
    both = fa.evaluate(Linear(), DATA, measures=["worst_case"], attacks={"mine": fa.APGD(steps=5)})
    assert both.worst_case_of == ["strong", "mine"] and both["worst_case"] <= both["mine"] < both["clean"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm": "l2"}, "no default radius"),
        ({"norm": "l1"}, "choose from linf, l2"),
        ({"attacks": [fa.PGD()]}, "must map names"),
        ({"attacks": {"pgd20": fa.PGD()}}, "built-in"),
        ({"attacks": {"mine": len}}, "must be a fastaug.Attack"),
        ({"attacks": {"mine": fa.PGD(0.1)}, "eps": 0.03}, "give both the same"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fa.evaluate(Linear(), DATA, **options)


@needs_published_models
def test_the_certified_model_stays_above_its_certificate_at_the_ordinary_cost():
    model = published_model("mnist-certified")
    survivors, figures = measured(
        model, lambda: fa.evaluate(model, mnist(300), measures=["worst_case"], eps=0.1).outcomes["strong"]
    )
    assert 0.942 <= figures["accuracy"] < 0.98 and figures["passes"] < 150 * survivors.sum()


@needs_published_models
def test_the_pilot_sees_that_the_trades_models_gradients_mislead(monkeypatch):
    monkeypatch.setattr(strong, "_ESCALATED", ())  # which would take half a minute
    result = fa.evaluate(published_model("mnist-trades"), mnist(40), measures=["worst_case"], eps=0.3)
    assert "gradients_mislead" in result.masking and "longer search" in describe(result)
