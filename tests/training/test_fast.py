"""`--fast`, and the options that it is made of."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import fastaug as fa
from fastaug.cli.main import main
from fastaug.pipelines.sources import synthetic
from fastaug.training.cuda_graphs import WARM_UP_CALLS
from fastaug.training.data import OwnData, RunData
from fastaug.training.learner import cudnn_set
from fastaug.training.settings.spec import resolve
from fastaug.training.step import TrainStep
from tests.methods.test_methods import as_fed, later
from tests.training.models import batch, seeded, with_bn
from tests.training.test_trainer import assert_same_run, metrics_of, run_train

BN_FREE = ["--model", "tests.training.models:without_bn", "--precision", "fp32"]


@pytest.mark.parametrize("method", ["augrmixat", "trades", "pgdat"])
def test_a_fast_run_becomes_robust_and_its_config_repeats_it(method, tmp_path, capsys):
    small = ["--method", method, "--limit", "400", "--epochs", "4", "--batch-size", "16", "--choose-on", "40"]
    assert main(["train", "--fast", *small, "--eps", "4/255", "--out", str(tmp_path)]) == 0
    assert "will take about" in capsys.readouterr().err
    assert json.loads((tmp_path / "eval.json").read_text())["pgd20"] > 0.3
    first = resolve(fast=True, method=method, limit=400, epochs=4, batch_size=16, eps="4/255")
    assert main(["train", "--config", str(tmp_path / "config.toml"), "--out", str(tmp_path)]) == 0
    assert "Resuming: 100 of 100" in capsys.readouterr().err and first.optimizer.optimizer == "muon"


def test_flags_stand_against_fast_and_fast_against_a_recipe():
    spec = resolve(recipe="cifar100", fast=True)
    assert (spec.optimizer.epochs, spec.optimizer.lr, spec.attack.steps, spec.data.padding) == (5, 0.03, 1, 0)
    spec = resolve(recipe="cifar100", fast=True, optimizer="sgd", steps=2, epochs=30, hold_out=0)
    assert (spec.optimizer.lr, spec.optimizer.weight_decay, spec.data.padding, spec.data.choose_on) == (
        0.1,
        5e-4,
        4,
        0,
    )
    assert spec.attack.step_size == resolve(steps=2).attack.step_size


def test_models_of_one_size_or_with_weights_get_no_lessons_that_would_harm_them(tmp_path):
    assert resolve(fast=True, model="timm:vit_tiny_patch16_224").lessons.small_until == 0
    tuning = resolve(fast=True, model="timm:resnet18.a1_in1k", pretrained=True, method="trades")
    assert (tuning.optimizer.optimizer, tuning.lessons.clean_until, tuning.attack.steps) == ("adamw", 0, 2)
    assert run_train(tmp_path, "--fast", "--model", "wrn-10-1", "--epochs", "1") == 0
    assert resolve(init=tmp_path).lessons == resolve().lessons


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "standard", "fast": True}, "no use for --fast"),
        ({"method": "simsiam", "label_smoothing": 0.1}, "no use for --label-smoothing"),
        ({"method": fa.TRADES(), "label_smoothing": 0.1}, "no use for --label-smoothing"),
        ({"method": fa.TRADES(), "norm": "l2"}, "attack decides norm"),
        ({"extra_share": 0.3}, "needs --extra-data"),
        ({"optimizer": "muon", "nesterov": True}, "needs --optimizer sgd"),
        ({"size": 224, "padding": 2}, "needs small images"),
        ({"norm": "l2"}, "no default radius"),
        ({"eps": 8}, "between 0 and 1"),
        ({"clean_until": 1}, "no attack at all"),
        ({"limit": 3, "accumulate": 4}, "fewer training images"),
        ({"choose_on": 9, "validation": batch()}, "not both"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(options, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        fa.train(out=tmp_path, **options)


def test_an_l2_run_is_evaluated_in_its_norm(tmp_path):
    assert run_train(tmp_path, "--fast", "--norm", "l2", "--eps", "1.5", "--epochs", "1") == 0
    setting = json.loads((tmp_path / "eval.json").read_text())["setting"]
    assert (setting["norm"], setting["eps"]) == ("l2", 1.5)


@pytest.mark.parametrize("method", ["trades", "standard"])
def test_accumulating_equals_a_larger_batch(method, tmp_path):
    assert run_train(tmp_path / "large", *BN_FREE, "--method", method) == 0
    assert (
        run_train(tmp_path / "parts", *BN_FREE, "--method", method, "--batch-size", "4", "--accumulate", "4")
        == 0
    )
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("parts", "large"))
    )
    assert metrics_of(tmp_path / "parts")[-1]["loss"] == pytest.approx(
        metrics_of(tmp_path / "large")[-1]["loss"]
    )


@pytest.mark.parametrize("method", ["fixmatch", "simsiam", "dualaug"])
def test_methods_with_several_views_or_own_figures_accumulate(method, tmp_path):
    options = {"probe_epochs": 1} if method == "simsiam" else {"selection": "detector"}
    fa.train(method=method, limit=28, batch_size=2, accumulate=2, epochs=1, size=8, out=tmp_path, **options)
    assert {"similarity", "heavy_kept"} & metrics_of(tmp_path)[0].keys()


def test_the_average_is_what_a_run_keeps(tmp_path):
    assert run_train(tmp_path, "--average", "0.5") == 0
    kept, state = load_file(tmp_path / "model.safetensors"), load_file(tmp_path / "checkpoint.safetensors")
    assert torch.equal(kept["0.weight"], state["average.0.weight"])
    assert not torch.equal(kept["0.weight"], state["model.0.weight"])


def generated(path, count=50, side=16):
    """As diffusion models' samples are published: labels are numbers. Each image shows its label."""
    labels = np.arange(count) % 10
    np.savez(path, image=np.full((count, side, side, 3), labels[:, None, None, None], np.uint8), label=labels)
    return str(path)


def test_extra_images_take_their_share_of_each_pass(tmp_path):
    options = {"extra_share": 0.75, "batch_size": 8, "accumulate": 2, "limit": 20, "padding": 0}
    data = RunData(resolve(extra_data=generated(tmp_path / "1m.npz"), **options), OwnData())
    own, (_, labels) = len(data.loader.source), synthetic.synthetic("train")
    batches = list(data.feed.batches(0))
    assert len(batches) == 5 and data.shape.samples == own + 50
    for each in batches:
        is_extra = each.indices >= own
        assert is_extra.view(2, 8).sum(1).tolist() == [6, 6]
        assert torch.equal(each.labels[~is_extra], labels[each.indices[~is_extra]])
        assert torch.equal((255 * each.images[is_extra, 0, 0, 0]).round().long(), each.labels[is_extra])
    assert len(torch.cat([each.indices for each in batches[:4]]).unique()) == 64


def test_extra_images_that_do_not_fit_or_have_changed_are_refused(tmp_path, capsys):
    extra = ["--extra-data", generated(tmp_path / "extra.npz", side=20), "--epochs", "1"]
    assert run_train(tmp_path / "run", *extra) == 1 and "--size makes" in capsys.readouterr().err
    generated(tmp_path / "extra.npz")
    assert (
        run_train(tmp_path / "run", *extra, "--extra-share", "1") == 1
        and "no room" in capsys.readouterr().err
    )
    assert run_train(tmp_path / "run", *extra) == 0
    generated(tmp_path / "extra.npz", count=60)
    assert run_train(tmp_path / "run", *extra) == 1 and "data has changed" in capsys.readouterr().err


@pytest.mark.parametrize("stop_at", [5, 27, 45])
def test_every_ingredient_together_resumes_exactly(stop_at, tmp_path, monkeypatch):
    options = [
        *(
            "--fast",
            "--small-until",
            "0.6",
            "--average",
            "0.9",
            "--label-smoothing",
            "0.1",
            "--precision",
            "fp16",
        ),
        *("--batch-size", "8", "--accumulate", "2", "--extra-data", generated(tmp_path / "extra.npz")),
    ]
    assert run_train(tmp_path / "whole", *options) == 0
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", f"SIGTERM {stop_at} 0")
        assert run_train(tmp_path / "parts", *options) == 143
    assert run_train(tmp_path / "parts", *options) == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")
    assert (
        len({(tmp_path / name / "best" / "model.safetensors").read_bytes() for name in ("parts", "whole")})
        == 1
    )


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_every_ingredient_is_captured_and_the_radius_grows_inside_a_graph(precision):
    def losses(graphs):
        lessons, attack = fa.Curriculum(1 / 3, 2 / 3, 1 / 3), fa.PGD(0.2, steps=1)
        method = fa.AugRmixAT(
            10, 1, 32, attack=attack, augmix_every=2, curriculum=lessons, label_smoothing=0.1
        )
        step = TrainStep(
            seeded(with_bn).cuda(), method, fa.Muon, precision=precision, accumulate=2, graphs=graphs
        )
        fed, steps, seen = as_fed(*batch(device="cuda")), 3 * (WARM_UP_CALLS + 3), []
        for number in range(steps):
            method.progress = number / steps
            seen.append(step(later(fed, number), 1 - number / steps))
        return torch.stack(seen)

    with cudnn_set(deterministic=True):
        torch.testing.assert_close(losses(graphs=True), losses(graphs=False), rtol=1e-4, atol=0)


@pytest.mark.gpu
def test_a_fast_run_on_a_gpu_keeps_its_graphs_through_a_collapse(tmp_path):
    from tests.training.test_recovery import collapsing

    with collapsing(at=[0]):
        run = fa.train(
            fast=True, method="pgdat", limit=48, size=8, batch_size=4, epochs=2, device="cuda", out=tmp_path
        )
    assert run.settings()["graphs"] and metrics_of(tmp_path)[-1]["attack_steps"] == 2
