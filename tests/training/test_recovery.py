"""The robust curve, the best epoch, and what follows a collapse."""

import json
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import nn

import fastaug as fa
from fastaug.cli.main import main
from fastaug.pipelines.sources import synthetic
from fastaug.training import recovery, validation
from fastaug.training.data import OwnData, RunData
from fastaug.training.learner import Learner
from fastaug.training.settings.spec import resolve
from tests.training.models import seeded, with_bn
from tests.training.test_trainer import TROUBLED, assert_same_run, metrics_of, run_train


@contextmanager
def collapsing(at):
    """The guard's looks with these numbers see what a collapsed model shows."""
    looks = count()
    with patch.object(
        recovery, "survivors", lambda *_, attacks: [64, 60, 50, 0 if next(looks) in at else 45]
    ):
        yield


class Masking(nn.Module):
    """Right in a thin shell where FGSM's step ends, and at the clean grey; wrong wherever else PGD looks."""

    def __init__(self, eps, sound):
        super().__init__()
        self.eps, self.sound, self.unused = eps, sound, nn.Parameter(torch.zeros(()))

    def forward(self, images):
        distance = (images - 128 / 255 + 1e-6).abs().mean((1, 2, 3)) / self.eps
        lead = 2 - distance if self.sound else (distance - 0.5).abs() - 0.3
        return torch.stack([lead, 0 * lead + self.unused], 1)


@pytest.mark.parametrize("sound", [True, False])
def test_the_guard_tells_a_model_that_beats_only_one_step(sound, tmp_path, caplog):
    grey = torch.full((101, 3, 8, 8), 128, dtype=torch.uint8), torch.tensor([0] * 100 + [1])
    options = {"method": "pgdat", "steps": 1, "epochs": 1, "padding": 0, "hold_out": 0, "precision": "fp32"}
    run = fa.train(grey, model=Masking(0.031, sound), lr=1e-9, out=tmp_path, **options)
    (line,) = metrics_of(run.folder)
    assert (line["robust_accuracy"] > 0.9, line.get("attack_steps")) == (
        (True, None) if sound else (False, 10)
    )
    assert caplog.text.count("It is repeated") == 4 * (not sound)
    assert ("may have collapsed" in caplog.text) != sound


def test_a_collapsed_epoch_leaves_no_trace_but_a_stronger_attack(tmp_path):
    with collapsing(at=[0]):
        assert run_train(tmp_path / "recovered", "--optimizer", "muon", "--average", "0.9") == 0
    assert run_train(tmp_path / "strong", "--optimizer", "muon", "--average", "0.9", "--steps", "4") == 0
    assert [line["attack_steps"] for line in metrics_of(tmp_path / "recovered")] == [4, 4, 4]
    found, expected = (
        fa.load_model(tmp_path / name, TROUBLED).state_dict() for name in ("recovered", "strong")
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("stop_at", "looks_before"), [(6, 1), (10, 2), (15, 3)])
def test_a_stop_before_during_or_after_the_repeat_resumes_exactly(
    stop_at, looks_before, tmp_path, monkeypatch
):
    with collapsing(at=[1]):
        assert run_train(tmp_path / "whole") == 0
    with collapsing(at=[1]), monkeypatch.context() as troubled:
        troubled.setenv("TROUBLE", f"SIGTERM {stop_at} 0")
        assert run_train(tmp_path / "parts") == 143
    with collapsing(at=[1 - looks_before]):
        assert run_train(tmp_path / "parts") == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


@pytest.mark.parametrize("options", [["--steps", "10"], ["--no-recover"]])
def test_the_papers_attack_is_never_changed_nor_one_that_must_stay(options, tmp_path, capsys):
    with collapsing(at=range(3)):
        assert run_train(tmp_path, *options) == 0
    assert capsys.readouterr().err.count("may have collapsed") == 1
    assert all("attack_steps" not in line for line in metrics_of(tmp_path))


def test_robust_accuracy_agrees_with_the_evaluations(tmp_path):
    options = {"method": "pgdat", "steps": 1, "eps": 0.01, "limit": 100, "batch_size": 10, "epochs": 10}
    run = fa.train(model=seeded(with_bn), optimizer="muon", precision="fp32", out=tmp_path, **options)
    model, line = fa.load_model(run, with_bn()), metrics_of(tmp_path)[-1]
    result = fa.evaluate(model, None, measures=["worst_case"], eps=0.01, limit=100)
    assert 0.05 < result["worst_case"] <= line["robust_accuracy"] < result["clean"] == line["accuracy"]
    assert not (tmp_path / "best").exists()  # those were the images of the final evaluation


@pytest.mark.parametrize("has_test_split", [True, False])
def test_the_images_that_choose_are_neither_trained_on_nor_evaluated(has_test_split):
    own = OwnData(None if has_test_split else synthetic.synthetic("train"))
    plain, fast = (RunData(resolve(fast=each, method="pgdat"), own) for each in (False, True))
    chosen, trained = (set(each.job.samples.tolist()) for each in (fast.for_attack(), fast.loader))
    assert fast.chooses and not plain.chooses and fast.validation.source is fast.loader.source
    assert chosen and not chosen & trained and chosen | trained == set(plain.loader.job.samples.tolist())
    assert fast.facts()["held_back"] == plain.facts()["held_back"]


@pytest.mark.parametrize("asked", [["--choose-on", "20"], ["--hold-out", "0.1"]])
def test_the_best_epoch_is_a_run_that_every_command_takes(asked, tmp_path, monkeypatch, capsys):
    robust, weights, take_step = iter([2, 5, 3]), {}, Learner.take_step

    def noting(learner, batch, number):
        loss = take_step(learner, batch, number)
        weights[number] = {name: each.clone() for name, each in learner.model.state_dict().items()}
        return loss

    monkeypatch.setattr(Learner, "take_step", noting)
    monkeypatch.setattr(validation, "survivors", lambda *_: [10, 9, 8, next(robust)])
    run = tmp_path / "run"
    assert run_train(run, *asked) == 0
    assert "The best epoch was 2" in capsys.readouterr().err
    for folder, step in ((run / "best", 7), (run, 11)):
        torch.testing.assert_close(
            fa.load_model(folder, TROUBLED).state_dict(), weights[step], rtol=0, atol=0
        )
    assert main(["eval", str(run / "best"), "--model", TROUBLED, "--limit", "20", "--measures", "fgsm"]) == 0
    assert json.loads((run / "best" / "eval.json").read_text())["setting"]["split"] == "test"
    assert main(["report", str(run), str(run / "best"), "--out", str(tmp_path / "report")]) == 0
    page = (tmp_path / "report" / "report.html").read_text()
    assert "run/best" in page and "Accuracy under attack (%)" in page and "unfinished" not in page


@pytest.mark.parametrize(
    ("sizes", "epochs", "chosen"),
    [
        ((450, 50), [(0.9, 0.9), (0.902, 0.898), (0.95, 0.83), (0.96, 0.8)], 3),
        ((250, 250), [(0.52, 0.49), (0.85, 0.4)], 2),
        ((450, 50), [(0.9, 0.9), (0.91, 0.7), (0.88, 0.75)], 2),  # none has learnt
        ((9, 1), [(0.9, 0.9), (1.0, 0.8), (1.0, 0.7)], 2),
        ((50,) * 10, [(0.3, 0.22), (0.55, 0.2)], 1),
    ],
)
def test_an_epoch_that_only_guesses_is_not_the_best(sizes, epochs, chosen):
    least = validation.accuracy_beyond_guessing(np.repeat(range(len(sizes)), sizes))
    lines = [{"epoch": n, "accuracy": a, "robust_accuracy": r} for n, (a, r) in enumerate(epochs, 1)]
    assert validation.best_epoch(lines, least) == chosen


def test_a_run_on_imbalanced_classes_keeps_an_epoch_that_has_learnt(tmp_path, monkeypatch):
    counts = iter([[100, 90, 90, 90], [100, 100, 85, 80], [100, 100, 85, 75]])
    monkeypatch.setattr(validation, "survivors", lambda *_: next(counts))
    data = torch.utils.data.TensorDataset(torch.rand(200, 3, 8, 8), (torch.arange(200) < 20).long())
    run = fa.train(data, model=TROUBLED, method="pgdat", choose_on=20, epochs=3, out=tmp_path)
    assert run.best.settings()["chosen_epoch"] == 2
