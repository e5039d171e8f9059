"""Transforms as modules: shapes, devices, gradients, and torchvision's arguments."""

import pickle

import pytest
import torch
import torchvision.transforms.v2 as tv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fastaug as fa
from fastaug.augment.framing import split_framing
from fastaug.kernels import dispatch
from tests.kernels.reference import each
from tests.kernels.runners import draws_for
from tests.kernels.samples import assert_close, noise


def everything(seed=None, backend=None):
    members = [
        fa.Resize(20),
        fa.CenterCrop(18),
        fa.RandomResizedCrop(16),
        fa.RandomCrop(16, 2, padding_mode="reflect"),
        fa.RandomHorizontalFlip(),
        fa.Op("rotate", 10),
        fa.AutoAugment(),
        fa.RandAugment(more_types=True),
        fa.RandomApply([fa.RandomResizedCrop(16), fa.ColorJitter(0.4, 0.4, 0.4, 0.1), fa.GaussianBlur(5)]),
        fa.RandomGrayscale(),
        fa.AugMix(all_ops=True, alpha=0.5),
        fa.Cutout(4),
        fa.Normalize(0.5, 0.25),
    ]
    return fa.Compose(members, seed=seed, backend=backend)


class Devices(TorchDispatchMode):
    """Collects the devices of all tensors that operations take."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen |= {leaf.device.type for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)}
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("seed", [None, 0])
def test_a_warm_call_neither_reads_the_device_nor_copies_to_it(seed):
    """The meta device has no values, so anything that would wait for a GPU raises there."""
    images, labels = torch.empty(4, 3, 24, 30, device="meta"), torch.empty(4, dtype=torch.long, device="meta")
    transform, mixer = everything(seed), fa.RMix(10, alpha=0.5, p=0.5, seed=seed)
    mixer(transform(images), labels)
    with Devices() as devices:
        mixed, targets = mixer(transform(images), labels)
    assert devices.seen == {"meta"}
    assert (mixed.shape, targets.shape) == ((4, 3, 16, 16), (4, 10))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["triton", "kornia"])
def test_a_warm_call_does_not_wait_for_the_gpu(backend):
    images, labels = noise(4, 3, 24, 30).cuda() / 255, torch.arange(4).cuda()
    transform, mixer = everything(0, backend), fa.RMix(4, backend=backend)
    mixer(transform(images), labels)
    torch.cuda.set_sync_debug_mode("error")
    try:
        mixed, _ = mixer(transform(images), labels)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert mixed.isfinite().all()


def test_a_single_image_is_a_batch_of_one(device):
    images = noise(1, 3, 24, 30).to(device)
    assert torch.equal(everything(0)(images[0]), everything(0)(images)[0])


@pytest.mark.parametrize("backend", [None, "kornia"])
def test_autocast_and_inference_mode_change_nothing(device, backend):
    images, transform = noise(4, 3, 24, 31).to(device), everything(0, backend)
    with torch.inference_mode(), torch.autocast(device.type, torch.float16):
        inside = transform(images)
    after, plain = transform(images), everything(0, backend)
    assert torch.equal(inside, plain(images)) and torch.equal(after, plain(images))


def test_the_result_never_shares_memory_with_the_input():
    images = noise(2, 3, 4, 4)
    for transform in (fa.Compose([]), fa.Op("identity"), fa.CenterCrop(4)):
        result = transform(images)
        assert torch.equal(result, images) and result.data_ptr() != images.data_ptr()


def test_a_transform_that_draws_nothing_follows_changes_to_its_settings_and_its_input():
    resize, op = fa.Resize(8), fa.Op("solarize", 100)
    transform, images = fa.Compose([resize, op]), noise(3, 3, 12, 15)

    def assert_as_new(images):
        new = [fa.Resize(resize.shorter), fa.Op(op.name, op.magnitude), *transform.members()[2:]]
        expected = fa.Compose(new)(images)
        for each_copy in (transform, transform, pickle.loads(pickle.dumps(transform))):
            assert torch.equal(each_copy(images), expected)

    for other in (images, images[:2], images[0], images[:, :1], images / 255, images.mT, images):
        assert_as_new(other)
    op.magnitude = 60
    assert_as_new(images)
    resize.shorter = 5
    assert_as_new(images)
    transform.transforms.append(fa.Op("flip"))
    assert_as_new(images)


def test_a_call_in_inference_mode_leaves_gradients_possible():
    flip, images = fa.Op("flip"), noise(2, 3, 4, 5) / 255
    with torch.inference_mode():
        flip(images)
    flip(images.requires_grad_())[..., 0].sum().backward()
    assert images.grad[..., -1].all() and not images.grad[..., :-1].any()


def test_a_compiled_model_may_hold_transforms():
    images = noise(2, 3, 24, 30) / 255
    compiled = torch.compile(torch.nn.Sequential(everything(0), torch.nn.ReLU()), backend="eager")
    assert torch.equal(compiled(images), everything(0)(images).relu())


def test_gradients_flow_through_crops_flips_and_normalize():
    ours, theirs = ((noise(2, 3, 9, 9) / 255).requires_grad_() for _ in range(2))
    fa.Compose([fa.CenterCrop(7), fa.Resize(5), fa.Op("flip"), fa.Normalize(0.5, 0.2)])(ours)[
        ..., :3
    ].square().sum().backward()
    reference = [tv.CenterCrop(7), tv.Resize(5), tv.RandomHorizontalFlip(1), tv.Normalize([0.5], [0.2])]
    tv.Compose(reference)(theirs)[..., :3].square().sum().backward()
    torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [(37, 50), (50, 37), (21, 21), (5, 90)], ids=str)
@pytest.mark.parametrize(
    "build",
    [
        lambda library: library.Resize(16),
        lambda library: library.Resize([16], max_size=20),
        lambda library: library.Resize((9, 60), tv.InterpolationMode.BILINEAR),
        lambda library: library.CenterCrop((4, 16)),
        lambda library: library.CenterCrop(40),
        lambda library: library.Compose([library.Resize(19), library.CenterCrop(14)]),
        lambda library: library.Compose([library.CenterCrop(5), library.Resize(12)]),
        lambda library: library.Compose([library.Resize(9), library.CenterCrop(12)]),
    ],
)
def test_resize_and_centre_crop_follow_torchvision(build, size):
    images = noise(2, 3, *size)
    assert_close(build(fa)(images), each(build(tv), images), 1)


def test_a_random_crop_after_a_resize_is_a_window_of_it():
    images = noise(1, 3, 30, 40)
    windows = fa.Resize(12)(images)[0].unfold(1, 10, 1).unfold(2, 10, 1).permute(1, 2, 0, 3, 4).flatten(0, 1)
    crops = fa.Compose([fa.Resize(12), fa.RandomCrop(10)], seed=0)(images.expand(300, -1, -1, -1))
    errors, found = (crops[:, None].int() - windows).abs().amax((2, 3, 4)).min(1)
    assert errors.max() <= 1 and len(found.unique()) == len(windows) == 21


@pytest.mark.parametrize("first", [[fa.RandomResizedCrop(12)], [fa.Resize(16), fa.RandomCrop(12)]])
def test_a_decoder_can_take_over_the_frame(first):
    images = noise(5, 3, 24, 30)
    whole, draws = fa.Compose([*first, fa.RandomCrop(12, 2), fa.AugMix()]), draws_for(images)
    framing, rest = split_framing(whole)
    framed = dispatch.execute([framing.plan(torch.tensor([[24, 30]] * 5), draws)], images)
    assert torch.equal(rest(framed, draws=draws), whole(images, draws=draws))
