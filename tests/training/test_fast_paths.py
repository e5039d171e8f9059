"""Each fast path is broken on purpose. Training must finish, say what it dropped, and keep its draws."""

import gc
import json

import pytest
import torch
from safetensors.torch import load_file

import fastaug as fa
from fastaug.cli import doctor
from fastaug.kernels import dispatch
from fastaug.training import cuda_graphs, learner, selfcheck
from fastaug.training.step import TrainStep
from tests import simulated
from tests.methods.test_methods import later, ready
from tests.training.models import seeded

pytestmark = pytest.mark.gpu
TINY = {"limit": 10, "batch_size": 2, "epochs": 1, "steps": 1, "precision": "fp32"}


@pytest.fixture(autouse=True)
def deterministic_and_with_triton(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    distrusted = set()
    monkeypatch.setattr(dispatch, "_distrusted", distrusted)
    yield
    if distrusted:
        dispatch.default_backend.cache_clear()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with learner.cudnn_set(deterministic=True):
        return fa.train(out=tmp_path_factory.mktemp("plain"), graphs="off", compile="off", **TINY)


def raising(*_, **__):
    raise RuntimeError("planted fault\nwith a long\nlog")


def break_triton(monkeypatch, how):
    from fastaug.kernels.triton import backend

    dispatch.default_backend(torch.device("cuda", 0))  # so that it is the run's own check that finds it
    name, right = ("mix" if how == "mixes wrongly" else "execute"), backend.execute
    wrong = {
        "raises": raising,
        "mirrors": lambda *given: (right(*given), given[-1].copy_(given[-1].flip(3))),
        "mixes wrongly": lambda plan, images, out: out.copy_(1 - images),
    }
    monkeypatch.setattr(backend, name, wrong[how])


def break_graphs(monkeypatch, how):
    if how == "raises":
        monkeypatch.setattr(cuda_graphs.Graphed, "_capture", raising)
    else:  # replays on the inputs that it was captured with
        recording = cuda_graphs._Recording
        monkeypatch.setattr(
            cuda_graphs, "_Recording", lambda g, slots, out: recording(g, [s.clone() for s in slots], out)
        )


def break_compiling(monkeypatch, how):
    class Compiled(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self._orig_mod = model

        def forward(self, images):
            if how == "raises" or (how == "raises in a capture" and torch.cuda.is_current_stream_capturing()):
                raising()
            return self._orig_mod(images.flip(1) if how == "is wrong" else images)

    monkeypatch.setattr(torch, "compile", lambda model, **_: Compiled(model))


@pytest.mark.parametrize(
    ("breaker", "how", "dropped", "kept"),
    [
        (break_triton, "raises", "Triton", ("kornia", True, False)),
        (break_triton, "mirrors", "Triton", ("kornia", True, False)),
        (break_triton, "mixes wrongly", "Triton", ("kornia", True, False)),
        (break_graphs, "raises", "graph replay", ("triton", False, False)),
        (break_graphs, "is stale", "graph replay", ("triton", False, False)),
        (break_compiling, "raises", "torch.compile", ("triton", True, False)),
        (break_compiling, "is wrong", "torch.compile", ("triton", True, False)),
        (break_compiling, "raises in a capture", "torch.compile inside a graph", ("triton", True, False)),
    ],
)
def test_a_broken_path_is_dropped(breaker, how, dropped, kept, plain, tmp_path, monkeypatch, caplog):
    breaker(monkeypatch, how)
    run = fa.train(out=tmp_path, compile="on" if breaker is break_compiling else "off", **TINY)
    (line,) = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert line.startswith(f"Training without {dropped}, because ") and "\n" not in line
    assert tuple(run.settings()[name] for name in ("backend", "graphs", "compile")) == kept
    if breaker is not break_triton:
        torch.testing.assert_close(load_file(run.weights), load_file(plain.weights), rtol=1e-4, atol=1e-5)
    else:  # whose pixels may be a level apart; other draws move this loss by several percent
        found, expected = (json.loads(each.metrics.read_text())["loss"] for each in (run, plain))
        assert found == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("compiled_seconds", [500.0, 2000.0])
def test_a_long_run_keeps_the_faster_of_folding_and_compiling(
    compiled_seconds, tmp_path, monkeypatch, caplog
):
    timed = selfcheck._seconds

    def scripted(step, batch, *, graphs, compile):
        assert timed(step, batch, graphs=graphs, compile=compile) > 0
        return compiled_seconds if compile else 1000.0

    monkeypatch.setattr(learner, "_STEPS_WORTH_COMPILING", 1)
    monkeypatch.setattr(selfcheck, "_seconds", scripted)
    settings = fa.train(out=tmp_path, **TINY).settings()
    assert settings["graphs"] and not [each for each in caplog.records if each.levelname == "WARNING"]
    assert settings["compile"] == (compiled_seconds < 1000 and torch.cuda.get_device_capability() >= (8, 0))


def test_a_run_of_many_quick_steps_is_not_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "_STEPS_WORTH_COMPILING", 1)
    monkeypatch.setattr(selfcheck, "compile_problem", lambda *_: pytest.fail("it would outlast the run"))
    assert not fa.train(out=tmp_path, method="standard", limit=10, epochs=1).settings()["compile"]


def test_nothing_is_compiled_where_triton_cannot_run(tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "_STEPS_WORTH_COMPILING", 1)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: pytest.fail("it needs the same C compiler"))
    dispatch.distrust_triton(torch.device("cuda", 0))
    assert not fa.train(out=tmp_path, method="standard", limit=10, epochs=1).settings()["compile"]


def test_doctor_takes_the_same_path(monkeypatch):
    monkeypatch.setattr(learner, "_STEPS_WORTH_COMPILING", 10**12)
    break_graphs(monkeypatch, "is stale")
    assert "without graph replay" in doctor._fast_paths(torch.device("cuda", 0))


@pytest.mark.parametrize("name", ["simsiam", "fixmatch"])
def test_figures_are_not_a_graphs_buffers(name):
    method, network, fed = ready(name, seeded(fa.create_model, "wrn-10-1"), count=4, device="cuda")
    step, kept = TrainStep(network, method, precision="fp32"), []
    for number in range(cuda_graphs.WARM_UP_CALLS + 3):
        step(later(fed, number), 1.0)
        kept += method.figures().values()
    assert len({figure.data_ptr() for figure in kept}) == len(kept) > 0


@pytest.mark.simulated
def test_a_step_frees_its_graphs_without_the_collector():
    method, network, fed = ready("standard", seeded(fa.create_model, "wrn-10-1"), count=2, device="cuda")
    gc.collect()
    step, before = TrainStep(network, method, precision="fp32"), simulated.activity.live_graphs
    for _ in range(cuda_graphs.WARM_UP_CALLS + 1):
        step(fed, 1.0)
    assert simulated.activity.live_graphs == before + 2
    del step
    assert simulated.activity.live_graphs == before
