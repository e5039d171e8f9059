"""What commit b78268a stored and drew. The files in v1/ are never made again."""

import json
import shutil
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import pytest
import torch

import fastaug as fa
from fastaug.augment import augmix, ops
from fastaug.augment.policies import base
from fastaug.cli.main import main
from fastaug.evaluation import read_evaluations
from fastaug.kernels import device_tables
from tests.compat import seeded

V1 = Path(__file__).parent / "v1"


def stored(name):
    return json.loads((V1 / name).read_text())


@pytest.fixture(autouse=True, scope="module")
def as_under_pillow_13_0():
    """The files were made with it, and the pixels follow the installed Pillow's rounding."""

    def forget_tables():
        for cached in (device_tables._on_host, base._rows_for_one_pixel, augmix._op_steps):
            cached.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ops, "BLEND_OFFSET", 0.0)
        patch.setattr(ops, "STRETCH_OFFSET", 0.0)
        forget_tables()
        yield
    forget_tables()


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """`runs("stopped")` copies that run to where its command looks for it."""
    monkeypatch.chdir(tmp_path)

    def copy(kind):
        (folder,) = Path(shutil.copytree(V1 / kind, "runs")).iterdir()
        return folder, stored("runs.json")[kind]

    return copy


def assert_logits(folder, expected):
    logits = fa.load_model(folder)(seeded.batch()[0][:4] / 255)
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), rtol=0, atol=1e-3)


def test_seeds_give_the_same_order_and_pixels():
    assert seeded.digests() == stored("digests.json")


@pytest.mark.parametrize("pipeline", ["resident", "stream"])
def test_a_loader_goes_on_from_its_state(pipeline):
    expected, loader = stored("loader-state.json"), seeded.loader(seed=99, pipeline=pipeline)
    loader.load_state_dict(expected["state"])
    assert seeded.epochs(loader, 1) == expected["rest of the epoch"]
    assert seeded.epochs(loader, 1) == expected["next epoch"]


def test_a_beton_file_gives_its_pixels_labels_and_names():
    loader = fa.Loader(V1 / "packed.beton", 40, dtype=torch.uint8, device="cpu")
    ((images, labels),) = loader
    assert loader.classes == ["ant", "bee", "cat", "dóg"]
    np.testing.assert_array_equal(images.permute(0, 2, 3, 1), seeded.data()[0])
    np.testing.assert_array_equal(labels, seeded.data()[1])


def test_a_finished_run_opens_and_its_command_trains_nothing(runs):
    folder, expected = runs("finished")
    metrics, evaluation = ((folder / name).read_bytes() for name in ("metrics.jsonl", "eval.json"))
    assert_logits(folder, expected)
    assert main(["train", *expected["command"].split()]) == 0
    assert list(Path("runs").iterdir()) == [folder]
    assert (folder / "metrics.jsonl").read_bytes() == metrics
    assert (folder / "eval.json").read_bytes() == evaluation
    assert_logits(folder, expected)


def test_an_evaluation_is_kept_when_more_is_measured_and_is_reported(runs):
    folder, _ = runs("finished")
    (before,) = read_evaluations(folder / "eval.json")
    assert main(["eval", str(folder), "--limit", "40", "--measures", "fgsm", "--device", "cpu"]) == 0
    (after,) = read_evaluations(folder / "eval.json")
    assert (after["clean"], after["pgd20"]) == (before["clean"], before["pgd20"]) and "fgsm" in after.figures
    assert main(["report", str(folder), "--out", "report"]) == 0
    assert "pgd20" in Path("report/report.csv").read_text()


@pytest.mark.parametrize("named", [False, True], ids=["by its command", "by --out"])
def test_a_stopped_run_is_found_and_ends_as_it_would_have(runs, named):
    folder, expected = runs("stopped")
    first_epoch = (folder / "metrics.jsonl").read_text()
    assert main(["train", *expected["command"].split(), *["--out", str(folder)] * named]) == 0
    assert list(Path("runs").iterdir()) == [folder]
    assert (folder / "metrics.jsonl").read_text().startswith(first_epoch)
    assert_logits(folder, expected)


@pytest.mark.parametrize("command", stored("commands.json"), ids=lambda text: text.split("--method ")[1])
def test_every_method_trains_as_it_did(command, tmp_path):
    expected = stored("commands.json")[command]
    step = ["--step-size", str(expected["config"]["step_size"])] * ("--steps" in command)
    assert main(["train", *command.split(), *step, "--out", str(tmp_path)]) == 0
    loss = json.loads((tmp_path / "metrics.jsonl").read_text())["loss"]
    assert loss == pytest.approx(expected["loss"], rel=1e-3)


def test_a_benchmark_writes_all_that_it_wrote(tmp_path):
    def keys(value, path=""):
        if isinstance(value, list):
            return {key for each in value for key in keys(each, path)}
        if isinstance(value, dict) and path != "/options":
            return {path}.union(*(keys(each, f"{path}/{name}") for name, each in value.items()))
        return {path}

    old = stored("bench.json")
    for extra in {"ffcv", "nvidia-dali-cuda120"} - {each.name for each in distributions()}:
        del old["versions"][extra]
    shutil.copy(V1 / "bench.json", tmp_path)
    fa.benchmark(**old["options"], device="cpu", out=tmp_path, overwrite=True)
    new = json.loads((tmp_path / "bench.json").read_text())
    assert new["format_version"] == 1 and keys(old) <= keys(new)
