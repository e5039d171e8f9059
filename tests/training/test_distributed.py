"""Two real ranks on loopback."""

import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from fastaug.training.registry import METHODS
from tests.training.ranks import BN_FREE
from tests.training.test_trainer import ROOT, TINY, assert_same_run, metrics_of, run_train


def torchrun(*arguments, **environment):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", "2", *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    result = torchrun("-m", "tests.training.ranks", out, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    return out, result, [torch.load(out / f"rank{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", [*METHODS, "own loop", "own method"])
def test_ranks_stay_equal(name, job):
    first, second = (rank["seen"][name] for rank in job[2])
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["bn-free", "accumulated"])
def test_a_bn_free_model_matches_one_process_on_the_global_batch(name, job, tmp_path):
    assert run_train(tmp_path, "--limit", "65", *BN_FREE) == 0
    shared = job[0] / name
    torch.testing.assert_close(
        load_file(shared / "model.safetensors"), load_file(tmp_path / "model.safetensors")
    )
    for line, alone in zip(metrics_of(shared), metrics_of(tmp_path), strict=True):
        assert line["loss"] == pytest.approx(alone["loss"], rel=1e-5)
        assert line["accuracy"] == alone["accuracy"]  # of 65 images, which do not divide evenly


def test_a_signal_to_one_rank_stops_both_and_resuming_is_exact(job):
    out, _, ranks = job
    assert [rank["codes"] for rank in ranks] == [[0, 0, 143, 0, 0, 0, 0]] * 2
    assert_same_run(out / "parts", out / "whole")
    assert_same_run(out / "fast parts", out / "fast whole")


def test_both_ranks_recover_from_a_collapse(job):
    assert [line.get("attack_steps") for line in metrics_of(job[0] / "recovered")] == [None, 4, 4]


def test_per_sample_state_follows_its_sample_between_ranks_and_resumes(job):
    seen = job[2][1]["seen"]
    assert seen["own method"]["visits"].tolist() == [3] * 24
    torch.testing.assert_close(seen["own method, resumed"], seen["own method"], rtol=0, atol=0)


def test_only_the_first_rank_prints(job):
    result = job[1]
    assert (
        result.stderr.count("Epoch 3/3: ") == 10
        and result.stderr.count("stopped after step 2 of epoch 2") == 1
    )
    assert result.stdout.count("Accuracy on") == 10


def test_another_number_of_ranks_is_refused(job, capsys):
    assert run_train(job[0] / "whole", "--batch-size", "8") == 1
    assert "ranks 2 (not 1)" in capsys.readouterr().err


def test_a_rank_that_dies_ends_the_job(tmp_path):
    options = [*TINY, "--batch-size", "8", "--out", tmp_path]
    result = torchrun("-m", "fastaug", "train", *options, TROUBLE="SIGKILL 6 1", CUDA_VISIBLE_DEVICES="")
    assert result.returncode != 0 and "SIGKILL" in result.stderr
    assert len(metrics_of(tmp_path)) == 1 and load_file(tmp_path / "checkpoint.safetensors")


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_learn_with_a_captured_attack(tmp_path):
    result = torchrun("-m", "fastaug", "train", "--batch-size", "64", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "config.json").read_text())["graphs"]
    assert metrics_of(tmp_path)[-1]["accuracy"] > 0.8
