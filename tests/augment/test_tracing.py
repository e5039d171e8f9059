"""Whatever records or rewrites a model gets the right function of its input, or a clear refusal."""

import copy

import pytest
import torch
import torchvision.transforms.v2 as tv
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import fastaug as fa
from fastaug.augment import tracing
from tests.kernels.samples import noise
from tests.torchscript import script, trace

pytestmark = pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore:`torch.jit")
MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.3, 0.4]
ANY_COUNT = ({0: torch.export.Dim("count")},)


def compiled(model, example, **options):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager", **options)


FREEZING = {
    "trace": lambda model, example: trace(model, example),
    "export": lambda model, example: torch.export.export(
        model, (example,), dynamic_shapes=ANY_COUNT
    ).module(),
    "strict export": lambda model, example: torch.export.export(
        model, (example,), dynamic_shapes=ANY_COUNT, strict=True
    ).module(),
    "make_fx": lambda model, example: make_fx(model)(example),
    "vmap": lambda model, example: lambda images: torch.vmap(model)(images),
}
WAYS = FREEZING | {
    "compile": lambda model, example: compiled(model, example, fullgraph=True),
    "fx": lambda model, example: torch.fx.symbolic_trace(model),
}
FIXED = {
    "normalize": lambda library: library.Normalize(MEAN, STD),
    "evaluation": lambda library: library.Compose(
        [library.Resize(9), library.CenterCrop((6, 15)), library.Normalize(MEAN, STD)]
    ),
}


class Mixing(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = fa.RMix(1, seed=0)

    def forward(self, input):
        return self.mix(input, input[:, 0, 0, 0].long() * 0)[0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FIXED)
def test_a_fixed_transform_follows_its_input_at_any_batch_size(name, way):
    example, *others = (noise(8, 3, 12, 17) / 255).split([2, 1, 5])
    model = nn.Sequential(FIXED[name](fa))
    model(example)
    recorded = WAYS[way](model, example)
    for images in others:
        torch.testing.assert_close(recorded(images), FIXED[name](tv)(images))
        torch.testing.assert_close(model(images), FIXED[name](tv)(images))  # recording left nothing behind


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("shape", [(2, 3, 17, 12), (1, 12, 12)], ids=str)
@pytest.mark.parametrize(
    "transform",
    [fa.Normalize(0.5, 0.2), fa.Resize((5, 20)), fa.Resize(9, max_size=10), fa.CenterCrop(13)],
    ids=str,
)
def test_a_trace_gives_what_a_call_gives(transform, shape, dtype):
    levels = noise(4, 3, 17, 12).flatten()[: 2 * torch.Size(shape).numel()].view(2, *shape)
    example, images = levels if dtype == torch.uint8 else (levels / 255).to(dtype)
    bound = 1 if dtype == torch.uint8 and isinstance(transform, fa.Resize) else 2e-3
    traced = trace(transform, example)
    torch.testing.assert_close(traced(images), transform(images), rtol=0, atol=bound)


def test_a_trace_takes_another_image_size_only_where_that_is_right():
    example, images = torch.rand(1, 3, 8, 8), torch.rand(1, 3, 9, 14)
    free = fa.Compose([fa.Resize((6, 6)), fa.CenterCrop(4), fa.Normalize(MEAN, STD)])
    torch.testing.assert_close(trace(free, example)(images), free(images))
    for bound in (fa.Resize(6), fa.CenterCrop(4)):
        with pytest.raises(RuntimeError, match="must match the existing size"):
            trace(bound, example)(images)


def test_a_trace_refuses_levels_for_floats_and_floats_for_levels():
    levels = noise(1, 3, 4, 4)
    for example, images in ((levels, levels / 255), (levels / 255, levels)):
        with pytest.raises(RuntimeError, match="different dtypes"):
            trace(fa.Normalize(MEAN, STD), example)(images)


@pytest.mark.parametrize("way", [*FREEZING, "script"])
@pytest.mark.parametrize(
    ("model", "name"),
    [
        (nn.Sequential(fa.Compose([fa.RandomHorizontalFlip(), fa.Normalize(0, 1)])), "Compose"),
        (nn.Sequential(fa.Op("invert")), "Op"),
        (Mixing(), "RMix"),
    ],
)
def test_other_transforms_refuse_to_be_frozen(model, name, way):
    images = torch.rand(2, 3, 3, 4, 4) if way == "vmap" else torch.rand(2, 3, 4, 4)
    with pytest.raises(Exception, match=f"{name} cannot run under torch"):
        (script(model) if way == "script" else FREEZING[way](model, images))(images)


@pytest.mark.parametrize("way", [compiled, WAYS["fx"]])
@pytest.mark.parametrize("model", [nn.Sequential(fa.Cutout(3, seed=0), fa.AugMix(seed=0)), Mixing()])
def test_random_transforms_go_on_drawing_where_they_can_stay_whole(model, way):
    images, plain = noise(8, 3, 6, 6) / 255, copy.deepcopy(model)
    recorded = way(copy.deepcopy(model), images)
    results = [recorded(images) for _ in range(3)]
    assert all(torch.equal(result, plain(images)) for result in results) and not torch.equal(*results[:2])


@pytest.mark.parametrize("has_internals", [True, False])
def test_gradients_for_each_sample_pass_through_normalize(monkeypatch, has_internals):
    if not has_internals:
        monkeypatch.setattr(tracing, "_any_function_transform", None)
    normalize = fa.Normalize(MEAN, STD)
    gradients = torch.vmap(torch.func.grad(lambda image: normalize(image).sum()))(torch.rand(2, 3, 1, 1))
    torch.testing.assert_close(gradients.flatten(1), 1 / torch.tensor([STD, STD]))


def test_a_default_device_and_a_tensor_subclass_are_not_taken_for_a_tracer():
    images = noise(2, 3, 4, 4)
    with torch.device("cpu"):
        assert torch.equal(fa.Op("invert")(images), 255 - images)
    assert torch.equal(fa.Op("invert")(nn.Parameter(images, requires_grad=False)), 255 - images)


@pytest.mark.parametrize("name", FIXED)
def test_an_onnx_file_follows_its_input_at_any_batch_size(tmp_path, name):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    example, images = (noise(7, 3, 12, 17) / 255).split([2, 5])
    model = nn.Sequential(FIXED[name](fa)).eval()
    torch.onnx.export(model, (example,), tmp_path / "m.onnx", input_names=["x"], dynamic_shapes=ANY_COUNT)
    (result,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(result), FIXED[name](tv)(images))
