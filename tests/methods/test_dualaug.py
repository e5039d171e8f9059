import copy
import json

import numpy as np
import pytest
import torch
from scipy.special import softmax

import fastaug as fa
from fastaug.kernels.draws import Draws
from fastaug.pipelines.sources import synthetic
from fastaug.training.optimizer import SCHEDULES
from fastaug.training.settings.recipes import RECIPES
from fastaug.training.settings.spec import resolve
from tests.methods.test_methods import method_named
from tests.training.models import batch, seeded, with_bn
from tests.training.test_trainer import assert_same_run, metrics_of, run_train


def both_views(images, **options):
    """What DualAug chooses between, from the selections that do not score."""
    return [
        fa.DualAug(fa.RandAugment(), selection=selection, seed=0, **options)(None, images)
        for selection in ("basic", "heavy")
    ]


@pytest.mark.parametrize(("sigmas", "temperature"), [(1, 1000), (0, 1), (-0.5, 10), (2, 1000)])
def test_selection_equals_the_rule_in_float64(sigmas, temperature, device):
    model, images = seeded(with_bn).to(device), batch(64, device=device)[0]
    model[-1].weight.data *= 50
    before = copy.deepcopy(model.state_dict())
    dual = fa.DualAug(fa.RandAugment(), sigmas=sigmas, temperature=temperature, seed=0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        chosen = dual(model, images)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and not chosen.requires_grad and not dual.last.threshold.requires_grad

    views, exact = both_views(images), model.double().eval()
    basic, heavy = (softmax(exact(v.double()).detach().cpu().numpy() / temperature, 1).max(1) for v in views)
    kept = heavy >= basic.mean() - sigmas * basic.std(ddof=1)
    assert 0 < kept.sum() < len(kept) and np.array_equal(dual.last.kept.cpu(), kept)
    for image, keep, basic_view, heavy_view in zip(chosen, kept, *views, strict=True):
        assert torch.equal(image, heavy_view if keep else basic_view)


def test_scores_stay_fp32_under_autocast():
    dual = fa.DualAug(seed=0)
    with torch.autocast("cpu", torch.bfloat16):
        dual(seeded(with_bn), batch(32)[0])
    assert dual.last.basic_scores.dtype == torch.float32 and len(dual.last.heavy_scores.unique()) > 16


def test_the_heavy_view_builds_on_the_basic_one_and_shares_its_cutout():
    images = batch()[0].clamp(0.1, 0.9).mul(255).round().byte()
    basic, heavy = both_views(images, extra=fa.Op("invert"))
    assert basic.dtype == torch.uint8 and torch.equal(heavy, 255 - basic)
    cut_basic, cut_heavy = both_views(images, extra=fa.Op("invert"), finish=fa.Cutout(4))
    hole = (cut_basic != basic) | (cut_heavy != heavy)
    assert hole.flatten(1).any(1).all() and not cut_basic[hole].any() and not cut_heavy[hole].any()


def test_warm_up_skips_the_scoring():
    model, images = seeded(with_bn), batch()[0]
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))
    dual = fa.DualAug(fa.RandAugment(), seed=0)
    assert torch.equal(dual(model, images, progress=0.19), both_views(images)[0])
    assert not calls and not dual.last.kept.any()
    dual(model, images, progress=0.2)
    assert len(calls) == 2


def test_one_image_no_image_a_random_choice_and_a_fixed_scorer():
    model, images = seeded(with_bn), batch(1000, side=4)[0]
    dual = fa.DualAug()
    assert dual(model, images[:1]).shape == (1, 3, 4, 4) and dual.last.threshold == dual.last.basic_scores
    assert dual(model, images[:0]).shape == (0, 3, 4, 4)
    random = fa.DualAug(selection="random", seed=0)
    random(None, images)
    assert random.last.kept.float().mean() == pytest.approx(0.5, abs=0.05)
    assert torch.equal(fa.DualAug(scorer=model, seed=0)(None, images), fa.DualAug(seed=0)(model, images))


@pytest.mark.parametrize("heavy", ["magnitude", "types"])
def test_a_heavier_policy_shares_the_basic_crop(heavy):
    dual = method_named("dualaug", policy="randaugment", heavy=heavy, num_ops=1, cutout=0).dualaug
    views = dual.views(batch(256)[0], Draws(0, torch.arange(256)))
    same = (views[0] == views[1]).flatten(1).all(1).float().mean()
    assert 0 < same < 0.5  # only where both drew an op without a magnitude


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    options = {"policy": "none", "cutout": 0, "epochs": 3, "batch_size": 32, "limit": 2000, "warm_up": 0.6}
    return fa.train(method="dualaug", out=tmp_path_factory.mktemp("dualaug"), **options).folder


def test_a_run_logs_the_share_kept_and_its_scores(trained):
    first, _, last = metrics_of(trained)
    assert first["heavy_kept"] == 0 and 0.2 < last["heavy_kept"] < 1 and last["accuracy"] > 0.7
    scores = json.loads((trained / "scores.json").read_text())
    assert (scores["epoch"], len(scores["basic"]), len(scores["heavy"])) == (3, 512, 512)
    assert scores["threshold"][0] == pytest.approx(
        np.mean(first_batch := scores["basic"][:32]) - np.std(first_batch, ddof=1)
    )


def test_a_trained_model_rejects_destroyed_images(trained):
    model, images = fa.load_model(trained), synthetic.synthetic("test")[0] / 255
    noise = torch.rand(images.shape, generator=torch.Generator().manual_seed(0))
    others = {"mild": fa.RandAugment(1, 3, seed=0)(images), "black": torch.zeros_like(images), "noise": noise}
    rejected = {
        name: (~fa.DualAug().choose(model, images, view, None).kept).float().mean().item()
        for name, view in others.items()
    }
    assert min(rejected["black"], rejected["noise"]) > 2 * rejected["mild"]


@pytest.mark.parametrize(
    "options",
    [
        "--method dualaug",
        "--method augrmixat --selection detector",
        "--method fixmatch --selection detector --labels 10 --batch-size 3",
    ],
)
def test_resuming_is_exact(options, tmp_path, monkeypatch):
    assert run_train(tmp_path / "whole", *options.split()) == 0
    monkeypatch.setenv("TROUBLE", "SIGTERM 5 0")
    assert run_train(tmp_path / "parts", *options.split()) == 143
    monkeypatch.delenv("TROUBLE")
    assert run_train(tmp_path / "parts", *options.split()) == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
    assert metrics_of(tmp_path / "parts")[-1]["heavy_kept"] > 0


def test_a_scorer_and_a_policy_file_that_may_not_change(trained, tmp_path, capsys):
    policy = tmp_path / "policy.json"
    policy.write_text('{"sub_policies": [[["Invert", 0.5, 0.0]]]}')
    options = ["--method", "dualaug", "--policy", str(policy), "--scorer", str(trained)]
    assert run_train(tmp_path / "run", *options) == 0
    policy.write_text('{"sub_policies": [[["Invert", 0.6, 0.0]]]}')
    assert run_train(tmp_path / "run", *options) == 1 and "policy_sha256" in capsys.readouterr().err


@pytest.mark.parametrize("name", RECIPES)
def test_every_row_of_every_recipe_resolves(name):
    for row in RECIPES[name].rows.values():
        options = resolve(recipe=name, data="images", **row).options()
        assert options.items() >= {**RECIPES[name].options, **row, "data": options["data"]}.items()


def test_the_papers_settings():
    def settings(method, names):
        options = resolve(method=method, data="cifar10").options()
        return [options[name] for name in names.split()]

    assert settings("dualaug", "model epochs nesterov clip cutout") == ["wrn-28-10", 200, True, 5, 0.5]
    assert settings("fixmatch", "model labels batch_size lr selection") == [
        "wrn-28-2",
        4000,
        64,
        0.03,
        "basic",
    ]
    assert settings("fixmatch", "epochs")[0] * (50000 // 448) == pytest.approx(2**20, rel=1e-3)
    assert settings("simsiam", "epochs batch_size lr temperature") == [800, 512, 0.06, 1]
    rates = [0.8 * SCHEDULES["imagenet"](epoch / 270) for epoch in (0, 5, 89, 91, 181, 241)]
    assert rates == pytest.approx([0.1, 0.8, 0.8, 0.08, 0.008, 0.0008])
