"""Datasets with their own `__getitem__` that call a torchvision or timm transform, against DataLoader."""

import logging
import pickle
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset, default_collate, random_split
from torchvision import datasets, transforms
from torchvision.transforms import v2

import fastaug as fa
from fastaug.pipelines.swap import deferred, fused
from tests.pipelines.samples import assert_same, encoded, picture, write

COUNT = 12
ODD = 5  # an item that the loader does not look at beforehand
LEVEL = 1.01 / 255 / 0.25


def recipe(*first):
    return transforms.Compose([*first, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])


def evaluation():
    return recipe(transforms.Resize(20), transforms.CenterCrop(16))


def training():
    return recipe(
        transforms.RandomResizedCrop(16), transforms.RandomHorizontalFlip(), transforms.RandAugment()
    )


def photo(index):
    return picture(30 + index, 44 - index, index)


class Own(Dataset):
    """`make(self, index)` is its `__getitem__`."""

    def __init__(self, make, transform=None, **attributes):
        self.make, self.transform = make, transform or evaluation()
        vars(self).update(attributes)

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        return self.make(self, index)


def plain(self, index):
    return self.transform(photo(index)), index


class TwoViews:
    def __init__(self, base):
        self.base = base

    def __call__(self, image):
        return [self.base(image), self.base(image)]


def closing(self, index):
    image = photo(index)
    result = self.transform(image)
    image.paste("red", (0, 0, 30, 30))
    image.close()
    return result, index


def inspecting(self, index):
    assert isinstance(self.transform, transforms.Compose) and len(self.transform.transforms) == 4
    image = self.transform(photo(index))
    assert isinstance(image, torch.Tensor) and image.shape == (3, 16, 16)
    return image.float(), image.mean().reshape(1)


def in_place(self, index):
    image = self.transform(photo(index))
    image[:, :4] = 0
    return image, index


def rarely(use):
    def make(self, index):
        image = self.transform(photo(index))
        return (use(image) if index == ODD else image), index

    return make


def forgiving(self, index):
    try:
        return self.transform(picture(5, 5) if index == ODD else picture(16, 16, index)), index
    except ValueError:
        return torch.zeros(3, 16, 16), -1


FUSED = {
    "plain": lambda: Own(plain),
    "v2": lambda: Own(
        plain, v2.Compose([v2.Resize((9, 9)), v2.PILToTensor(), v2.ToDtype(torch.float32, True)])
    ),
    "uint8": lambda: Own(plain, v2.Compose([v2.CenterCrop(9), v2.PILToTensor()])),
    "grey": lambda: Own(lambda self, at: (self.transform(photo(at).convert("L")), at)),
    "another name": lambda: Own(lambda self, at: (self.tf(photo(at)), at), tf=evaluation()),
    "arrays": lambda: Own(
        lambda self, at: (self.transform(np.array(photo(at))), at),
        transforms.Compose([transforms.ToPILImage(), evaluation()]),
    ),
    "own step first": lambda: Own(plain, recipe(ImageOps.mirror, transforms.Resize((9, 9)))),
    "no frame first": lambda: Own(plain, recipe(transforms.Pad(3), transforms.Resize((9, 9)))),
    "wrapper": lambda: Own(
        lambda self, at: (*self.inner[at], at), inner=random_split(Own(plain), [COUNT])[0]
    ),
    "two views": lambda: Own(plain, TwoViews(evaluation())),
    "two recipes": lambda: Own(plain) + Own(plain, recipe(transforms.Resize((16, 16)))),
    "closes the image": lambda: Own(closing),
    "reads the result": lambda: Own(inspecting),
    "writes to the result": lambda: Own(in_place),
    "rarely computes with it": lambda: Own(rarely(torch.neg)),
    "rarely copies it": lambda: Own(rarely(torch.tensor)),
    "rarely makes an array of it": lambda: Own(rarely(lambda image: torch.from_numpy(np.array(image)))),
    "rarely another mode": lambda: Own(
        lambda self, at: (self.transform(photo(at).convert("YCbCr" if at == ODD else "RGB")), at)
    ),
    "rarely another size": lambda: Own(
        lambda self, at: (self.transform(picture(20 + (at == ODD), 20, at)), at),
        recipe(transforms.RandomHorizontalFlip(1), transforms.CenterCrop(16)),
    ),
    "forgives a failure": lambda: Own(forgiving, recipe(transforms.RandomCrop(16))),
}


def loader_and_log(dataset, caplog, batch_size=8, **options):
    with caplog.at_level(logging.INFO, "fastaug"):
        return fa.Loader(dataset, batch_size, seed=0, device="cpu", **options), caplog.text


def assert_like_dataloader(loader, dataset, tolerance=LEVEL, **options):
    ours, theirs = list(loader), list(DataLoader(dataset, loader.batch_size, **options))
    ours = [list(batch) if isinstance(batch, tuple) else batch for batch in ours]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, check_stride=True)


@pytest.mark.filterwarnings("ignore:To copy construct", "ignore:__array__ implementation")
@pytest.mark.parametrize(
    ("kind", "workers"), [*((kind, 0) for kind in FUSED), ("plain", 2), ("two views", 2)]
)
def test_the_transform_is_fused_and_the_batches_are_dataloaders(kind, workers, caplog):
    dataset = FUSED[kind]()
    loader, log = loader_and_log(dataset, caplog, num_workers=workers)
    assert "converted the transform that it calls" in log
    assert_like_dataloader(loader, dataset)


def test_torchvision_does_no_work_and_the_draws_are_those_of_a_known_dataset(tmp_path, monkeypatch):
    class Subclass(datasets.ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)

    write(tmp_path, {f"a/{at}.png": encoded(photo(at)) for at in range(COUNT)})
    known, own = (
        fa.Loader(kind(tmp_path, training()), 6, True, seed=0, device="cpu")
        for kind in (datasets.ImageFolder, Subclass)
    )
    monkeypatch.setattr(transforms.RandomResizedCrop, "forward", None)
    assert_same([*own, *own], [*known, *known])


def test_a_timm_recipe_is_fused(caplog):
    dataset = Own(plain, pytest.importorskip("timm.data").create_transform(16, std=[0.25] * 3))
    loader, log = loader_and_log(dataset, caplog)
    assert "Fused: Resize, CenterCrop" in log
    assert_like_dataloader(loader, dataset)


def test_each_view_has_its_own_draws_whatever_the_batch():
    dataset = Own(lambda self, at: (self.transform(photo(0)), at), TwoViews(training()))
    whole, halves = (
        torch.cat([torch.stack(views, 1) for views, _ in fa.Loader(dataset, size, seed=0, device="cpu")])
        for size in (COUNT, COUNT // 2)
    )
    assert torch.equal(whole, halves) and len(whole.flatten(0, 1).unique(dim=0)) == 2 * COUNT


def with_its_mask(self, index):
    state = torch.get_rng_state()
    image = self.transform(photo(index))
    torch.set_rng_state(state)
    return image, self.transform(photo(index))


def seeded_by_index(self, index):
    with torch.random.fork_rng([]):
        torch.manual_seed(index)
        return plain(self, index)


def test_an_image_and_its_mask_keep_their_shared_draws():
    ((images, masks),) = fa.Loader(Own(with_its_mask, training()), COUNT, device="cpu")
    assert torch.equal(images, masks)


def test_a_dataset_that_begins_to_seed_its_draws_gets_those_draws():
    dataset = Own(plain, training())
    loader = fa.Loader(dataset, 8, device="cpu")
    list(loader)
    dataset.make = seeded_by_index
    assert_like_dataloader(loader, dataset, tolerance=0)


class Told:
    def __call__(self, image):
        return image + self.index


def telling(self, index):
    self.transform.transforms[-1].index = index
    return plain(self, index)


def resizing(self, index):
    self.transform.transforms[0].size = 21 + index
    return plain(self, index)


CALLED = {
    "seeds": lambda: Own(seeded_by_index, training()),
    "computes with the result": lambda: Own(lambda self, at: (-plain(self, at)[0], at)),
    "copies the result": lambda: Own(lambda self, at: (torch.tensor(plain(self, at)[0]), at)),
    "tells a step": lambda: Own(telling, transforms.Compose([evaluation(), Told()])),
    "alters the transform": lambda: Own(resizing),
    "never calls it": lambda: Own(lambda self, at: (torch.full((3, 4, 4), at / 9), at)),
    "hides it in a function": lambda: Own(plain, lambda image, hidden=evaluation(): hidden(image)),  # noqa: B008
    "calls it on another thread": lambda: Own(
        lambda self, at: ThreadPoolExecutor(1).submit(plain, self, at).result()
    ),
    "16 bits": lambda: Own(
        lambda self, at: (self.transform(Image.new("F", (9, 9), 300 * at)), at), transforms.ToTensor()
    ),
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("kind", CALLED)
def test_where_waiting_could_change_the_result_the_dataset_is_called_as_it_is(kind, caplog):
    dataset = CALLED[kind]()
    loader, log = loader_and_log(dataset, caplog)
    assert "as it is, because" in log and "converted" not in log
    assert_like_dataloader(loader, dataset, tolerance=0)


def test_a_dataset_that_draws_for_itself_is_called_as_it_is(caplog):
    _, log = loader_and_log(Own(lambda self, at: plain(self, random.randrange(COUNT))), caplog)
    assert "converted" not in log


def test_a_transform_that_is_altered_for_one_item_is_followed():
    def make(self, index):
        self.transform.transforms[0].size = 40 if index == ODD else 20
        return plain(self, index)

    dataset = Own(make)
    assert_like_dataloader(fa.Loader(dataset, 8, device="cpu"), dataset)


def test_a_dataset_that_keeps_its_items_keeps_plain_tensors():
    def caching(self, index):
        if index not in self.kept:
            self.kept[index] = plain(self, index)
        return self.kept[index]

    dataset = Own(caching, training(), kept={})
    loader = fa.Loader(dataset, 8, device="cpu")
    first = list(loader)
    assert {type(image) for image, _ in dataset.kept.values()} == {torch.Tensor}
    assert_same(loader, first)
    assert_like_dataloader(loader, dataset, tolerance=0)


def test_the_transform_is_left_as_it_was_and_changes_to_it_are_followed():
    dataset = Own(plain)
    before, loader = pickle.dumps(dataset), fa.Loader(dataset, 8, device="cpu")
    list(loader)
    assert pickle.dumps(dataset) == before and type(dataset.transform) is transforms.Compose
    dataset.transform.transforms[1].size = (8, 8)
    assert_like_dataloader(loader, dataset)
    dataset.transform = recipe(transforms.Resize((5, 7)))
    assert_like_dataloader(loader, dataset)


def test_the_datasets_own_error_comes_through():
    dataset = Own(rarely(lambda image: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        list(fa.Loader(dataset, 8, device="cpu"))
    assert type(dataset.transform) is transforms.Compose


def test_dicts_and_a_collate_fn_get_the_fused_images():
    dataset = Own(lambda self, at: {"image": plain(self, at)[0], "label": at, "weight": at / 2})
    assert_like_dataloader(fa.Loader(dataset, 8, collate_fn=default_collate, device="cpu"), dataset)


def test_it_works_in_spawned_workers():
    dataset = Own(plain, training())
    inline, spawned = (
        fa.Loader(dataset, 8, seed=0, device="cpu", **options)
        for options in ({}, {"num_workers": 1, "multiprocessing_context": "spawn"})
    )
    assert_same(inline, spawned)


@pytest.mark.parametrize("route", ["own code", "own step first", "PIL items"])
def test_a_batch_holds_only_a_few_decoded_photographs_at_once(route, tmp_path, monkeypatch):
    alive, counts, start = weakref.WeakSet(), [], fused.Picture.__init__

    def counted(self, *arguments):
        start(self, *arguments)
        alive.add(self)
        counts.append(len(alive))

    write(tmp_path, {f"a/{at}.png": encoded(photo(at)) for at in range(COUNT)})
    dataset, options = {
        "own code": (Own(plain), {}),
        "own step first": (
            datasets.ImageFolder(tmp_path, recipe(ImageOps.mirror, transforms.Resize((9, 9)))),
            {},
        ),
        "PIL items": (Own(lambda self, at: (photo(at), at)), {"size": 9}),
    }[route]
    loader = fa.Loader(dataset, COUNT, device="cpu", **options)
    expected = list(loader)
    for module in (fused, deferred):
        monkeypatch.setattr(module, "HELD_PIXELS", 2000)
    monkeypatch.setattr(fused.Picture, "__init__", counted)
    assert_same(loader, expected)
    assert len(counts) >= COUNT and max(counts) <= 4
