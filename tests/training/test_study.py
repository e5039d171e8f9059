import json

import numpy as np

from fastaug.cli.main import main
from fastaug.training.settings.recipes import RECIPES, Recipe
from tests.training.test_trainer import contents


def test_a_study_trains_evaluates_reports_and_resumes(extra, tmp_path, monkeypatch):
    extra("imagecorruptions")
    generator = np.random.default_rng(0)
    splits = {"x_train": 16, "x_test": 4}
    arrays = {
        name: generator.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        for name, count in splits.items()
    }
    np.savez(tmp_path / "data.npz", **arrays, y_train=np.arange(16) % 4, y_test=np.arange(4))
    rows = {name: RECIPES["small"].rows[name] for name in ("Mixup", "AugRmixAT-1-32")}
    options = {"data": str(tmp_path / "data.npz"), "model": "wrn-10-1", "epochs": 1}
    monkeypatch.setitem(RECIPES, "tiny", Recipe(options, rows, True, 4, 1))
    command = ["study", "tiny", "--out", str(out := tmp_path / "study"), "--steps", "1"]
    assert main(command) == 0

    config = json.loads((out / "AugRmixAT-1-32" / "config.json").read_text())
    assert (config["method"], config["lambda2"], config["steps"], config["epochs"]) == ("augrmixat", 32, 1, 1)
    evaluation = json.loads((out / "Mixup" / "eval.json").read_text())
    assert {"clean", "pgd20", "worst_case", "occlusion", "mce"} <= evaluation.keys()
    assert [each["source"] for each in evaluation["transfer"]] == ["AugRmixAT-1-32"]
    assert "AugRmixAT-1-32" in (out / "report.html").read_text()
    before = contents(out / "Mixup")
    assert main(command) == 0 and contents(out / "Mixup") == before


def test_wrong_corruptions_are_refused_before_training(tmp_path, capsys):
    np.savez(data := tmp_path / "data.npz", images=np.zeros((4, 32, 32, 3), np.uint8), labels=np.arange(4))
    options = ["--data", data, "--corruptions", tmp_path / "none", "--out", tmp_path / "out"]
    assert main(["study", "cifar10", *map(str, options)]) == 1
    assert "none does not exist" in capsys.readouterr().err and not (tmp_path / "out").exists()
