"""Each example, against the real library."""

import logging
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fastaug as fa
from tests.pipelines.samples import encoded, noise, picture, write

EXAMPLES = Path(__file__).parents[1] / "examples"
ONE_RANK = str(Path(__file__).with_name("example_rank.py"))


@pytest.fixture(scope="module")
def colors(tmp_path_factory):
    """Two classes, reddish and bluish, of several sizes."""
    files = {}
    for split, count in (("train", 16), ("test", 8)):
        for n in range(count):
            tint = np.array([(150, 0, 0), (0, 0, 150)][n % 2], np.uint8)
            files[f"{split}/{n % 2}/{n}.png"] = encoded(noise(32 + n, 40, seed=count + n) // 4 + tint)
    return write(tmp_path_factory.mktemp("colors"), files)


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def accuracy(model, data):
    ((images, labels),) = fa.Loader(data, 8, split="test", size=32, device="cpu")
    # With the batch's own statistics: a few steps leave the running ones far behind.
    return (model.cpu().train()(images).argmax(1) == labels).float().mean().item()


def test_the_walkthrough_runs_in_order_and_logs_what_it_shows(tmp_path, monkeypatch, caplog):
    files = {
        f"photos/{split}/{n % 2}/{n}.jpg": encoded(picture(260 + 9 * n, 330 - 5 * n, seed=n), "JPEG")
        for split, count in (("train", 9), ("val", 3))
        for n in range(count)
    }
    monkeypatch.chdir(write(tmp_path, files))
    monkeypatch.setattr(logging, "basicConfig", lambda level: caplog.set_level(level))
    page, names = (EXAMPLES.parent / "docs/swapping-in.md").read_text("utf-8"), {"__name__": "walkthrough"}
    for block in re.findall(r"(?ms)^```python\n(.*?)^```", page):
        exec(block, names)
    (shown,) = re.findall(r"(?m)^```text\n(.*)", page)
    assert shown in caplog.messages


def test_plain_loop(run, colors, capsys):
    run("plain_loop.py", colors, "--epochs", 8, "--batch-size", 4)
    assert re.search(r"epoch 8: loss \S+, test accuracy 100.0%", capsys.readouterr().out)


def test_keep_dataloader(run, colors):
    example = run("keep_dataloader.py", colors / "train", "--epochs", 5, "--batch-size", 8)
    assert accuracy(example["model"], colors) == 1


def test_timm_augrmixat(extra, run, colors):
    extra("timm")
    example = run("timm_augrmixat.py", colors, "--model", "test_resnet", "--epochs", 8, "--batch-size", 8)
    assert accuracy(example["model"], colors) == 1


@pytest.mark.parametrize("library", ["lightning", "accelerate"])
def test_two_ranks_see_each_sample_once_an_epoch_and_stay_in_step(extra, tmp_path, library):
    extra(library)
    for split, count in (("train", 20), ("val", 9)):  # a class for each image
        write(tmp_path / "data" / split, {f"{n:02}/0.png": encoded(noise(seed=n)) for n in range(count)})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    environment = os.environ | {
        "EXAMPLE": str(EXAMPLES / f"with_{library}.py"),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "ACCELERATE_USE_CPU": "true",
        "OMP_NUM_THREADS": "1",
    }
    script = [ONE_RANK, "data", "--epochs", "2", "--batch-size", "4"]
    if library == "lightning":  # it starts the second rank itself, after the first has made its loader
        command = [*script, "--devices", "2"]
    else:
        launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
        command = [*launch.split(), *script, "--accumulate", "2"]
    # Reading to the end of the output waits for every rank.
    result = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr

    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert [len(batch) for rank in (first, second) for batch in rank["batches"]] == [4, 4, 2] * 4
    epochs = [np.concatenate(first["batches"][at : at + 3] + second["batches"][at : at + 3]) for at in (0, 3)]
    assert all(sorted(epoch) == list(range(20)) for epoch in epochs)
    assert not np.array_equal(*epochs)
    assert all(map(torch.equal, first["weights"], second["weights"]))

    # Of 9 validation samples, one rank has two batches and the other one.
    labels, losses = map(torch.cat, zip(*first["held_out"][-2:], second["held_out"][-1], strict=True))
    assert sorted(labels.tolist()) == list(range(9))
    printed = re.findall(r"val loss (\S+),", result.stdout)[-1]
    assert float(printed) == pytest.approx(losses.mean().item(), abs=6e-4)
