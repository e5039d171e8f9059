"""`fastaug predict` and `fastaug export`, against the run's model and the libraries that read the files."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

import fastaug as fa
from fastaug.cli.main import main
from fastaug.deployment import export
from tests.training.test_fine_tuning import write_photos

CLASSES = {"007": 5, "=1+1": 5, "猫, wild": 5}
WITHOUT_FASTAUG = """
import json, sys
sys.modules["fastaug"] = sys.modules["timm"] = None
import numpy as np, onnxruntime, torch
images = np.load("images.npy")
session = onnxruntime.InferenceSession("model.onnx")
np.save("onnx.npy", session.run(None, {"images": images})[0])
notes = {"fastaug.json": ""}
model = torch.export.load("model.pt2", extra_files=notes).module()
np.save("pt2.npy", model(torch.from_numpy(images)).detach())
assert json.loads(notes["fastaug.json"]) == json.loads(session.get_modelmeta().custom_metadata_map["fastaug"])
print(notes["fastaug.json"])
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), **CLASSES)


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    runs = {}

    def run_of(model):
        if model not in runs:
            options = {"method": "standard", "size": 32, "epochs": 2, "lr": 0.01, "device": "cpu"}
            runs[model] = fa.train(photos, model=model, out=tmp_path_factory.mktemp("run"), **options)
        return runs[model]

    return run_of


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_predictions_are_the_models_and_names_stay_text(trained, photos, tmp_path):
    run, out = trained("wrn-10-1"), tmp_path / "guesses.csv"
    assert main(["predict", str(run.folder), str(photos), "--out", str(out), "--batch-size", "4"]) == 0
    model, rows = fa.load_model(run), rows_of(out)
    transform = torchvision.transforms.Compose(
        [
            torchvision.transforms.Resize(32),
            torchvision.transforms.CenterCrop(32),
            torchvision.transforms.ToTensor(),
        ]
    )
    assert len({row["file"] for row in rows}) == 15 and '"007/0.png"' in out.read_text()
    for row in rows:
        assert not row["file"].startswith("=") and not row["class"].startswith("=")
        probabilities = model(transform(Image.open(photos / row["file"].lstrip("'")))[None]).softmax(1)[0]
        assert row["class"].lstrip("'") == model.classes[probabilities.argmax()]
        assert float(row["probability"]) == pytest.approx(probabilities.max().item(), abs=1e-3)


def test_a_damaged_file_stops_or_is_listed_and_nothing_is_overwritten(trained, tmp_path, capsys):
    (loose := tmp_path / "loose").mkdir()
    Image.new("L", (50, 70)).save(loose / "grey.jpg")
    (loose / "bad.png").write_bytes(b"no image")
    command = [
        "predict",
        str(trained("wrn-10-1").folder),
        str(loose),
        "--out",
        str(out := tmp_path / "a.csv"),
    ]
    assert main(command) == 1 and "bad.png" in capsys.readouterr().err and not out.exists()
    assert main([*command, "--skip-unreadable"]) == 0
    assert [(row["file"], bool(row["class"])) for row in rows_of(out)] == [
        ("grey.jpg", True),
        ("bad.png", False),
    ]
    command[2] = str(loose / "grey.jpg")
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err and len(rows_of(out)) == 2
    assert main([*command, "--overwrite"]) == 0 and [row["file"] for row in rows_of(out)] == ["grey.jpg"]


def test_onnx_and_pt2_run_without_fastaug(trained, extra, tmp_path):
    extra("onnxscript"), extra("onnxruntime")
    run, images = trained("timm:test_resnet"), torch.rand(5, 3, 32, 32)
    for name in ("model.onnx", "model.pt2"):
        assert main(["export", str(run.folder), "--out", str(tmp_path / name)]) == 0
    np.save(tmp_path / "images.npy", images)
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_FASTAUG], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    notes = json.loads(done.stdout)
    assert notes["classes"] == list(CLASSES) and notes["preprocessing"]["size"] == 32
    for name in ("onnx.npy", "pt2.npy"):
        np.testing.assert_allclose(np.load(tmp_path / name), fa.load_model(run)(images).detach(), atol=1e-4)


@pytest.mark.parametrize("name", ["resnet18", "timm:test_resnet"])
def test_plain_weights_load_into_the_librarys_own_model(name, trained, photos, extra, tmp_path, capsys):
    run, out, images = trained(name), tmp_path / "model.safetensors", torch.rand(2, 3, 32, 32)
    assert main(["export", str(run.folder), "--out", str(out)]) == 0
    make = torchvision.models.get_model if name == "resnet18" else extra("timm").create_model
    (plain := make(name.removeprefix("timm:"), num_classes=3).eval()).load_state_dict(load_file(out))
    with safe_open(out, "pt") as file:
        notes = json.loads(file.metadata()["fastaug"])
    normalised = torchvision.transforms.Normalize(notes["mean"], notes["std"])(images)
    torch.testing.assert_close(plain(normalised), fa.load_model(run)(images), rtol=1e-4, atol=1e-4)
    if name != "resnet18":
        assert main(f"eval --model {name} --weights {out} --data {photos} --measures clean".split()) == 0
        accuracy = fa.evaluate(fa.load_model(run), photos, measures=())["clean"]
        assert f"Clean {accuracy:.1%}" in " ".join(capsys.readouterr().out.split())


def test_an_export_that_disagrees_is_not_kept(trained, tmp_path, monkeypatch, capsys):
    right = export.FORMATS[".pt2"]
    monkeypatch.setitem(
        export.FORMATS, ".pt2", lambda *given: (lambda f: lambda x: f(x) + 0.1)(right(*given))
    )
    for name, message in (
        ("a.pt2", "nothing is written"),
        ("a.safetensors", ".onnx or .pt2"),
        ("a.h5", "must end in"),
    ):
        assert main(["export", str(trained("wrn-10-1").folder), "--out", str(tmp_path / name)]) == 1
        assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
