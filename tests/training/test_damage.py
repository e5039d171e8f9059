"""Changed data, damaged files and errors in a user's code: nothing is lost, and nothing passes unnoticed."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import fastaug as fa
from fastaug.cli.main import main
from fastaug.training.step import TrainStep
from tests.compat.test_version_1 import V1, stored
from tests.training.test_trainer import TROUBLED, assert_same_run, contents, metrics_of, run_train


def write_photos(root, count=24):
    for split in ("train", "test"):
        for number in range(count):
            (folder := root / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            Image.effect_noise((16, 16), 50).save(folder / f"{number:02}.png")
    return ["--data", str(root), "--method", "standard", "--batch-size", "8"]


@pytest.mark.parametrize("changed", ["y_train", "x_train"])
def test_changed_data_is_refused(changed, tmp_path, capsys):
    images, labels = np.random.default_rng(0).integers(256, size=(32, 8, 8, 3), dtype="u1"), np.arange(32) % 2
    arrays = {"x_train": images, "y_train": labels, "x_test": images, "y_test": labels}
    np.savez(data := tmp_path / "data.npz", **arrays)
    options = tmp_path / "run", "--data", str(data), "--method", "standard"
    assert run_train(*options) == 0
    before = contents(tmp_path / "run")
    np.savez(data, **arrays | {changed: arrays[changed][[1, 0, *range(2, 32)]]})
    assert run_train(*options) == 1 and "the data has changed" in capsys.readouterr().err
    np.savez(data, **arrays)
    assert run_train(*options) == 0 and contents(tmp_path / "run") == before


def test_changed_held_out_labels_are_measured_anew(tmp_path, capsys):
    labels = np.arange(64) % 2
    images = np.broadcast_to(200 * labels[:, None, None, None], (64, 8, 8, 3)).astype("u1")
    for truth, accuracy in ((labels, "100.0%"), (1 - labels, "0.0%")):
        np.savez(data := tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=truth)
        assert run_train(tmp_path / "run", "--data", str(data), "--method", "standard", "--epochs", "12") == 0
        assert f"Clean {accuracy}" in " ".join(capsys.readouterr().out.split())
    assert len(list((tmp_path / "run").glob("eval*.json"))) == 2


def flip_a_bit(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def test_no_damaged_checkpoint_loads_or_costs_the_model(tmp_path, capsys):
    assert run_train(tmp_path, "--method", "standard") == 0
    good, checkpoint = contents(tmp_path), tmp_path / "checkpoint.safetensors"
    size = len(good[checkpoint.name])
    for place in np.random.default_rng(0).integers(size, size=20).tolist() + list(
        range(size - 2000, size, 400)
    ):
        flip_a_bit(checkpoint, place)
        assert run_train(tmp_path, "--method", "standard") == 1, place
        assert "checkpoint.safetensors is damaged" in capsys.readouterr().err
        checkpoint.write_bytes(good[checkpoint.name])
        assert contents(tmp_path) == good
    flip_a_bit(tmp_path / "model.safetensors", -5)
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        fa.load_model(tmp_path, TROUBLED)
    assert run_train(tmp_path, "--method", "standard") == 0 and contents(tmp_path) == good


def test_a_checkpoint_without_a_checksum_is_held_against_its_model(tmp_path, capsys):
    (folder,) = shutil.copytree(V1 / "finished", tmp_path / "runs").iterdir()
    flip_a_bit(folder / "checkpoint.safetensors", 100_000)
    before = contents(folder)
    assert main(["train", *stored("runs.json")["finished"]["command"].split(), "--out", str(folder)]) == 1
    assert "is damaged" in capsys.readouterr().err and contents(folder) == before


def test_a_bad_held_out_image_does_not_cost_the_epoch(tmp_path, capsys):
    options = [*write_photos(tmp_path / "data", 64), "--pipeline", "stream"]
    assert run_train(tmp_path / "whole", *options) == 0
    good = (damaged := tmp_path / "data/test/b/05.png").read_bytes()
    damaged.write_bytes(good[:100])
    assert run_train(tmp_path / "run", *options) == 1
    message = capsys.readouterr().err
    assert "05.png" in message and "The epoch is saved" in message
    damaged.write_bytes(good)
    assert run_train(tmp_path / "run", *options) == 0 and "Resuming: 8 of 24" in capsys.readouterr().err
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("pipeline", ["resident", "stream"])
def test_a_whole_job_skips_damaged_images_when_asked(pipeline, tmp_path, capsys):
    options = [*write_photos(tmp_path / "data"), "--pipeline", pipeline, "--skip-unreadable"]
    for name in ("train/a/00.png", "test/b/03.png"):
        (tmp_path / "data" / name).write_bytes(b"no image")
    assert run_train(tmp_path / "run", *options) == 0
    printed = capsys.readouterr()
    assert "00.png" in printed.err and "03.png" in printed.err and "23 held-out images" in printed.out
    right = [line["accuracy"] * 23 for line in metrics_of(tmp_path / "run")]
    assert right == pytest.approx([round(count) for count in right], abs=1e-9)


def test_a_whole_job_follows_the_pixel_range(tmp_path):
    levels, labels = np.random.default_rng(0).integers(256, size=(32, 8, 8, 3)), np.arange(32) % 2
    for name, images, options in (
        ("bytes", levels.astype("u1"), []),
        ("wide", levels * 16.0, ["--pixel-range", "0", "4080"]),
    ):
        np.savez(data := tmp_path / f"{name}.npz", images=images, labels=labels)
        assert run_train(tmp_path / name, "--data", str(data), "--method", "standard", *options) == 0
    assert_same_run(tmp_path / "wide", tmp_path / "bytes")


def test_an_error_in_a_users_code_shows_its_place(tmp_path, capsys):
    assert run_train(tmp_path, "--model", "tests.training.models:mistaken") == 1
    printed = capsys.readouterr().err
    assert "Traceback" in printed and "len(5)" in printed and "models.py" in printed
    assert run_train(tmp_path, "--lr", "0") == 1 and "Traceback" not in capsys.readouterr().err


def test_out_of_memory_names_the_options_to_lower(tmp_path, monkeypatch, capsys):
    def too_large(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(TrainStep, "__call__", too_large)
    assert run_train(tmp_path) == 1
    assert "out of memory. Lower --batch-size (now 16) or --size" in capsys.readouterr().err
