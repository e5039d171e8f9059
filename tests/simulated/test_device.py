"""Each check of the simulated device catches a fault that is planted for it."""

import gc
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn

import fastaug as fa
from fastaug.kernels.triton.draws import fill_hashes
from tests.simulated import activity, capability

pytestmark = [pytest.mark.gpu, pytest.mark.simulated]
WAITS = {
    "item": lambda x: x[0].item(),
    "if": lambda x: bool(x.any()),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "mask": lambda x: x[x > 0],
    "list of indices": lambda x: x[[0, 1]],
    "nonzero": lambda x: x.nonzero(),
    "upload": lambda x: torch.ones(2).to(x.device),
    "tensor": lambda x: torch.tensor([1.0], device=x.device),
    "new_tensor": lambda x: x.new_tensor([1.0]),
    "synchronize": lambda x: torch.cuda.synchronize(),
}


@pytest.fixture
def x():
    return torch.arange(4.0, device="cuda")


def captured(work, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = work()
    return graph, result


def test_results_views_and_gradients_stay_on_the_device(x):
    layer = nn.Linear(4, 2).cuda()
    layer(x).sum().backward()
    for tensor in (x[1:], x * torch.tensor(2), torch.zeros_like(x), layer.weight, layer.weight.grad):
        assert tensor.device == torch.device("cuda:0") and tensor.is_cuda and not tensor.is_cpu
    assert x.cpu().numpy().tolist() == [0, 1, 2, 3] and x.is_cuda


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(4),
        lambda x: nn.Linear(4, 2)(x),
        lambda x: torch.stack([x[0], torch.tensor(1.0)]),
        lambda x: torch.tensor(1.0).add_(x[0]),
        lambda x: torch.ones(4)[x.long()],
        lambda x: x.numpy(),
        lambda x: torch.rand(2, device=x.device, generator=torch.Generator()),
        lambda x: fill_hashes[(1,)](x.long(), torch.arange(4), 0, 4),
    ],
)
def test_mixed_devices_are_refused(x, fault):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=r"cpu"):
        fault(x)


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_is_counted_and_spoils_a_capture(x, wait):
    before = len(activity.waits)
    wait(x)
    (line,) = activity.waits[before:]
    assert "test_device.py" in line
    with pytest.raises(RuntimeError, match="capturing"):
        captured(lambda: wait(x))


def test_a_hidden_or_swallowed_read_spoils_a_capture(x):
    def swallowing():
        with pytest.raises(RuntimeError):
            x.tolist()

    for work in (swallowing, lambda: x.add(x, alpha=x[1])):
        with pytest.raises(RuntimeError, match="capturing"):
            captured(work)


def test_another_thread_spoils_only_a_global_capture(x):
    def beside_a_thread():
        def pin():
            try:
                torch.empty(4, pin_memory=True)
            except RuntimeError as error:
                errors.append(error)

        thread = threading.Thread(target=pin)
        thread.start()
        thread.join()

    errors = []
    captured(beside_a_thread, capture_error_mode="thread_local")
    assert not errors
    with pytest.raises(RuntimeError, match="pinning"):
        captured(beside_a_thread)


def test_a_capture_has_no_effect_and_a_replay_runs_no_python(x):
    calls, on_host, counts = [], torch.tensor(1.0), (activity.captures, activity.replays)

    def work():
        calls.append(None)
        return x.add_(len(calls)) * on_host.add_(1)

    graph, result = captured(work)
    assert x.tolist() == [0, 1, 2, 3] and result.isnan().all()
    on_host.fill_(100)
    graph.replay()
    graph.replay()
    assert result.tolist() == [4, 6, 8, 10] and len(calls) == 1 and on_host == 100
    assert (activity.captures, activity.replays) == (counts[0] + 1, counts[1] + 2)


def test_a_replay_notices_that_its_input_was_freed(x):
    inputs = [x + 1]
    graph, _ = captured(lambda: 2 * inputs[0])
    inputs[0] = x + 2
    with pytest.raises(RuntimeError, match="freed since"):
        graph.replay()


def test_a_graph_in_a_cycle_stays_alive_and_spoils_the_capture_that_collects_it(x):
    gc.collect()
    before = activity.live_graphs
    gc.disable()
    try:
        cycle = [captured(lambda: x + 1)]
        cycle.append(cycle)
        del cycle
        assert activity.live_graphs == before + 1
        with pytest.raises(RuntimeError, match="freeing another graph"):
            captured(gc.collect)
    finally:
        gc.enable()
    assert activity.live_graphs == before


@pytest.mark.parametrize("kernels", ["triton", "numba"])
def test_kernels_are_replayed(kernels, monkeypatch):
    monkeypatch.setenv("SIMULATED_KERNELS", kernels)
    images, equalize = torch.zeros(2, 3, 20, 20, dtype=torch.uint8, device="cuda"), fa.Op("equalize")
    equalize(images)
    graph, result = captured(lambda: equalize(images))
    before = activity.launches["run_chains"]
    images.random_(100)
    graph.replay()
    assert torch.equal(result.cpu(), equalize(images.cpu()))
    assert activity.launches["run_chains"] - before == (kernels == "triton")


def test_a_compiled_model_can_be_captured_but_not_compiled_in_a_capture(x):
    torch.compiler.reset()
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).cuda()
    compiled, before = torch.compile(model, dynamic=False), activity.compilations

    def gradient(inputs):
        return torch.autograd.grad(compiled(inputs).sum(), model[0].weight)[0]

    assert gradient(x).is_cuda and activity.compilations == before + 1
    graph, result = captured(lambda: gradient(x))
    x.mul_(0.1)
    graph.replay()
    assert torch.equal(result, torch.autograd.grad(model(x).sum(), model[0].weight)[0])
    with pytest.raises(RuntimeError, match="compil"):
        captured(lambda: gradient(x[None]))


def test_a_built_in_model_compiles_under_autocast_and_is_captured():
    torch.compiler.reset()
    model, images = fa.create_model("wrn-10-1").cuda().eval(), torch.rand(2, 3, 8, 8, device="cuda")
    compiled = torch.compile(model, dynamic=False, fullgraph=True)

    def gradient(network, device="cuda"):
        with torch.autocast(device, torch.bfloat16):
            inputs = images.to(device).detach().requires_grad_()
            return torch.autograd.grad(network(inputs)[:, 0].sum(), inputs)[0]

    gradient(compiled)
    graph, result = captured(lambda: gradient(compiled))
    images.uniform_()
    graph.replay()
    # Compiled code runs the CPU's own convolution, and not the simulator's.
    assert torch.equal(result.cpu(), gradient(model.cpu(), "cpu"))


def test_a_child_process_has_the_device():
    code = "import torch; print(torch.ones(1).cuda().device, torch.cuda.get_device_capability())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"cuda:0 {capability()}\n"
