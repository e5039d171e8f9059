import pytest
import torch

import fastaug as fa


@pytest.mark.parametrize(
    ("name", "classes", "parameters"),
    [
        ("wrn-34-10", 10, 46_160_474),
        ("wrn-34-10", 100, 46_218_164),
        ("wrn-28-10", 10, 36_479_194),
        ("wrn-28-2", 10, 1_467_610),
        ("wrn-40-2", 100, 2_255_156),
        ("preact-resnet18", 10, 11_172_170),
        ("preact-resnet18", 200, 11_269_640),
        ("resnet18", 1000, 11_689_512),
        ("resnet50", 1000, 25_557_032),
    ],
)
def test_parameter_counts(name, classes, parameters):
    with torch.device("meta"):
        model = fa.create_model(name, classes)
        assert model(torch.empty(2, 3, 64, 64)).shape == (2, classes)
    assert sum(weight.numel() for weight in model.parameters()) == parameters


def test_stays_channels_last_and_gives_fp32_logits():
    model, layouts = fa.create_model("wrn-10-1"), []
    for module in model.features.modules():
        module.register_forward_hook(lambda _, inputs, output: layouts.append(output.stride(1)))
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(torch.rand(2, 33, 47, 3).permute(0, 3, 1, 2))
    assert set(layouts) == {1} and logits.dtype == torch.float32


def test_takes_levels_and_one_channel():
    model = fa.create_model("wrn-10-1", channels=1).eval()
    levels = torch.randint(256, (2, 1, 28, 28), dtype=torch.uint8)
    assert torch.equal(model(levels), model(levels / 255))
    with pytest.raises(ValueError, match="shape \\(N, 1, H, W\\)"):
        model(torch.rand(2, 3, 28, 28))


@pytest.mark.parametrize(
    ("name", "message"), [("vgg", "choose from"), ("wrn-33-10", "depth"), ("wrn-34-1000", "billion")]
)
def test_a_wrong_name(name, message):
    with pytest.raises(ValueError, match=message):
        fa.create_model(name)


@pytest.mark.parametrize("name", ["wrn-10-1", "preact-resnet18"])
def test_silu_replaces_every_relu_and_nothing_else(name):
    plain, smooth = fa.create_model(name), fa.create_model(f"{name}-silu")
    kinds = [torch.nn.SiLU if type(each) is torch.nn.ReLU else type(each) for each in plain.modules()]
    assert list(map(type, smooth.modules())) == kinds
    smooth.load_state_dict(plain.state_dict())
