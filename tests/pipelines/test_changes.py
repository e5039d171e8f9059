"""A loader that is changed between epochs gives what one made that way would."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, transforms

import fastaug as fa
from tests.pipelines.engines.test_resident import Counting
from tests.pipelines.samples import assert_same


def recipe(*extra, size=8, p=0.5, backend=None):
    return fa.Compose([fa.RandomResizedCrop(size), fa.RandomHorizontalFlip(p), *extra], backend=backend)


def assert_follows(changed, made):
    made.set_epoch(changed.state_dict()["epoch"])
    assert (changed.image_shape, len(changed)) == (made.image_shape, len(made))
    torch.testing.assert_close(list(changed), list(made), rtol=0, atol=0, check_stride=True)


def test_assigned_attributes_take_effect(load, numbered):
    options = {"shuffle": True, "seed": 0}
    loader = load(numbered(23), **options)
    for name, value in [
        ("size", 6),
        ("size", 10),
        ("transform", recipe()),
        ("size", None),
        ("mixer", fa.CutMix(3)),
        ("transform", recipe(size=5)),
        ("memory_format", torch.contiguous_format),
        ("transform", lambda images: 1 - images),
        ("mixer", None),
        ("transform", None),
        ("batch_size", 3),
        ("dtype", torch.uint8),
        ("seed", 5),
        ("drop_last", True),
        ("shuffle", False),
    ]:
        list(loader)
        setattr(loader, name, value)
        options[name] = value
        assert_follows(loader, load(numbered(23), **options))


def test_changes_in_place_take_effect(load, numbered, pipeline):
    backend = "dali" if pipeline == "dali" else None

    def make(*extra, mixed=1.0, **settings):
        transform, mixer = recipe(*extra, backend=backend, **settings), fa.Mixup(3, p=mixed, backend=backend)
        return load(numbered(23), transform=transform, mixer=mixer, seed=0)

    loader = make()
    members = loader.transform.transforms
    list(loader)
    members[0].size = (10, 10)
    assert_follows(loader, make(size=10))
    members[1].p, loader.mixer.p = 1.0, 0.0
    assert_follows(loader, make(size=10, p=1, mixed=0))
    members.append(fa.Cutout(3))
    members[0] = fa.RandomResizedCrop(7)
    assert_follows(loader, make(fa.Cutout(3), size=7, p=1, mixed=0))


def test_kept_frames_follow_a_crop_that_is_changed_in_place(load, numbered):
    loader = load(numbered(23), transform=fa.CenterCrop(8))
    list(loader)
    loader.transform.size = (6, 6)
    assert_follows(loader, load(numbered(23), transform=fa.CenterCrop(6)))


@pytest.mark.parametrize("odd", [None, 150])
def test_progressive_resizing_decodes_nothing_again(odd):
    loader, made = (fa.Loader(Counting(odd), 8, transform=recipe(size=size), seed=0) for size in (6, 9))
    list(loader), list(loader)
    loader.transform = recipe(size=9)
    assert loader.image_shape == (3, 9, 9)
    loader.source.reads.clear()
    assert_follows(loader, made)
    assert not loader.source.reads


def test_a_datasets_own_transform_may_change(numbered):
    dataset = datasets.ImageFolder(numbered(23), transforms.ToTensor())
    loader = fa.Loader(dataset, 8, device="cpu")
    for size in (6, 9):
        list(loader)
        loader.dataset.transform = transforms.Compose([transforms.CenterCrop(size), transforms.ToTensor()])
        assert_same(loader, DataLoader(dataset, 8))


@pytest.mark.parametrize("name", ["num_workers", "limit", "device", "dataset", "pipeline", "transforms"])
def test_any_other_assignment_is_refused(numbered, name):
    with pytest.raises(AttributeError, match=f"new {name}; .* transform, mixer, size"):
        setattr(fa.Loader(numbered(23)), name, 1)


def test_a_wrong_value_is_refused_and_can_be_put_right(numbered):
    loader = fa.Loader(numbered(23), 23, device="cpu")
    with pytest.raises(ValueError, match="batch_size"):
        loader.batch_size = 0
    loader.mixer = fa.Mixup(2)
    with pytest.raises(ValueError, match="classes"):
        list(loader)
    loader.mixer = fa.Mixup(3)
    assert next(iter(loader))[1].shape == (23, 3)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"transform": recipe(), "mixer": fa.RMix(3)}], ids=["plain", "mixed"]
)
def test_the_memory_format_changes_only_the_layout(load, numbered, dtype, options):
    options = {"seed": 0, "dtype": dtype, **options}
    batches = list(load(numbered(23), 2, memory_format=torch.contiguous_format, **options))
    assert all(images.is_contiguous() for images, _ in batches)
    assert_same(batches, load(numbered(23), 2, **options))


def test_a_dataset_gets_the_layout_that_dataloader_gives():
    dataset = TensorDataset(torch.rand(4, 3, 8, 8), torch.arange(4))
    for source in (dataset, list(dataset)):
        ((images, _),), ((expected, _),) = fa.Loader(source, 4), DataLoader(source, 4)
        assert images.stride() == expected.stride()
    ((images, _),) = fa.Loader(dataset, 4, memory_format=torch.channels_last)
    assert images.is_contiguous(memory_format=torch.channels_last)
