"""`fa.train` with a user's own model, method, optimiser and data."""

import copy
import os
import runpy
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file

import fastaug as fa
from fastaug.cli.main import main
from fastaug.training.signals import Stopped
from fastaug.training.step import TrainStep
from tests.methods.test_methods import as_fed
from tests.training.models import Remembering, batch, seeded, with_bn
from tests.training.test_trainer import ROOT, assert_same_run, metrics_of

LABELS = np.arange(24) % 2
IMAGES = (
    np.random.default_rng(0).integers(50, size=(24, 32, 32, 3)) + 200 * LABELS[:, None, None, None]
).astype("u1")
QUICK = {"hold_out": 0, "epochs": 3, "batch_size": 8, "device": "cpu"}
OPTIMIZERS = {
    "AdamW": partial(torch.optim.AdamW, lr=0.01),
    "fused Adam": partial(torch.optim.Adam, lr=0.01, fused=True),
    "RMSprop": partial(torch.optim.RMSprop, lr=0.01, momentum=0.5),
    "Adafactor": partial(torch.optim.Adafactor, lr=0.01),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_equals_the_optimisers_own_loop(name):
    model, (images, labels) = seeded(with_bn), batch()
    plain, step = copy.deepcopy(model), TrainStep(model, fa.AugMixJSD(0), OPTIMIZERS[name], precision="fp32")
    optimizer = OPTIMIZERS[name](plain.parameters())
    for number, rate in enumerate((1.0, 0.5, 0.25)):
        step(fed := as_fed(images, labels, 8 * number), rate)
        optimizer.param_groups[0]["lr"] = 0.01 * rate
        optimizer.zero_grad()
        fa.AugMixJSD(0)(plain, images, labels, draws=step.own_draws(fed).draws).backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_optimisers_and_the_methods_state_resume_exactly(name, tmp_path):
    def train(out, stop_at=None):
        method = Remembering(lambda step: step == stop_at and os.kill(os.getpid(), signal.SIGTERM))
        fa.train(
            (IMAGES, LABELS),
            model=seeded(with_bn, 2),
            method=method,
            optimizer=OPTIMIZERS[name],
            out=out,
            **QUICK,
        )
        return method

    whole = train(tmp_path / "whole")
    assert whole.visits.tolist() == [3] * 24 and whole.steps == 9 and whole.temperature != 1
    with pytest.raises(Stopped):
        train(tmp_path / "parts", stop_at=5)
    torch.testing.assert_close(train(tmp_path / "parts").state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


def test_a_model_is_trained_in_place_and_each_epoch_is_reported(tmp_path, capsys):
    model, seen = seeded(with_bn, 2), []
    dataset = torch.utils.data.TensorDataset(
        torch.from_numpy(IMAGES).permute(0, 3, 1, 2), torch.tensor(LABELS)
    )
    objects = {"model": model, "method": fa.TRADES(attack=fa.PGD(0.01, steps=1)), "on_epoch": seen.append}
    run = fa.train(
        dataset, validation=(IMAGES[:6], LABELS[:6]), out=tmp_path, **objects, **QUICK | {"epochs": 8}
    )
    assert seen == metrics_of(tmp_path) and seen[-1]["accuracy"] == 1
    assert (run.settings()["eps"], run.settings()["held_out"]) == (0.01, True)
    torch.testing.assert_close(fa.load_model(run, with_bn(2)).state_dict(), model.state_dict())
    with pytest.raises(ValueError, match="needs the code of its Sequential"):
        fa.load_model(run)
    assert main(["eval", str(tmp_path)]) == 1 and "--data" in capsys.readouterr().err
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "report")]) == 0


def test_other_objects_never_pass_for_a_finished_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = partial(fa.train, (IMAGES, LABELS), model="wrn-10-1", **QUICK | {"epochs": 1})
    assert train(method=fa.AugMixJSD(1)).folder != train(method=fa.AugMixJSD(1)).folder
    train(method=fa.AugMixJSD(1), out="run")
    with pytest.raises(ValueError, match="another method object"):
        train(method=fa.AugMixJSD(2), out="run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": torch.optim.Adam, "lr": 0.1}, "decides lr"),
        ({"optimizer": torch.optim.Adam([torch.zeros(1)])}, "must make an optimiser"),
        ({"optimizer": lambda _: torch.optim.Adam(with_bn().parameters())}, "not the model's"),
        ({"method": fa.PGDAT(), "eps": 0.1}, "decides eps"),
        ({"method": fa.PGDAT(), "steps": 3}, "no use for --steps"),
        ({"method": fa.PGDAT}, "an instance of Method"),
        ({"model": torch.nn.Sequential(with_bn(), torch.nn.Softmax(1))}, "returns probabilities"),
        ({"method": "simsiam", "transform": fa.Cutout(2)}, "takes no transform"),
    ],
)
def test_objects_that_cannot_serve_are_refused(options, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        fa.train(out=tmp_path / "run", limit=20, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kind", ["auxiliary logits", "one logit"])
def test_other_outputs_train(kind, tmp_path):
    model = (
        with_bn(1) if kind == "one logit" else torchvision.models.googlenet(num_classes=2, init_weights=False)
    )
    before = copy.deepcopy(next(model.parameters()))
    fa.train(
        (IMAGES[:8], LABELS[:8]), model=model, method="pgdat", steps=1, out=tmp_path, **QUICK | {"epochs": 1}
    )
    assert not torch.equal(next(model.parameters()), before)


def test_training_leaves_the_process_as_it_was(tmp_path, monkeypatch):
    cudnn, seen = torch.backends.cudnn, []
    monkeypatch.setattr(cudnn, "deterministic", True)
    cudnn.conv.fp32_precision = "tf32"  # the default, but said in the way that makes cudnn.flags raise

    def look(*_):
        seen.append((cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision))

    for precision in ("bf16", "fp32"):
        fa.train(
            method="standard",
            limit=10,
            epochs=1,
            precision=precision,
            on_epoch=look,
            out=tmp_path / precision,
        )
    look()
    assert seen == [(True, False, "tf32"), (True, False, "ieee"), (True, False, "tf32")]


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:6], y_test=LABELS[:6])
    monkeypatch.setattr(sys, "argv", ["own_method.py", "data.npz", "--epochs", "8", "--batch-size", "4"])
    path = Path(ROOT, "examples", "own_method.py")
    run = runpy.run_path(str(path))["run"]
    assert metrics_of(run.folder)[-1]["accuracy"] == 1 and "'confidence'" in capsys.readouterr().out
    assert load_file(run.checkpoint)["method.beliefs"].argmax(1).tolist() == LABELS.tolist()
    assert len(path.read_text().splitlines()) < 40
