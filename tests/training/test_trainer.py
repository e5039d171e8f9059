"""`fastaug train` in one process: its run folder, stopping and resuming, and its errors."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from PIL import Image
from safetensors.torch import load_file

import fastaug as fa
from fastaug.cli.main import main
from fastaug.pipelines.sources import synthetic
from fastaug.runs.folder import Run
from fastaug.training.registry import row_of
from fastaug.training.settings.recipes import RECIPES
from fastaug.training.settings.spec import resolve
from fastaug.training.trainer import train

ROOT = Path(__file__).parents[2]
TROUBLED = "tests.training.models:troubled"
# Four steps in each of three epochs.
TINY = f"--model {TROUBLED} --limit 64 --batch-size 16 --epochs 3 --device cpu".split()


def run_train(out, *options):
    method = options[options.index("--method") + 1] if "--method" in options else "augrmixat"
    short_attack = ["--steps", "2"] * ("steps" in row_of(method).reads)
    return main(["train", *TINY, *short_attack, "--out", str(out), *options])


def metrics_of(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def assert_same_run(folder, expected):
    for name in ("model.safetensors", "checkpoint.safetensors"):
        torch.testing.assert_close(load_file(folder / name), load_file(expected / name), rtol=0, atol=0)
    for line, other in zip(metrics_of(folder), metrics_of(expected), strict=True):
        for name in ("epoch", "accuracy", "robust_accuracy", "attack_steps"):
            assert line.get(name) == other.get(name)
        assert line["loss"] == pytest.approx(other["loss"], rel=1e-12)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.endswith(".lock")}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    assert run_train(out) == 0
    return out


def test_learns_and_writes_the_run_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    state = torch.get_rng_state()
    assert (
        main(["train", "--method", "standard", "--epochs", "2", "--limit", "1500", "--batch-size", "32"]) == 0
    )
    assert torch.equal(torch.get_rng_state(), state)
    (folder,) = Path("runs").iterdir()
    printed = capsys.readouterr()
    for words in ("synthetic", "back end", "images/s", "waiting for data", "left"):
        assert words in printed.err
    assert "PGD-20" in printed.out
    lines = metrics_of(folder)
    assert [list(line) for line in lines] == [["epoch", "loss", "accuracy", "images_per_s", "data_wait"]] * 2
    assert lines[-1]["accuracy"] > 0.5 and lines[-1]["loss"] < lines[0]["loss"]
    assert json.loads((folder / "config.json").read_text())["classes"] == synthetic.CLASSES
    images, labels = synthetic.synthetic("test")
    by_hand = (fa.load_model(folder)(images).argmax(1) == labels).float().mean().item()
    assert json.loads((folder / "eval.json").read_text())["clean"] == pytest.approx(by_hand, abs=0.003)


def test_defaults_on_real_data_are_the_papers():
    spec = resolve(data="cifar100")
    assert (spec.task.model, spec.optimizer.epochs, spec.optimizer.batch_size) == ("wrn-34-10", 200, 128)
    assert (spec.optimizer.lr, spec.optimizer.weight_decay) == (0.1, 5e-4)
    assert (spec.attack.eps, spec.attack.step_size, spec.attack.steps) == (0.031, 0.007, 10)
    tiny = resolve(recipe="tiny-imagenet", epochs=3)
    assert (tiny.data.data, tiny.task.model, tiny.optimizer.epochs) == ("tiny-imagenet", "preact-resnet18", 3)
    sweep = [(row["lambda1"], row["lambda2"]) for row in RECIPES["lambda-sweep"].rows.values()]
    assert sweep == [(1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (1, 2), (1, 4), (1, 8), (1, 16), (1, 32)]


@pytest.mark.parametrize("trouble", ["SIGTERM 1", "SIGINT 6", "SIGTERM 8", "SIGTERM 12"])
def test_a_signal_saves_the_place_and_resuming_is_exact(trouble, whole, tmp_path, monkeypatch, capsys):
    handler = signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", f"{trouble} 0")
        assert run_train(tmp_path) == 128 + getattr(signal, trouble.split()[0])
    assert signal.getsignal(signal.SIGINT) is handler
    assert run_train(tmp_path, "--pipeline", "stream") == 0
    assert f"Resuming: {trouble.split()[1]} of 12 steps" in capsys.readouterr().err
    assert_same_run(tmp_path, whole)


def test_resuming_after_kill_9_is_exact(whole, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "SIGKILL 7 0")
        killed = subprocess.run(
            [sys.executable, "-m", "fastaug", "train", *TINY, "--steps", "2", "--out", tmp_path], cwd=ROOT
        )
    assert killed.returncode == -signal.SIGKILL and len(metrics_of(tmp_path)) == 1
    (tmp_path / ".checkpoint.safetensors.1.partial").write_bytes(b"half")
    assert run_train(tmp_path) == 0
    assert_same_run(tmp_path, whole)
    assert contents(tmp_path).keys() == contents(whole).keys()


def test_resuming_keeps_the_loss_scale(tmp_path, monkeypatch):
    assert run_train(tmp_path / "whole", "--precision", "fp16") == 0
    monkeypatch.setenv("TROUBLE", "SIGTERM 7 0")
    assert run_train(tmp_path / "parts", "--precision", "fp16") == 143
    assert run_train(tmp_path / "parts", "--precision", "fp16") == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")


def test_a_finished_run_is_left_alone(whole, tmp_path):
    shutil.copytree(whole, tmp_path / "run")
    assert run_train(tmp_path / "run") == 0
    assert contents(tmp_path / "run") == contents(whole)


def test_a_loss_that_is_not_finite_keeps_the_checkpoint(whole, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "NaN 6 0")
        assert run_train(tmp_path) == 1
    assert "not finite in epoch 2" in capsys.readouterr().err
    assert run_train(tmp_path) == 0
    assert_same_run(tmp_path, whole)


def test_a_full_disk_keeps_the_checkpoint(whole, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "SIGTERM 5 0")
        run_train(tmp_path)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before["checkpoint.safetensors"]) // 2, limits[1]))
    try:
        code = run_train(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 1 and "checkpoint.safetensors, which is left as it was" in capsys.readouterr().err
    assert contents(tmp_path) == before
    assert run_train(tmp_path) == 0
    assert_same_run(tmp_path, whole)


def test_other_settings_other_files_and_a_second_writer_are_refused(whole, tmp_path, capsys):
    before = contents(whole)
    assert run_train(whole, "--lambda2", "32") == 1
    assert "lambda2 1.0 (not 32.0)" in capsys.readouterr().err
    with FileLock(whole / ".lock"):
        assert run_train(whole) == 1
    assert "another process" in capsys.readouterr().err and contents(whole) == before
    for name in ("notes.txt", "config.json"):
        (tmp_path / name).write_text("{}")
        assert run_train(tmp_path) == 1
        assert "not a run folder" in capsys.readouterr().err and (tmp_path / name).read_text() == "{}"


def test_a_run_folder_never_runs_code(whole):
    with pytest.raises(ValueError, match="if you trust that"):
        fa.load_model(whole)
    with pytest.raises(ValueError, match="not one of the built-in"):
        resolve(method="linear", backbone=str(whole))
    with pytest.raises(ValueError, match="if you trust that"):
        resolve(method="dualaug", scorer=str(whole))
    model = fa.load_model(whole, TROUBLED)
    torch.testing.assert_close(dict(model.state_dict()), load_file(whole / "model.safetensors"))
    with pytest.raises(ValueError, match="does not fit"):
        fa.load_model(whole, torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda data: data[:50], "config.json is damaged"),
        ("config.json", lambda data: data.replace(b'"format_version": 3', b'"format_version": 9'), "upgrade"),
        ("config.json", lambda data: data.replace(b'"classes"', b'"other"'), "lacks classes"),
        ("model.safetensors", lambda data: data[:-9], "model.safetensors is damaged"),
    ],
)
def test_a_damaged_file_is_named(name, change, message, whole, tmp_path):
    path = shutil.copytree(whole, tmp_path / "run") / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        fa.load_model(path.parent, TROUBLED)


def test_a_model_that_cannot_be_channels_last(tmp_path):
    assert run_train(tmp_path, "--model", "tests.training.models:Viewing") == 0
    assert len(metrics_of(tmp_path)) == 3


def test_tensorboard(extra, tmp_path):
    reader = extra("tensorboard.backend.event_processing.event_accumulator")
    assert run_train(tmp_path, "--tensorboard") == 0
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    expected = [(line["epoch"], pytest.approx(line["loss"])) for line in metrics_of(tmp_path)]
    assert [(event.step, event.value) for event in events] == expected


@pytest.mark.parametrize("pipeline", ["resident", "stream", "dali", "ffcv"])
def test_every_pipeline_trains_the_same_model_on_real_data(pipeline, real_data, extra, tmp_path):
    data = plain = real_data("tiny-imagenet-200")
    if pipeline in ("dali", "ffcv"):
        extra({"dali": "nvidia.dali", "ffcv": "ffcv"}[pipeline])
    if pipeline == "ffcv":
        from fastaug.pipelines.pack import pack

        pack(plain, data := tmp_path / "packed")
    settings = {"model": TROUBLED, "limit": 64, "batch_size": 16, "epochs": 1, "steps": 1, "device": "cpu"}
    folder = train(data, out=tmp_path / "run", pipeline=pipeline, **settings).folder
    assert Run(folder).settings()["pipeline"] == pipeline
    assert_same_run(folder, train(data=str(plain), out=tmp_path / "plain", **settings).folder)


def test_mixed_sizes_without_a_held_out_split(tmp_path, capsys):
    for number, size in enumerate([(90, 70), (40, 120), (80, 80), (33, 47)]):
        path = tmp_path / "data [bold]" / f"class {number % 2}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (200 * (number % 2), 9, 9)).save(path)
    data = ["--data", str(tmp_path / "data [bold]"), "--hold-out", "0"]
    assert run_train(tmp_path / "unsized", *data) == 1
    assert "--size" in capsys.readouterr().err
    for size in ("16", "72"):
        assert run_train(tmp_path / size, *data, "--size", size) == 0
        printed = capsys.readouterr()
        assert f"4 images of {size}x{size}" in printed.err and "training accuracy" in printed.err
        assert "data [bold]" in printed.err and "training images" in printed.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data /no/such/folder", "/no/such/folder does not exist"),
        ("--method mixip", "choose from augrmixat"),
        ("--model wrn34", "unknown model 'wrn34'"),
        ("--model no.such:model", "cannot import the model"),
        ("--model builtins:dict", "must return a torch.nn.Module"),
        ("--model torch.nn:Identity", "logits of shape"),
        ("--recipe mnist", "unknown recipe"),
        ("--recipe dualaug-imagenet --method standard --policy none", "--data"),
        ("--method trades --policy none", "no use for --policy"),
        ("--method dualaug --policy autoagument", "neither a file nor one of"),
        ("--method dualaug --heavy types", "needs --policy randaugment"),
        ("--method dualaug --warm-up 20", "a share of the training"),
        ("--method fixmatch --unlabelled /no/such/folder", "does not exist"),
        ("--method simsiam", "built-in models"),
        ("--method linear --backbone /no/such/run", "not a run folder"),
        ("--epochs 0", "epochs must be at least 1"),
        ("--batch-size -1", "batch_size must be at least 1"),
        ("--eps 8", "pixels in [0, 1]"),
        ("--lambda2 nan", "lambda2 must be finite"),
        ("--lr 0", "lr must be above 0"),
        ("--precision half", "choose from auto, bf16"),
        ("--backend cuda", "unknown backend"),
        ("--pipeline fast", "unknown pipeline"),
        ("--device gpu", "gpu"),
    ],
)
def test_a_wrong_option_gets_one_line_and_leaves_nothing(options, message, tmp_path, capsys):
    assert run_train(tmp_path / "run", *options.split()) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("fastaug: error: ") and message in last
    assert not (tmp_path / "run").exists()


@pytest.mark.gpu
@pytest.mark.real_gpu
def test_a_gpu_learns_through_graphs(tmp_path):
    assert main(["train", "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "config.json").read_text())["graphs"]
    assert metrics_of(tmp_path)[-1]["accuracy"] > 0.8


def test_a_damaged_held_out_image_is_named_before_any_training(tmp_path, capsys):
    for split in ("train", "test"):
        for number in range(80):
            folder = tmp_path / "data" / split / str(number % 2)
            folder.mkdir(parents=True, exist_ok=True)
            Image.effect_noise((16, 16), 50).save(folder / f"{number}.png")
    damaged = tmp_path / "data/test/1/41.png"
    damaged.write_bytes(damaged.read_bytes()[:100])
    assert run_train(tmp_path / "run", "--data", str(tmp_path / "data"), "--limit", "80") == 1
    assert "41.png" in capsys.readouterr().err and not (tmp_path / "run").exists()
