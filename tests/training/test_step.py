import copy
import threading
from functools import partial

import pytest
import torch

import fastaug as fa
from fastaug.common.precision import default_precision
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.training.cuda_graphs import WARM_UP_CALLS
from fastaug.training.learner import cudnn_set
from fastaug.training.optimizer import sgd
from fastaug.training.registry import METHODS
from fastaug.training.selfcheck import graph_disagreement
from fastaug.training.step import TrainStep
from tests.methods.test_methods import as_fed, later, ready
from tests.training.models import batch, seeded, with_bn


def take_steps(step, device, count=3):
    return torch.stack([step(as_fed(*batch(device=device), 8 * i), 1 / (i + 1)) for i in range(count)])


@pytest.mark.parametrize(("nesterov", "clip"), [(False, 0), (True, 0.2)])
def test_equals_plain_sgd(nesterov, clip):
    model = seeded(with_bn)
    plain, method = copy.deepcopy(model), fa.AugRmixAT(10, steps=2)
    losses = take_steps(
        TrainStep(model, method, partial(sgd, nesterov=nesterov), precision="fp32", clip=clip), "cpu"
    )
    optimizer = torch.optim.SGD(plain.parameters(), momentum=0.9, weight_decay=5e-4, nesterov=nesterov)
    for i in range(3):
        optimizer.param_groups[0]["lr"] = 0.1 / (i + 1)
        optimizer.zero_grad()
        loss = method(plain, *batch(), draws=Draws(derive_seed(0, "method"), torch.arange(8) + 8 * i))
        loss.backward()
        if clip:
            assert torch.nn.utils.clip_grad_norm_(plain.parameters(), clip) > clip
        optimizer.step()
        torch.testing.assert_close(losses[i], loss)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_amp_follows_fp32(precision, device):
    def losses(precision):
        step = TrainStep(seeded(with_bn).to(device), fa.AugRmixAT(10, steps=2), precision=precision, clip=5)
        assert step.scaler.is_enabled() == (precision == "fp16")
        return take_steps(step, device)

    torch.testing.assert_close(losses(precision), losses("fp32"), rtol=0.02, atol=0)


def test_an_fp16_overflow_skips_the_update(device):
    model = seeded(with_bn).to(device)
    step = TrainStep(model, fa.PGDAT(steps=1), precision="fp16")
    step.scaler.load_state_dict(step.scaler.state_dict() | {"scale": 2.0**40})
    before = copy.deepcopy(list(model.parameters()))
    take_steps(step, device, count=1)
    torch.testing.assert_close(list(model.parameters()), before, rtol=0, atol=0)
    assert step.scaler.get_scale() == 2.0**39


def test_a_compiled_model_learns_the_same(device, monkeypatch):
    if device.type == "cpu":  # the same tracing, without a minute of C++
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    models = [seeded(with_bn).to(device) for _ in range(2)]
    eager, compiled = (
        take_steps(TrainStep(model, fa.AugRmixAT(10, steps=2), precision="fp32", compile=compile), device, 6)
        for model, compile in zip(models, (False, True), strict=True)
    )
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=0)
    assert all(weight.requires_grad for weight in models[1].parameters()) and models[1][1].training


@pytest.mark.parametrize(("capability", "precision"), [((6, 1), "fp32"), ((7, 0), "fp16"), ((8, 0), "bf16")])
def test_precision_follows_the_card(capability, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert default_precision(torch.device("cuda")) == precision


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_replay_equals_eager_over_updates_and_batch_sizes(precision):
    assert graph_disagreement(torch.device("cuda", 0), precision) is None


@pytest.mark.gpu
@pytest.mark.parametrize("name", METHODS)
def test_every_method_is_captured_beside_a_busy_thread(name):
    def losses(graphs):
        method, network, fed = ready(name, seeded(fa.create_model, "wrn-10-1"), device="cuda")
        step, seen = TrainStep(network, method, precision="fp32", clip=5, graphs=graphs), []
        for number, method.progress in enumerate([0.0] * (WARM_UP_CALLS + 2) + [1.0] * (WARM_UP_CALLS + 2)):
            seen += [step(later(fed, number), 0.1), *method.figures().values()]
        return torch.stack(seen)

    def pin_like_a_loader():
        kept = []  # so that each is a new allocation, and a real CUDA call
        while not done.wait(0.001):
            kept.append(torch.empty(1024, pin_memory=True))

    done, thread = threading.Event(), threading.Thread(target=pin_like_a_loader)
    with cudnn_set(deterministic=True):
        expected = losses(graphs=False)
        thread.start()
        try:
            torch.testing.assert_close(losses(graphs=True), expected, rtol=1e-4, atol=0)
        finally:
            done.set()
            thread.join()
