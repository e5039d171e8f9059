import os
import sys

import pytest
import torch

from fastaug.cli import doctor, gpu_check
from fastaug.cli.main import main
from fastaug.kernels.numba import backend as numba_backend
from tests.pipelines.samples import encoded, noise, write

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def report(capsys, *options):
    code = main(["doctor", *options])
    return code, [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


@pytest.fixture
def without_extras(monkeypatch):
    for module in ("ffcv", "nvidia.dali"):
        monkeypatch.setitem(sys.modules, module, None)


def test_a_sound_install_passes_every_check(extra, device, capsys):
    extra("ffcv"), extra("nvidia.dali")
    code, lines = report(capsys, "--device", device.type)
    assert (code, lines[-1]) == (0, "No problems found.")
    expected = [f"ok torch {torch.__version__.split('+')[0]}", "ok ffcv 1.", "ok nvidia.dali 2."]
    expected += [f"ok pixels of the {name} back end" for name in ("numba", "kornia", "dali")]
    on_a_card = ["ok pixels of the triton", "ok training through CUDA graphs"]
    expected += on_a_card if device.type == "cuda" else ["skipped the triton back end and CUDA graphs"]
    assert [start for start in expected if not any(line.startswith(start) for line in lines)] == []


def test_a_missing_extra_is_no_problem_and_gets_its_command(without_extras, capsys):
    code, lines = report(capsys, "--device", "cpu")
    absent = "\n".join(line for line in lines if line.startswith("absent"))
    assert code == 0 and "pip install --no-deps ffcv" in absent and "nvidia-dali-cuda120" in absent


def test_an_extra_that_does_not_load_is_a_problem(without_extras, tmp_path, monkeypatch):
    (tmp_path / "ffcv.py").write_text("raise OSError('libturbojpeg.so.0 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("ffcv", "fastaug.pipelines.engines.ffcv"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    verdict, text = doctor._extra("ffcv")
    assert verdict == "PROBLEM" and "libturbojpeg.so.0" in text and "pip install" in text


def test_wrong_pixels_are_a_problem(without_extras, monkeypatch, capsys):
    monkeypatch.setattr(numba_backend, "mix", lambda plan, images, out: out.copy_(images))
    code, lines = report(capsys, "--device", "cpu")
    assert code == 1
    assert any(line.startswith("PROBLEM pixels of the numba back end") and "a mix" in line for line in lines)


def test_every_unreadable_file_is_listed(without_extras, tmp_path, capsys):
    good = encoded(noise())
    bad = {"train/[red]a/cut.png": good[:100], "train/b/empty.jpg": b"", "test/b/text.png": b"hello"}
    write(tmp_path, bad | {"train/b/good.png": good})
    code, lines = report(capsys, "--device", "cpu", "--data", str(tmp_path))
    assert (code, lines[-1]) == (1, "Problems found: 3.")
    assert all(any(name in line for line in lines) for name in bad)

    for name in bad:
        (tmp_path / name).write_bytes(good)
    *found, last = doctor._files(str(tmp_path), None)
    assert last == ("ok", f"every image of {tmp_path} can be read")
    assert {verdict for verdict, _ in found} == {"found"} and "[red]a, b" in str(found)
    ((verdict, text),) = doctor._files(str(tmp_path / "nowhere"), None)
    assert verdict == "PROBLEM" and "nowhere does not exist" in text


@pytest.mark.parametrize(
    ("architectures", "capability", "runs"),
    [
        (CUDA_13, (7, 0), False),
        (CUDA_13, (7, 5), True),
        (CUDA_13, (8, 9), True),
        (CUDA_13, (13, 0), True),
        (["sm_70", "sm_90"], (10, 0), False),
        (["sm_86"], (8, 0), False),
        (["sm_100a", "compute_90a"], (10, 3), False),
        (["sm_90a"], (9, 0), True),
    ],
)
def test_which_builds_run_on_which_cards(architectures, capability, runs):
    assert gpu_check.runs_on(architectures, capability) == runs


@pytest.mark.parametrize(("capability", "advised"), [((7, 0), True), ((9, 0), False)])
def test_a_v100_under_a_cuda_13_build_gets_the_install_line(monkeypatch, capability, advised):
    answers = {"is_available": True, "device_count": 1, "get_arch_list": CUDA_13}
    for name, answer in (answers | {"get_device_name": "Card", "get_device_capability": capability}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    ((card, problem),) = gpu_check.cards()
    assert card == f"Card (sm_{capability[0]}0)"
    assert "cu126" in problem if advised else problem is None


def test_a_card_that_only_the_driver_sees_is_found(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100-SXM2-16GB, 7.0'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    ((card, problem),) = gpu_check.cards()
    assert card == "Tesla V100-SXM2-16GB (sm_70)" and "cu126" in problem
