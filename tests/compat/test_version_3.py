"""A fast run in format 3, stopped inside an epoch after a recovery. The files in v3/ are never made again."""

import json
import shutil
from pathlib import Path

import torch

import fastaug as fa
from fastaug.cli.main import main
from tests.compat import seeded

FILES, MODEL = Path(__file__).parent / "v3", "tests.training.models:with_bn"


def test_its_best_epoch_opens_and_the_run_ends_as_it_would_have(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected, images = json.loads((FILES / "run.json").read_text()), seeded.batch()[0][:4] / 255
    (folder,) = Path(shutil.copytree(FILES / "stopped", "runs")).iterdir()
    assert torch.equal(fa.load_model(folder / "best", MODEL)(images), fa.load_model(folder, MODEL)(images))
    assert main(["train", *expected["command"].split()]) == 0
    assert list(Path("runs").iterdir()) == [folder]
    assert json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["attack_steps"] == 2
    logits = fa.load_model(folder, MODEL)(images)
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), rtol=0, atol=1e-3)
