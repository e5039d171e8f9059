import copy

import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

import fastaug as fa
from fastaug.common.precision import without_tf32
from fastaug.evaluation.network import borrowed
from fastaug.kernels import rectifier
from fastaug.kernels.draws import Draws
from fastaug.kernels.rectifier import is_fused
from fastaug.models import onednn
from fastaug.models.builtin import PreActBlock
from fastaug.models.folding import folded
from tests.attacks.test_pgd import published_pgd, start_of
from tests.training.models import batch, seeded


def projection(inputs, outputs, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


BLOCKS = {
    "preact": lambda: PreActBlock(16, 16, 1),
    "preact, strided": lambda: PreActBlock(16, 24, 2),
    "preact, widened": lambda: PreActBlock(16, 24, 1),
    "preact with SiLU": lambda: PreActBlock(16, 24, 2, nn.SiLU),
    "basic": lambda: BasicBlock(16, 16),
    "basic, strided": lambda: BasicBlock(16, 24, 2, projection(16, 24, 2)),
    "bottleneck, dilated": lambda: Bottleneck(16, 4, dilation=2),
    "bottleneck, grouped": lambda: Bottleneck(16, 8, 2, projection(16, 32, 2), groups=2),
    "sequence with a bias": lambda: nn.Sequential(
        nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 1), nn.SiLU()
    ),
    "depthwise sequence": lambda: nn.Sequential(
        nn.Conv2d(16, 16, 3, 2, 1, groups=16), nn.BatchNorm2d(16), nn.ReLU6(inplace=True)
    ),
}


def trained(model):
    """BN as training leaves it, with negative and zero scales too."""
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        for values in (norm.weight.data, norm.bias.data, norm.running_mean):
            values.normal_(0, 0.7)
        norm.weight.data[0] = 0
        norm.running_var.uniform_(0.3, 2)
    return model.eval()


def output_and_gradient(model, x):
    x = x.detach().requires_grad_()
    y = model(x)
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y)
    return y.detach().double(), torch.autograd.grad(y, x, weights)[0].double()


def bn_calls(model, x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(x)
    return sum(event.name == "aten::batch_norm" for event in profile.events())


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_equals_itself_in_float64(name, layout, device):
    block = trained(seeded(BLOCKS[name])).to(device)
    exact = copy.deepcopy(block).double()
    with folded(block), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for count, height, width in [(2, 12, 12), (9, 4, 4), (1, 7, 10), (11, 9, 3), (10, 1, 1), (16, 8, 8)]:
            x = torch.randn(count, 16, height, width).to(device, memory_format=layout)
            expected = output_and_gradient(exact, x.double())
            torch.testing.assert_close(output_and_gradient(block, x), expected, rtol=1e-4, atol=1e-4)
            assert block(x).is_contiguous(memory_format=layout) or height == 1
        in_a_kernel = "SiLU" not in name and is_fused(x)
        assert bn_calls(block, x) == (name.startswith("preact") and not in_a_kernel)


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "padding"),
    [(3, 7, 2, 3), (1, 4, 4, 0), (4, (5, 8), 3, (0, 2)), (3, 4, 5, 1)],
)
def test_a_stem_equals_itself_in_float64(channels, kernel, stride, padding):
    stem = trained(nn.Sequential(seeded(nn.Conv2d, channels, 8, kernel, stride, padding), nn.BatchNorm2d(8)))
    exact = copy.deepcopy(stem).double()
    with folded(stem):
        for count, height, width in [(2, 32, 32), (1, 19, 26), (11, 9, 7), (9, 5, 4)]:
            x = torch.randn(count, channels, height, width).to(memory_format=torch.channels_last)
            expected = output_and_gradient(exact, x.double())
            torch.testing.assert_close(output_and_gradient(stem, x), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["wrn-10-1", "resnet18-cifar"])
def test_under_autocast_it_is_as_near_to_float64_as_the_model_itself(name, dtype, device):
    model, (images, _) = trained(seeded(fa.create_model, name)).to(device), batch(9, 16, device)
    _, exact = output_and_gradient(copy.deepcopy(model).double(), images.double())
    with torch.autocast(device.type, dtype):
        _, plain = output_and_gradient(model, images)
        with folded(model):
            _, ours = output_and_gradient(model, images)
    assert (ours - exact).norm() < 1.5 * (plain - exact).norm()


def test_the_attack_equals_the_published_loop_and_follows_the_weights(device):
    model, (images, labels) = trained(seeded(fa.create_model, "wrn-10-1")).double().to(device), batch(4)
    images, labels, draws = (
        images.double().to(device),
        labels.to(device),
        Draws(1, torch.arange(4).to(device)),
    )
    for _ in range(2):
        expected = published_pgd(model, images, labels, start_of("ce", images, draws), "ce", steps=3)
        ours = fa.PGD(step_size=0.007, steps=3, loss="ce")(model, images, labels, draws=draws)
        torch.testing.assert_close(ours, expected, rtol=0, atol=1e-12)
        trained(model)


class Doubled(PreActBlock):
    def forward(self, x):
        return 2 * super().forward(x)


CHANGES = {
    "a hook": lambda block: block.norm2.register_forward_hook(lambda module, inputs, y: 2 * y),
    "another norm": lambda block: setattr(block, "norm2", nn.GroupNorm(2, 16)),
    "no statistics": lambda block: setattr(block, "norm2", nn.BatchNorm2d(16, track_running_stats=False)),
    "reflection": lambda block: setattr(block.conv2, "padding_mode", "reflect"),
    "a parametrisation": lambda block: nn.utils.parametrizations.weight_norm(block.conv1),
    "a wider shortcut": lambda block: setattr(block, "shortcut", nn.Conv2d(16, 16, 3, padding=1)),
    "a subclass": lambda block: setattr(block, "__class__", Doubled),
    "a patched layer": lambda block: setattr(block.conv2, "forward", lambda x: 2 * x),
    "a patched block": lambda block: setattr(block, "forward", lambda x: 2 * x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_block_runs_as_it_is(change):
    block, x = trained(seeded(BLOCKS["preact"])), torch.randn(2, 16, 6, 6)
    CHANGES[change](block)
    expected = output_and_gradient(block.eval(), x)
    with folded(block):
        torch.testing.assert_close(output_and_gradient(block, x), expected, rtol=0, atol=0)
    torch.testing.assert_close(output_and_gradient(block, x), expected, rtol=0, atol=0)


def test_the_blocks_are_given_back_after_an_error_and_after_nesting():
    model, (images, _) = seeded(fa.create_model, "wrn-10-1"), batch(2)
    with pytest.raises(ZeroDivisionError), folded(model):
        fa.PGD(steps=1)(model, images)
        assert bn_calls(model, images) == 4
        raise ZeroDivisionError
    assert bn_calls(model, images) == 7
    model(images).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_evaluation_folds_its_fp32_copy_and_may_go_backward_twice():
    model, (images, _) = trained(seeded(fa.create_model, "wrn-10-1")).bfloat16(), batch(2)
    expected = output_and_gradient(copy.deepcopy(model).float(), images)
    with borrowed(model, torch.device("cpu")) as network:
        torch.testing.assert_close(output_and_gradient(network, images), expected, rtol=1e-4, atol=1e-5)
        total = network(images.requires_grad_()).sum()
        assert torch.equal(*(torch.autograd.grad(total, images, retain_graph=True)[0] for _ in range(2)))


def test_packed_weights_serve_this_cpu():
    x = torch.zeros(2, 16, 4, 4).contiguous(memory_format=torch.channels_last)
    assert onednn.serves(x) == torch.backends.cpu.get_cpu_capability().startswith("AVX")
    assert not onednn.serves(x.contiguous()) and not onednn.serves(x.double())


@pytest.mark.parametrize("name", ["wrn-10-1", "resnet18-cifar"])
def test_swapping_every_relu_leaves_none_folded_or_not(name):
    model, (images, _) = trained(seeded(fa.create_model, name)).double(), batch(2)
    images = images.double()
    for parent in list(model.modules()):
        for key, child in parent.named_children():
            if isinstance(child, nn.ReLU):
                setattr(parent, key, nn.SiLU())
    with torch.profiler.profile() as profile:
        expected = output_and_gradient(model, images)
    assert not any("relu" in event.name for event in profile.events())
    with folded(model):
        torch.testing.assert_close(output_and_gradient(model, images), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("fault", [lambda out, *_, **__: out.zero_(), lambda *_, **__: 1 / 0])
def test_with_a_faulty_triton_kernel_it_warns_once_and_is_right(fault, monkeypatch, caplog, request):
    model, (images, _) = trained(seeded(fa.create_model, "wrn-10-1")).cuda(), batch(2, 16, "cuda")
    images = images.contiguous(memory_format=torch.channels_last)
    assert is_fused(images)
    monkeypatch.setattr("fastaug.kernels.triton.rectifier.rectify", fault)
    rectifier._is_proven.cache_clear()
    request.addfinalizer(rectifier._is_proven.cache_clear)
    with without_tf32():
        expected = output_and_gradient(model, images)
        with folded(model):
            torch.testing.assert_close(output_and_gradient(model, images), expected, rtol=1e-4, atol=1e-5)
    assert caplog.text.count("Triton kernel") == 1


def test_a_global_hook_sees_every_layer():
    model, seen = seeded(fa.create_model, "wrn-10-1"), set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        fa.PGD(steps=1)(model, *batch(2))
    assert seen >= set(model.modules())


class Altered:
    """torch's oneDNN operators, with one of them missing or giving other results."""

    def __init__(self, name, missing):
        self.name, self.missing = name, missing

    def __getattr__(self, name):
        operator = getattr(torch.ops.mkldnn, name)
        if name == self.name and self.missing:
            raise AttributeError(name)
        return (lambda *given: operator(*given) + 1) if name == self.name else operator


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("_is_mkldnn_bf16_supported", True),
        ("_reorder_convolution_weight", True),
        ("_convolution_transpose_pointwise", True),
        ("_convolution_pointwise", False),
    ],
)
def test_without_onednns_operators_it_warns_once_and_is_right(name, missing, monkeypatch, caplog, request):
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("needs an x86 CPU")
    monkeypatch.setattr(onednn, "_OPS", Altered(name, missing))
    onednn._proven_dtypes.cache_clear()
    request.addfinalizer(onednn._proven_dtypes.cache_clear)
    model, (images, _) = trained(seeded(fa.create_model, "wrn-10-1")), batch(2)
    expected = output_and_gradient(model, images)
    for _ in range(2):
        with folded(model):
            torch.testing.assert_close(output_and_gradient(model, images), expected, rtol=1e-4, atol=1e-5)
    assert caplog.text.count("oneDNN") == 1


@pytest.mark.parametrize(
    ("options", "unfolded"),
    [
        ({}, 0),
        ({"block": "Bottleneck", "avg_down": True, "block_args": {"attn_layer": "se"}}, 0),
        ({"stem_type": "deep", "act_layer": nn.SiLU}, 1),
    ],
)
def test_timms_resnets_are_folded_and_equal_themselves(options, unfolded, extra):
    resnet = extra("timm").models.resnet
    options = options | {"block": getattr(resnet, options.get("block", "BasicBlock"))}
    model = trained(
        seeded(lambda: resnet.ResNet(layers=[1] * 4, channels=[16] * 4, base_width=16 * 4, **options))
    )
    x = torch.rand(2, 3, 32, 32)
    expected = output_and_gradient(model, x)
    with folded(model):
        torch.testing.assert_close(output_and_gradient(model, x), expected, rtol=1e-4, atol=1e-4)
        assert bn_calls(model, x) == unfolded


class Flattening(nn.Module):
    def forward(self, x):
        return x.view(len(x), -1)


@pytest.mark.parametrize("own_pool", [False, True])
def test_a_model_in_the_default_layout_runs_channels_last_and_shows_nothing_of_it(own_pool):
    model, x = trained(seeded(ResNet, BasicBlock, [1] * 4)), torch.rand(2, 3, 64, 64)
    if own_pool:
        model.avgpool, model.fc = Flattening(), nn.Linear(2048, 10)
    expected = output_and_gradient(model, x)
    with folded(model), torch.profiler.profile() as profile:
        found = output_and_gradient(model, x)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    assert found[1].is_contiguous() and all(weight.is_contiguous() for weight in model.parameters())
    names = [event.name for event in profile.events()]
    assert "aten::batch_norm" not in names and names.count("_Relaid") == (8 if own_pool else 1)
