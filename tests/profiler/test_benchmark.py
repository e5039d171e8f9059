"""`fastaug bench` and `fa.benchmark`. Nothing here depends on which of two speeds is higher."""

import copy
import json
import time
from itertools import repeat
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import fastaug as fa
from fastaug.cli.main import main
from fastaug.common.extras import EXTRAS, Extra
from fastaug.pipelines.engines.stream import StreamPipeline
from fastaug.pipelines.pack import pack
from fastaug.profiler import trials, workload
from fastaug.profiler.output import plot
from fastaug.training.step import TrainStep
from tests.pipelines.samples import encoded, picture, write
from tests.training.models import Viewing, with_bn
from tests.training.test_distributed import torchrun

MODEL = "tests.training.models:with_bn"
QUICK = {"seconds": 0.01, "batch_size": 4, "device": "cpu"}
ONE_PAIR = {**QUICK, "pipeline": "stream", "backend": "numba"}
IMAGES = torch.from_numpy(np.stack([picture(16, 16, seed) for seed in range(24)])).permute(0, 3, 1, 2)
DATA = IMAGES, torch.arange(24) % 3


def flags(**options):
    return [text for name, value in options.items() for text in (f"--{name.replace('_', '-')}", str(value))]


def timed(result, stage):
    return [(row.pipeline, row.backend) for row in result.rows if row.stage == stage and row.speed]


def reason(result, stage, pipeline=None, backend=None):
    (found,) = (
        r.reason for r in result.rows if (r.stage, r.pipeline, r.backend) == (stage, pipeline, backend)
    )
    return found


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def plotted():
    """Asks for the plot, which takes longer than the rest of a small run."""


@pytest.fixture(autouse=True)
def unplotted(request, monkeypatch):
    if "plotted" not in request.fixturenames:
        monkeypatch.setattr(plot, "save_plot", lambda *_: None)


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(trials, "rates", lambda *_, **__: pytest.fail("the timing has begun"))


def photographs(root):
    return write(root, {f"{i % 2}/{i}.jpg": encoded(picture(70 + i, 90, i), "JPEG") for i in range(12)})


def test_the_command_times_everything_and_writes_it(tmp_path, capsys, extra, device, plotted):
    extra("ffcv"), extra("nvidia.dali")
    name = "[red]$x^2$ <b>&猫\x1b.beton"
    list(pack(photographs(tmp_path / "photos"), out=tmp_path / name))
    options = {**QUICK, "device": device, "data": tmp_path / name, "size": 66, "model": MODEL}
    assert main(["bench", *flags(**options, method="rmix", out=tmp_path / "out"), "--trace"]) == 0

    stored = json.loads((tmp_path / "out/bench.json").read_text())
    assert stored["format_version"] == 1 and stored["hardware"] and stored["versions"]["torch"]
    rows = {(row["stage"], row["pipeline"], row["backend"]): row for row in stored["rows"]}
    usual, absent = ("numba", "triton") if device.type == "cpu" else ("triton", "numba")
    assert [key for key, row in rows.items() if row["reason"]] == [("augmentation", None, absent)]
    assert rows.keys() >= {
        *(("loader", name, None) for name in ("resident", "stream", "dali", "ffcv")),
        *(("whole", name, usual) for name in ("resident", "stream", "dali", "ffcv")),
        *(("augmentation", None, name) for name in (usual, "kornia", "dali")),
        *(("whole", "resident", name) for name in ("kornia", "dali")),
        ("step", None, usual),
    }
    for row in rows.values():
        assert row["reason"] or 0 < row["slowest"] <= row["images_per_s"] <= row["fastest"]

    table, shown = (tmp_path / "out/bench.txt").read_text(), name.replace("\x1b", r"\x1b")
    assert capsys.readouterr().out.startswith(table) and shown in table
    assert shown in "".join(ElementTree.parse(tmp_path / "out/bench.svg").getroot().itertext())
    assert Image.open(tmp_path / "out/bench.png").width > 500

    advice = stored["recommendation"]
    assert " ".join(advice["flags"]) in table
    assert len(fa.Loader(tmp_path / name, size=66, **advice["loader_arguments"])) == 12
    events = json.loads((tmp_path / "out/bench-trace.json").read_text())["traceEvents"]
    labels = [event["name"] for event in events if event.get("cat") == "user_annotation"]
    assert [labels.count(each) for each in ("loader", "step", "augmentation", "forward")] == [3] * 4


def test_what_cannot_run_is_listed_with_the_reason(monkeypatch, extra):
    extra("ffcv")
    monkeypatch.setitem(EXTRAS, "dali", Extra("not_installed", "it", "pip install it"))
    result = fa.benchmark(DATA, MODEL, method="standard", backend="numba", **QUICK)
    assert timed(result, "loader") == [("resident", None), ("stream", None)]
    assert "pip install it" in reason(result, "loader", "dali")
    assert "fastaug pack" in reason(result, "loader", "ffcv")


@pytest.mark.parametrize("method", ["augrmixat", "trades", "dualaug", "fixmatch", "simsiam"])
def test_methods(method):
    model = "wrn-10-1" if method == "simsiam" else MODEL
    result = fa.benchmark(DATA, model, method=method, **ONE_PAIR)
    assert timed(result, "whole") == [("stream", "numba")] and not any(row.reason for row in result.rows)
    assert bool(timed(result, "transform")) == (method != "trades")


class Slow(nn.Sequential):
    def forward(self, images):
        time.sleep(0.01 * len(images))
        return super().forward(images)


def test_a_slow_step_is_timed_on_a_smaller_batch(monkeypatch):
    monkeypatch.setattr(trials, "_LONGEST_CALL", 0.01)
    result = fa.benchmark(DATA, Slow(*with_bn(3)), method="standard", **ONE_PAIR)
    assert "the whole ran on batches of 2 and not 4" in result.notes[-1]
    assert all(row.speed.fastest <= 100 for row in result.rows if row.stage in ("step", "whole"))


def test_a_slow_back_end_is_left_out_of_the_whole(monkeypatch):
    def seconds(self, route):
        return 100.0 if backends[-1] == "kornia" and not route.lockstep else 0.0

    backends, augment = [], trials.Trials._augment
    monkeypatch.setattr(trials, "BACKENDS", ("numba", "kornia"))
    monkeypatch.setattr(trials.Trials, "_warm_up", seconds)
    monkeypatch.setattr(
        trials.Trials, "_augment", lambda *given: backends.append(given[1]) or augment(*given)
    )
    result = fa.benchmark(DATA, MODEL, method="mixup", pipeline="stream", **QUICK)
    assert "kornia back end ran on batches of 2" in result.notes[0]
    assert timed(result, "augmentation") == [(None, "numba"), (None, "kornia")]
    assert "too long" in reason(result, "whole", "stream", "kornia")


def test_large_data_is_sampled(monkeypatch):
    class Called(Dataset):
        def __len__(self):
            return 10**7

        def __getitem__(self, index):
            return IMAGES[index % 24], index % 3

    monkeypatch.setattr(workload, "_MOST_CALLED", 16)
    monkeypatch.setattr(workload, "_MOST_RESIDENT", 16)
    assert "16 of the Dataset's 10,000,000" in fa.benchmark(Called(), MODEL, **ONE_PAIR).notes[0]
    assert "16 of the 24" in fa.benchmark(DATA, MODEL, **ONE_PAIR | {"pipeline": "resident"}).notes[0]


@pytest.mark.parametrize("factory", [with_bn, Viewing])
def test_a_model_is_given_back_unchanged(factory):
    model = factory(1000).eval()  # more logits than the data has classes
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        assert timed(fa.benchmark(DATA, model, **ONE_PAIR), "step")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, check_stride=True)
    assert not any(each.training or each._forward_pre_hooks for each in model.modules())
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_dataloader_brings_its_data_and_batch_size(capsys):
    options = ONE_PAIR | {"batch_size": None, "transform": fa.RandAugment()}
    result = fa.benchmark(model=MODEL, loader=DataLoader(TensorDataset(*DATA), 5), **options)
    assert (result.subject.samples, result.subject.batch_size, result.notes) == (24, 5, [])
    assert ("own", None) in timed(result, "loader") and ("own", "numba") in timed(result, "whole")
    assert "Compared with your loader: loading alone," in capsys.readouterr().out


@pytest.mark.parametrize(
    ("loader", "alone", "whole"),
    [
        (repeat({"label": [0] * 4, "image": IMAGES[:4].numpy()}), None, None),
        ([IMAGES[:4] / 64 - 2], None, "range [0, 1]"),
        ([(IMAGES[:4, :, :8], None)], None, "shape (3, 8, 16)"),
        (iter([IMAGES[:4]]), "ran out", "ran out"),
    ],
    ids=["endless", "normalised", "another size", "exhausted"],
)
def test_other_iterables(loader, alone, whole):
    result = fa.benchmark(DATA, MODEL, loader=loader, method="augmix", **ONE_PAIR)
    for found, wanted in (
        (reason(result, "loader", "own"), alone),
        (reason(result, "whole", "own", "numba"), whole),
    ):
        assert found is None if wanted is None else wanted in found


def test_a_pipeline_with_wrong_pixels_is_not_timed(monkeypatch):
    right = StreamPipeline.batches
    monkeypatch.setattr(
        StreamPipeline,
        "batches",
        lambda *job: ((images.roll(1, 3), labels) for images, labels in right(*job)),
    )
    monkeypatch.setattr(trials, "PIPELINES", ("resident", "stream"))
    result = fa.benchmark(DATA, MODEL, method="standard", backend="numba", **QUICK)
    assert "parity check failed: its pixels" in reason(result, "loader", "stream")
    assert timed(result, "whole") == [("resident", "numba")]


def test_wrong_views_and_a_wrong_loss_are_caught(monkeypatch, untimed):
    with monkeypatch.context() as patch:
        patch.setattr(fa.AugMix, "forward", lambda self, images, draws: images * (self.backend == "kornia"))
        with pytest.raises(ValueError, match="parity check failed: its views"):
            fa.benchmark(DATA, MODEL, **ONE_PAIR)
    right = TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *arguments: 1.5 * right(*arguments))
    with pytest.raises(ValueError, match="parity check failed: the step's loss"):
        fa.benchmark(DATA, MODEL, **ONE_PAIR)


def test_earlier_results_and_other_files_are_kept(tmp_path, plotted):
    def run(**options):
        return fa.benchmark(DATA, MODEL, method="standard", **ONE_PAIR, **options).folder

    earlier = write(tmp_path / "here/bench-results/1", {"bench-trace.json": b"old", "notes.txt": b"mine"})
    assert run().name == "2"
    with pytest.raises(FileExistsError, match="--overwrite"):
        run(out=earlier)
    assert (earlier / "bench-trace.json").read_bytes() == b"old"
    run(out=earlier, overwrite=True)
    names = {"bench.txt", "bench.json", "bench.png", "bench.svg", "notes.txt"}
    assert {path.name for path in earlier.iterdir()} == names


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "nowhere"}, "does not exist"),
        ({"model": "vgg"}, "unknown model"),
        ({"model": with_bn}, "nn.Module, not a function"),
        ({"model": with_bn(2)}, r"logits of shape \(2, 3\)"),
        ({"model": with_bn(3).requires_grad_(False)}, "no weight that requires a gradient"),
        ({"method": "magic"}, "unknown method"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"batchsize": 8}, "no option 'batchsize'"),
        ({"seconds": 0}, "seconds must be above 0"),
        ({"seconds": float("inf")}, "seconds must be finite"),
        ({"backend": "triton"}, "CUDA device"),
        ({"out": f"{__file__}/inside"}, "is not a folder"),
        ({"loader": 5}, "iterable of batches"),
        ({"loader": []}, "gives no batches"),
        ({"loader": [(IMAGES[0], 1)]}, r"shape \(N, C, H, W\)"),
        ({"loader": [IMAGES], "data": None}, "data="),
        ({"loader": DataLoader(TensorDataset(IMAGES - 200.0, DATA[1])), "data": None}, "data="),
        ({"transform": "flip"}, "transform must be callable"),
        ({"transform": fa.AugMix(), "method": "fixmatch"}, "takes no transform"),
    ],
)
def test_bad_input_is_refused_before_any_timing(options, message, untimed, tmp_path):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        fa.benchmark(**{"data": DATA, "model": MODEL, **ONE_PAIR, **options})
    assert not list((tmp_path / "here").iterdir())


def test_two_ranks(tmp_path):
    job = torchrun("-m", "tests.profiler.ranks", tmp_path, CUDA_VISIBLE_DEVICES="")
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("Bottleneck") == 2 and not (tmp_path / "python-1").exists()
    assert json.loads((tmp_path / "command/bench.json").read_text())["subject"]["ranks"] == 2
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2))
    assert first["steps"] == second["steps"] > 0 and first["summed"] == second["summed"] == [[30.0] * 5]
    figures = [[row.get("images_per_s") for row in rank["rows"]] for rank in (first, second)]
    assert figures[0] == figures[1]
    reasons = {(row["stage"], row["pipeline"]): row["reason"] for row in first["rows"] if row["reason"]}
    assert reasons.keys() == {("loader", "stream"), ("loader", "own"), ("whole", "own")}
    assert reasons["loader", "stream"] == "it failed on another rank"


@pytest.mark.gpu
def test_replayed_graphs_pass_their_checks():
    result = fa.benchmark(seconds=0.1, batch_size=16, pipeline="resident", backend="triton")
    assert result.subject.graphs and not any(row.reason for row in result.rows)
