"""Other people's torch Datasets."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import CIFAR10, ImageFolder

import fastaug as fa
from tests.pipelines.samples import assert_same, assert_within, everything, noise, picture

IMAGES = [noise(6, 5, seed=seed) for seed in range(7)]
LABELS = [0, 2, 1, 0, 2, 1, 1]


class Items(Dataset):
    def __init__(self, items):
        self.items, self.reads = list(items), 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.reads += 1
        return self.items[index]


ITEMS = {
    "PIL": lambda image, label: (Image.fromarray(image), label),
    "array": lambda image, label: (image, np.int32(label)),
    "uint8 tensor": lambda image, label: [torch.from_numpy(image).permute(2, 0, 1), torch.tensor(label)],
    "float tensor": lambda image, label: (transforms.ToTensor()(image), label),
    "mapping": lambda image, label: {"label": label, "image": Image.fromarray(image), "id": "x"},
}


@pytest.mark.parametrize("kind", ITEMS)
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"pipeline": "resident"}], ids=str)
def test_every_kind_of_item(kind, options):
    dataset = Items(map(ITEMS[kind], IMAGES, LABELS))
    loader = fa.Loader(dataset, 3, device="cpu", **options)
    images, labels = everything(loader)
    assert np.array_equal(images, IMAGES)
    assert (labels, loader.classes) == (LABELS, ["0", "1", "2"])
    assert loader.dataset is dataset


WRAPPERS = {
    "whole": lambda dataset: dataset,
    "subset": lambda dataset: Subset(Subset(dataset, range(22, 2, -1)), torch.tensor([19, 0, 4, 4, 11])),
    "joined": lambda dataset: ConcatDataset([dataset, dataset]),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("cropped", [False, True])
def test_it_gives_what_dataloader_gives(numbered, wrapper, cropped):
    transform = transforms.Compose([transforms.CenterCrop(8)] * cropped + [transforms.ToTensor()])
    dataset = WRAPPERS[wrapper](ImageFolder(numbered(23), transform))
    loader = fa.Loader(dataset, batch_size=4, shuffle=False, num_workers=2, pin_memory=True, device="cpu")
    for ours, theirs in zip(loader, DataLoader(dataset, batch_size=4), strict=True):
        torch.testing.assert_close(list(ours), theirs)
    assert loader.pipeline == "resident"


def test_a_tensor_dataset_is_its_tensors():
    tensors = torch.from_numpy(np.stack(IMAGES)).permute(0, 3, 1, 2), torch.tensor(LABELS)
    loader = fa.Loader(TensorDataset(*tensors), 3, dtype=torch.uint8, device="cpu")
    assert_same(loader, DataLoader(TensorDataset(*tensors), 3))
    assert loader.pipeline == "resident"


def test_a_datasets_own_random_transform_runs_every_epoch(numbered):
    loader = fa.Loader(ImageFolder(numbered(23), transforms.RandomCrop(8)), 23, device="cpu")
    assert not np.array_equal(everything(loader)[0], everything(loader)[0])


def test_the_first_batch_does_not_wait_for_a_pass_over_the_data():
    dataset = Items([(IMAGES[0], 0)] * 1000)
    next(iter(fa.Loader(dataset, 4, device="cpu")))
    assert dataset.reads < 10


def test_stale_targets_are_not_believed():
    dataset = Items(zip(IMAGES, LABELS, strict=True))
    dataset.targets = LABELS[::-1]
    images, labels = everything(fa.Loader(dataset, 3, limit=3, device="cpu"))
    assert sorted(labels) == [0, 1, 2]
    assert labels == [
        LABELS[[np.array_equal(image, each) for each in IMAGES].index(True)] for image in images
    ]


def test_mixed_sizes_and_modes():
    images = [picture(20, 30), picture(33, 17).convert("L"), picture(9, 9).convert("CMYK")]
    loader = fa.Loader(Items((image, 0) for image in images), 2, transform=fa.Resize((8, 8)), device="cpu")
    expected = [image.convert("RGB").resize((8, 8), Image.Resampling.BILINEAR) for image in images]
    assert_within(everything(loader)[0], expected, (1, 0.25))


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (IMAGES[0], "must be a pair of an image and its label"),
        (("cat.png", 0), "its image is a str"),
        ((IMAGES[0], "cat"), "must be an integer, not 'cat'"),
        ((IMAGES[0], 0.5), "must be integer class ids"),
        ((torch.linspace(-2, 2, 90).view(3, 6, 5), 0), "normalise with Loader's transform="),
        ((IMAGES[0][1:], 0), "comes to 5x5"),
    ],
)
def test_a_wrong_item_is_named(item, message):
    with pytest.raises((TypeError, ValueError), match=f"sample 1 of the Items.*{message}"):
        list(fa.Loader(Items([(IMAGES[0], 0), item]), device="cpu"))


def test_a_datasets_own_error_keeps_its_type_and_names_the_sample():
    class Failing(Items):
        def __getitem__(self, index):
            return {0: self.items[0]}[index]

    with pytest.raises(KeyError) as error:
        list(fa.Loader(Failing(zip(IMAGES, LABELS, strict=True)), num_workers=2, device="cpu"))
    assert error.value.__notes__ == ["while reading sample 1 of the Failing"]


@pytest.mark.parametrize("source", [IMAGES[0], None, DataLoader([])])
def test_what_is_no_source_is_refused(source):
    with pytest.raises(TypeError, match=r"a path, \(images, labels\) or a map-style Dataset"):
        fa.Loader(source)


class Turned(Dataset):
    """Each read draws an image and its label together."""

    def __len__(self):
        return 60

    def __getitem__(self, index):
        label = int(torch.randint(4, ()))
        return torch.full((3, 4, 4), label, dtype=torch.uint8), label


class Corrected(Turned):
    classes, targets = list("abcd"), [index % 4 for index in range(60)]

    def __getitem__(self, index):
        label = 0 if index % 20 == 3 else self.targets[index]
        return torch.full((3, 4, 4), label, dtype=torch.uint8), label


@pytest.mark.parametrize("kind", [Turned, Corrected])
@pytest.mark.parametrize(
    "options", [{}, {"limit": 50}, {"classes": list("abcd")}, {"pipeline": "resident", "limit": 50}], ids=str
)
def test_a_label_comes_with_its_image_whatever_is_read_first(kind, options):
    loader = fa.Loader(kind(), 16, device="cpu", **options)
    assert len(loader.classes) == 4
    for _ in range(2):
        images, labels = everything(loader)
        assert images[:, 0, 0, 0].tolist() == labels


def test_classes_renumber_the_labels_of_items():
    images, labels = everything(fa.Loader(Corrected(), 16, classes=list("dcba"), device="cpu"))
    assert (3 - images[:, 0, 0, 0]).tolist() == labels


class Halved(ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image, label // 2


class Backwards(Subset):
    def __getitem__(self, index):
        return super().__getitem__(len(self) - 1 - index)

    def __getitems__(self, indices):
        return [self[index] for index in indices]


def edited(dataset, **attributes):
    vars(dataset).update({name: edit(getattr(dataset, name)) for name, edit in attributes.items()})
    return dataset


def cifar():
    dataset = CIFAR10.__new__(CIFAR10)
    vars(dataset).update(data=np.stack(IMAGES), targets=list(LABELS), classes=list("abc"))
    dataset.transform, dataset.target_transform = transforms.ToTensor(), None
    return dataset


RELABELLED = {
    "subclass": Halved,
    "subclass of Subset": lambda *given: Backwards(ImageFolder(*given), range(3, 23)),
    "target_transform": lambda *given: ImageFolder(*given, target_transform=lambda label: 2 - label),
    "targets": lambda *given: edited(ImageFolder(*given), targets=lambda old: old[::-1]),
    "samples": lambda *given: edited(
        ImageFolder(*given), samples=lambda old: [(p, 4 - n) for p, n in old[2:]]
    ),
    "CIFAR's targets": lambda *given: edited(cifar(), targets=lambda old: torch.tensor(old[::-1])),
}


@pytest.mark.parametrize("kind", RELABELLED)
@pytest.mark.parametrize("direct", [True, False])
def test_a_relabelled_dataset_gives_its_items_labels(numbered, kind, direct):
    steps = [transforms.ToTensor()] + [torch.clone] * (not direct)
    dataset = RELABELLED[kind](numbered(23), transforms.Compose(steps))
    for limit in (None, 3):
        loader = fa.Loader(dataset, 4, limit=limit, device="cpu")
        assert len(loader.classes) > max(label for _, label in dataset)
        assert_same(loader, DataLoader(loader.dataset, 4))
    assert set(everything(loader)[1]) == {int(label) for _, label in dataset}  # the limit is balanced


@pytest.mark.parametrize("pipeline", ["resident", "stream"])
def test_labels_that_are_edited_between_epochs_take_effect(numbered, pipeline):
    folder, small = ImageFolder(numbered(23), transforms.ToTensor()), cifar()
    tensors = TensorDataset(torch.zeros(7, 3, 4, 4), torch.tensor(LABELS))
    datasets = [folder, Subset(small, [3, 0]), tensors]
    loaders = [fa.Loader(dataset, 4, pipeline=pipeline, device="cpu") for dataset in datasets]
    for loader in loaders:
        list(loader)
    folder.samples[0], small.targets[0], tensors.tensors[1][0] = (folder.samples[0][0], 2), 2, 2
    for loader, dataset in zip(loaders, datasets, strict=True):
        assert everything(loader)[1] == [label for _, label in dataset]
    folder.samples.reverse()
    with pytest.raises(ValueError, match="has changed since its loader was made"):
        list(loaders[0])


def test_a_limit_opens_no_more_of_an_image_folder_than_it_takes(numbered):
    opened = []
    fa.Loader(ImageFolder(numbered(23), lambda image: opened.append(0) or image), limit=3, device="cpu")
    assert len(opened) < 12  # a few calls try the transform out


def test_a_damaged_first_item_can_be_skipped():
    class Spoilt(Items):
        def __getitem__(self, index):
            return (Image.open(io.BytesIO(b"text")), 0) if index == 0 else self.items[index]

    dataset = Spoilt(zip(IMAGES, LABELS, strict=True))
    loader = fa.Loader(dataset, 7, limit=7, skip_unreadable=True, device="cpu")
    assert (everything(loader)[1], loader.classes) == (LABELS[1:], ["0", "1", "2"])
    with pytest.raises(ValueError, match="sample 0 of the Spoilt: it is not an image"):
        list(fa.Loader(dataset, device="cpu"))
