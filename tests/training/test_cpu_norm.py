import copy

import pytest
import torch
from torch import nn

import fastaug as fa
from fastaug.training.cpu_norm import normalised
from fastaug.training.fusing import fused_norms
from tests.training.models import batch, seeded

SHAPES = [(2, 1, 1, 1), (3, 5, 7, 9), (37, 16, 32, 31), (5, 640, 8, 8), (300, 24, 13, 11)]


def results(run, norm, x, gradient):
    x = x.detach().requires_grad_()
    y = run(x)
    gradients = torch.autograd.grad(y, [x, norm.weight, norm.bias], gradient.to(y.dtype))
    return [each.detach().double() for each in (y, *gradients, *norm.buffers())]


def problem(shape, dtype, mean=1.0):
    norm = seeded(nn.BatchNorm2d, shape[1])
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    # Few distinct values, so that none lies within rounding of the ReLU's kink.
    x = (torch.randint(-8, 9, shape) / 4 + mean).to(dtype, memory_format=torch.channels_last)
    return norm, x, torch.randn(shape).to(dtype)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-8)])
@pytest.mark.parametrize("shape", SHAPES)
def test_equals_torch_in_float64(shape, dtype, bound, relu):
    norm, x, gradient = problem(shape, dtype)
    exact = copy.deepcopy(norm).double()
    expected = results(
        nn.Sequential(exact, nn.ReLU() if relu else nn.Identity()), exact, x.double(), gradient
    )
    ours = results(lambda x: normalised(norm, x, relu=relu), norm, x, gradient)
    for mine, theirs in zip(ours, expected, strict=True):
        torch.testing.assert_close(mine, theirs, rtol=bound, atol=1e-5 * max(theirs.abs().max().item(), 1))


@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("relu", [False, True])
def test_eval_mode_equals_torch(relu, learns):
    norm, x, gradient = problem(SHAPES[1], torch.float32)
    norm(x)
    norm.eval().requires_grad_(learns)
    inputs = [x.requires_grad_(), *[norm.weight, norm.bias] * learns]
    ours, expected = normalised(norm, x, relu=relu), norm(x).relu() if relu else norm(x)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, gradient) for y in (ours, expected)))


def test_a_large_mean_costs_the_variance_no_digits():
    norm, x, _ = problem((64, 4, 16, 16), torch.float32, mean=10_000)
    norm.momentum = 1.0
    normalised(norm, x, relu=False)
    torch.testing.assert_close(norm.running_var, x.double().var((0, 2, 3)).float())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("wrong", [torch.nan, torch.inf])
def test_what_is_not_finite_stays_so(dtype, wrong):
    norm, x, _ = problem((4, 3, 5, 5), dtype)
    x[1, 2, 3, 4] = wrong
    assert normalised(norm, x, relu=True).isnan().all((0, 2, 3)).tolist() == [False, False, True]


def test_threads_change_no_bit():
    def on(threads):
        torch.set_num_threads(threads)
        norm, x, gradient = problem(SHAPES[-1], torch.float32)
        return results(lambda x: normalised(norm, x, relu=True), norm, x, gradient)

    before = torch.get_num_threads()
    try:
        torch.testing.assert_close(on(1), on(3), rtol=0, atol=0)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("name", ["wrn-10-1", "resnet18"])
def test_a_model_learns_the_same_and_is_given_back(name):
    model, (images, labels) = seeded(fa.create_model, name), batch(side=40)
    plain = copy.deepcopy(model)
    with fused_norms(model), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as seen:
        loss = nn.functional.cross_entropy(model(images), labels)
    assert not any("batch_norm" in event.name for event in seen.events())
    expected = nn.functional.cross_entropy(plain(images), labels)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    ours, theirs = (
        torch.cat([each.flatten() for each in torch.autograd.grad(value, network.parameters())])
        for value, network in ((loss, model), (expected, plain))
    )
    assert (ours - theirs).norm() < 0.01 * theirs.norm()  # a value at a ReLU's kink may fall either way
    assert not any({"forward", "activate"} & vars(module).keys() for module in model.modules())
