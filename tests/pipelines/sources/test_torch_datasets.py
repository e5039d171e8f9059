"""Other people's torch Datasets."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ChainDataset, ConcatDataset, DataLoader, Dataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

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
    assert loader.pipeline == ("stream" if cropped or wrapper == "joined" else "resident")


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


@pytest.mark.parametrize("source", [ChainDataset([]), IMAGES[0], None, DataLoader([])])
def test_what_is_no_source_is_refused(source):
    with pytest.raises(TypeError, match=r"a path, \(images, labels\) or a map-style Dataset"):
        fa.Loader(source)
