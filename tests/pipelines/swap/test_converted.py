"""Datasets whose own transform is converted, against DataLoader."""

import json
import logging
import pickle
from functools import partial
from itertools import chain

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, DataLoader, default_collate, random_split
from torchvision import datasets, transforms
from torchvision.transforms import v2

import fastaug as fa
from tests.pipelines.samples import assert_same, encoded, noise, picture, write

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.3, 0.25]
LEVEL = 1.01 / 255 / min(STD)


def recipe(*first):
    return transforms.Compose([*first, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])


def evaluation(*more, size=16):
    return recipe(transforms.Resize(size + 4), transforms.CenterCrop(size), *more)


def assert_like_dataloader(loader, dataset, tolerance=LEVEL, **options):
    expected = DataLoader(dataset, loader.batch_size, **options)
    for (images, targets), (their_images, their_targets) in zip(loader, expected, strict=True):
        atol = tolerance if images.is_floating_point() else 1
        torch.testing.assert_close(images, their_images, rtol=0, atol=atol, check_stride=True)
        torch.testing.assert_close(targets, their_targets)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Of several sizes, with the kinds of file that Pillow's `convert` and a viewer disagree about."""
    turned = Image.Exif()
    turned[274] = 6
    files = {
        f"{'ab'[at % 2]}/{at}.jpg": encoded(picture(30 + at, 50 - 2 * at, at), "JPEG") for at in range(7)
    }
    files["a/turned.jpg"] = encoded(picture(30, 44), "JPEG", exif=turned)
    files["b/alpha.png"] = encoded(np.dstack([picture(30, 44), noise(30, 44, 1)]))
    files["b/grey.jpg"] = encoded(picture(30, 44).convert("L"), "JPEG")
    return write(tmp_path_factory.mktemp("photos"), files)


def unopened(kind, transform, data, **attributes):
    dataset = kind.__new__(kind)
    vars(dataset).update(data=data, transform=transform, target_transform=None, **attributes)
    return dataset


def timm_dataset(root):
    data = pytest.importorskip("timm.data")
    return data.ImageDataset(str(root), transform=data.create_transform(16, mean=MEAN, std=STD))


def listed(kind, root):
    """One of torchvision's Datasets that find their files through downloaded lists."""
    files, labels = sorted(root.rglob("*.*")), [0, 1] * 5
    lists = {"_image_files": files, "_labels": labels, "_samples": list(zip(files, labels, strict=True))}
    return unopened(kind, evaluation(), None, root=root, loader=datasets.folder.default_loader, **lists)


LISTED = "DTD FGVCAircraft Flowers102 Food101 GTSRB Imagenette RenderedSST2 StanfordCars SUN397"
PIXELS, IDS = np.stack([np.asarray(picture(24, 24, seed)) for seed in range(5)]), [3, 0, 1, 1, 2]
FUSED = {
    "ImageFolder": lambda root: datasets.ImageFolder(root, evaluation()),
    "DatasetFolder": lambda root: datasets.DatasetFolder(
        root, datasets.folder.pil_loader, (".jpg",), evaluation()
    ),
    "uint8": lambda root: datasets.ImageFolder(root, v2.Compose([v2.Resize((16, 12)), v2.PILToTensor()])),
    "one-hot": lambda root: datasets.ImageFolder(root, evaluation(), lambda label: torch.eye(2)[label]),
    "regression": lambda root: datasets.ImageFolder(root, evaluation(), float),
    "ignored": lambda root: datasets.ImageFolder(root, evaluation(), lambda label: label - 1),
    "timm": timm_dataset,
    **{name: partial(listed, getattr(datasets, name)) for name in LISTED.split()},
    "CIFAR": lambda root: unopened(
        datasets.CIFAR100, recipe(transforms.RandomHorizontalFlip(1)), PIXELS, targets=IDS
    ),
    "SVHN": lambda root: unopened(
        datasets.SVHN, evaluation(), PIXELS.transpose(0, 3, 1, 2), labels=np.array(IDS)
    ),
    "MNIST": lambda root: unopened(
        datasets.FashionMNIST,
        transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.1], [0.3])]),
        torch.from_numpy(PIXELS[..., 0]),
        targets=torch.tensor(IDS),
    ),
    "split and joined": lambda root: random_split(
        ConcatDataset([FUSED["SVHN"](root), random_split(FUSED["ImageFolder"](root), [7, 3])[0]]), [9, 3]
    )[0],
}


@pytest.mark.parametrize("pipeline", ["auto", "stream"])
@pytest.mark.parametrize("kind", FUSED)
def test_a_known_dataset_is_not_called_and_gives_dataloaders_batches(photos, kind, pipeline, caplog):
    dataset = FUSED[kind](photos)
    with caplog.at_level(logging.INFO, "fastaug"):
        loader = fa.Loader(dataset=dataset, batch_size=4, pipeline=pipeline, device="cpu")
    assert loader.pipeline != "workers" and "Run as it is, on each image: nothing" in caplog.text
    assert_like_dataloader(loader, dataset)


class Inverting(datasets.ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return -image, label


PARTLY = {
    "first": lambda root: datasets.ImageFolder(
        root, recipe(ImageOps.exif_transpose, transforms.Resize((9, 9)))
    ),
    "between": lambda root: datasets.ImageFolder(root, evaluation(ImageOps.mirror)),
    "last": lambda root: datasets.ImageFolder(root, transforms.Compose([evaluation(), torch.neg])),
    "flattened": lambda root: datasets.ImageFolder(root, transforms.Compose([evaluation(), torch.flatten])),
    "subclass": lambda root: Inverting(root, evaluation()),
    "own loader": lambda root: datasets.ImageFolder(root, evaluation(), loader=lambda path: picture(20, 20)),
    "two recipes": lambda root: FUSED["ImageFolder"](root) + PARTLY["between"](root),
}


@pytest.mark.parametrize(("kind", "workers"), [*((kind, 0) for kind in PARTLY), ("first", 2), ("last", 2)])
def test_the_users_own_code_runs_in_its_place(photos, kind, workers):
    dataset = PARTLY[kind](photos)
    loader = fa.Loader(dataset, 4, num_workers=workers, device="cpu")
    assert loader.pipeline == "workers"
    assert_like_dataloader(loader, dataset)


def test_a_dataset_of_torchvisions_is_read_from_the_files_that_it_lists(tmp_path):
    food = tmp_path / "food-101"
    names = {"pie": ["pie/1", "pie/2"], "soup": ["soup/3"]}
    files = {
        f"images/{name}.jpg": encoded(picture(30, 40, int(name[-1])), "JPEG")
        for name in chain(*names.values())
    }
    write(food, {**files, "meta/train.json": json.dumps(names).encode()})
    dataset = datasets.Food101(tmp_path, transform=evaluation())
    loader = fa.Loader(dataset, 2, device="cpu")
    assert loader.pipeline == "resident" and loader.classes == ["pie", "soup"]
    assert_like_dataloader(loader, dataset)


def test_an_odd_size_that_the_probes_missed_is_read_all_the_same(tmp_path):
    sides = [9 if at == 1 else 12 for at in range(60)]
    write(tmp_path, {f"a/{at:02}.png": encoded(noise(side, 12, seed=at)) for at, side in enumerate(sides)})
    for steps, batch_size in [([transforms.RandomHorizontalFlip(1), transforms.CenterCrop(10)], 8), ([], 1)]:
        dataset = datasets.ImageFolder(tmp_path, recipe(*steps))
        assert_like_dataloader(fa.Loader(dataset, batch_size, device="cpu"), dataset, 1e-5)


def test_progressive_resizing_follows_the_transform_and_never_changes_it(photos):
    dataset = datasets.ImageFolder(photos, evaluation())
    before = pickle.dumps(dataset)
    loader = fa.Loader(dataset, 4, device="cpu")
    list(loader)
    assert pickle.dumps(dataset) == before and loader.job is loader.job
    dataset.transform = evaluation(size=8)
    assert_like_dataloader(loader, dataset)
    dataset.transform.transforms[1].size = (10, 10)
    assert_like_dataloader(loader, dataset)
    assert loader.image_shape == (3, 10, 10)


def test_progressive_resizing_of_a_random_crop_decodes_nothing_again(photos, monkeypatch):
    crop = transforms.RandomResizedCrop(8)
    loader = fa.Loader(datasets.ImageFolder(photos, recipe(crop)), 10, device="cpu")
    list(loader)
    crop.size = (12, 12)
    assert loader.image_shape == (3, 12, 12)
    monkeypatch.setattr(loader.source, "read", None)
    assert next(iter(loader))[0].shape == (10, 3, 12, 12)


def test_the_loaders_own_transform_and_mixer_follow_the_datasets(photos):
    dataset = datasets.ImageFolder(photos, evaluation())
    ((plain, labels),) = fa.Loader(dataset, 10, device="cpu")
    assert_same(fa.Loader(dataset, 10, transform=torch.neg, device="cpu"), [(-plain, labels)])
    ((mixed, targets),) = fa.Loader(dataset, 10, mixer=fa.Mixup(2), device="cpu")
    torch.testing.assert_close(mixed.mean(0), plain.mean(0))
    torch.testing.assert_close(targets.sum(1), torch.ones(10))


def test_a_collate_fn_gets_the_converted_items(photos):
    def collate(items):
        images, labels = default_collate(items)
        return images.flip(0), labels + len(items)

    dataset = datasets.ImageFolder(photos, evaluation())
    assert_like_dataloader(
        fa.Loader(dataset, 4, collate_fn=collate, device="cpu"), dataset, collate_fn=collate
    )


def test_workers_change_no_draw_of_a_random_recipe(photos):
    steps = [
        transforms.RandomResizedCrop(12),
        transforms.RandomPerspective(),
        transforms.RandomHorizontalFlip(),
    ]
    dataset = datasets.ImageFolder(photos, recipe(*steps))
    inline, parallel = (
        fa.Loader(dataset, 4, True, seed=0, num_workers=count, device="cpu") for count in (0, 2)
    )
    assert_same(inline, parallel)


def test_damaged_files_are_skipped_in_workers_too(tmp_path):
    write(tmp_path, {"a/0.png": b"text", **{f"a/{at}.png": encoded(noise()) for at in (1, 2, 3)}})
    dataset = datasets.ImageFolder(tmp_path, recipe(ImageOps.mirror))
    loader = fa.Loader(dataset, 4, skip_unreadable=True, num_workers=1, device="cpu")
    assert [len(images) for images, _ in loader] == [3] and list(loader.skipped) == [0]


@pytest.mark.parametrize("kind", [FUSED["ImageFolder"], PARTLY["subclass"]], ids=["converted", "called"])
def test_a_dataset_may_get_other_samples_between_epochs(photos, kind):
    subset, _ = random_split(kind(photos), [4, 6])
    loader = fa.Loader(subset, 4, device="cpu")
    for indices in ([9, 8, 1, 0], [2, 3, 4, 5, 6], [7]):
        list(loader)
        subset.indices = indices
        assert len(loader) == len(DataLoader(subset, 4))
        assert_like_dataloader(loader, subset)
    subset.dataset.samples = subset.dataset.samples[::-1]
    assert_like_dataloader(loader, subset)
