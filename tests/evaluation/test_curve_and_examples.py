"""The worst case over several radii, attacks named on the command line, and saved examples."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

import fastaug as fa
from fastaug.cli.main import main
from fastaug.evaluation import read_evaluations
from tests.evaluation.problems import EPS, Linear, convnet, linear_run, problem, save_arrays, truly_robust
from tests.evaluation.test_runs import command

IMAGES, LABELS, PATTERNS = problem(60)


@pytest.fixture
def run(tmp_path):
    return linear_run(tmp_path / "a", save_arrays(tmp_path / "data.npz", IMAGES, LABELS), PATTERNS, epochs=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_curve_is_the_true_one_at_any_radii(seed):
    radii = np.random.default_rng(seed).uniform(0, 2 * EPS, 4).tolist()
    result = fa.evaluate(Linear(), (IMAGES, LABELS), measures=["worst_case"], radii=[*radii, 0, EPS])
    assert list(result.by_radius) == sorted([0, EPS, *radii])
    for radius, score in result.by_radius.items():
        assert score.accuracy == truly_robust(Linear(), IMAGES, LABELS, radius).mean()


def test_commands_add_to_one_curve_which_the_report_plots(run, tmp_path, capsys):
    assert command(run.folder, "--measures", "worst_case", "--radii", "2/255", "12/255") == 0
    assert (
        command(run.folder, "--measures", "worst_case", "--radii", "4/255", "--attacks", "fastaug:APGD") == 0
    )
    (stored,) = read_evaluations(run.evaluation)
    assert list(stored.by_radius) == [0, 2 / 255, 4 / 255, EPS, 12 / 255] and "APGD" in stored.worst_case_of
    assert "at each radius" in capsys.readouterr().out
    assert main(["report", str(run.folder), "--out", str(tmp_path / "report")]) == 0
    assert "levels of 255" in (tmp_path / "report" / "radii.svg").read_text()
    rows = list(csv.DictReader((tmp_path / "report" / "report.csv").read_text("utf-8-sig").splitlines()))
    curve = [float(row["percent"]) / 100 for row in rows if row["measure"] == "radius_worst_case"]
    assert curve == pytest.approx([each.accuracy for each in stored.by_radius.values()], abs=1e-5)
    assert [row["detail"] for row in rows if row["measure"] == "own_attack"] == ["APGD"]


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.02), ("l2", 0.2)])
@pytest.mark.parametrize("measures", [["worst_case"], ["fgsm", "cw20", "occlusion", "worst_case"]])
def test_saved_examples_are_in_the_ball_fool_the_model_and_explain_the_worst_case(
    measures, norm, eps, tmp_path
):
    model, path = convnet(IMAGES[:40], LABELS[:40]).eval(), tmp_path / "examples.npz"
    options = {"measures": measures, "norm": norm, "eps": eps, "radii": [3 * eps], "batch_size": 16}
    result = fa.evaluate(model, (IMAGES, LABELS), save_examples=path, **options)
    saved = {
        name: each if name == "attacks" else torch.from_numpy(each) for name, each in np.load(path).items()
    }
    assert 0 < len(saved["images"]) == round(60 * (result["clean"] - result["worst_case"]))
    assert torch.equal(saved["originals"], IMAGES[saved["indices"]] / 255)
    assert torch.equal(saved["labels"], LABELS[saved["indices"]])
    assert torch.equal(model(saved["images"]).argmax(1), saved["guesses"])
    assert (saved["guesses"] != saved["labels"]).all() and set(saved["attacks"]) <= {"fgsm", "cw20", "strong"}
    change = (saved["images"] - saved["originals"]).flatten(1)
    assert change.norm(dim=1, p=2 if norm == "l2" else torch.inf).max() <= eps + 1e-6


def test_a_run_that_was_measured_before_still_gives_examples(run, tmp_path):
    assert command(run.folder, "--measures", "pgd10") == 0
    assert command(run.folder, "--measures", "pgd10", "--save-examples", tmp_path / "found.npz") == 0
    assert set(np.load(tmp_path / "found.npz")["attacks"]) == {"pgd10"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--radii 8", "between 0 and 1"),
        ("--radii 0.01 --measures fgsm", "add worst_case"),
        ("--attacks nowhere:Attack", "cannot import the attack"),
        ("--attacks math:pi", "must be a fastaug.Attack"),
        ("--attacks fastaug:PGD fastaug.attacks.pgd:PGD", "two attacks"),
        ("--save-examples found.png", "must end in .npz"),
        ("--save-examples missing/found.npz", "a folder that exists"),
        ("--save-examples found.npz --measures clean", "no examples"),
    ],
)
def test_a_mistake_is_named_before_any_work(flags, words, run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert command(run.folder, *flags.split()) == 1 and words in capsys.readouterr().err
    assert not run.evaluation.exists() and not list(Path().glob("found*"))
