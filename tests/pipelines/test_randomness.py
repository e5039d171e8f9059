"""Draws and labels, on every pipeline."""

import random

import numpy as np
import pytest
import torch

import fastaug as fa
from tests.pipelines.processes import context, one_of_two_ranks
from tests.pipelines.samples import assert_same, augmentation, encoded, everything, noise, write, write_tar


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    path = tmp_path_factory.mktemp("copies") / "copies.npz"
    np.savez(path, images=noise()[None].repeat(400, 0), labels=np.zeros(400, int))
    return path


def distinct(images):
    return len(np.unique(images, axis=0))


def test_draws_differ_between_images_epochs_and_ranks(load, copies, as_rank):
    loader = load(copies, 50, transform=augmentation(), seed=0, limit=100)
    seen = []
    for rank, epoch in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        as_rank(rank, 2)
        loader.set_epoch(epoch)
        seen.append(everything(loader)[0])
    assert distinct(np.concatenate(seen)) > 190  # a blend may leave an image as it is; a repeat gives 100


def test_each_image_gets_its_own_box(load, copies):
    loader = load(copies, 100, transform=fa.RandomResizedCrop(8), seed=0, limit=100)
    assert distinct(everything(loader)[0]) > 80


@pytest.mark.parametrize(("p", "slack"), [(0, 0), (0.3, 0.07), (1, 0)])
def test_a_probability_is_applied_once(load, copies, p, slack):
    images, _ = everything(load(copies, 200, transform=fa.RandomHorizontalFlip(p), seed=0))
    flipped, unchanged = ((images == each).all((1, 2, 3)) for each in (noise()[:, ::-1], noise()))
    assert (flipped ^ unchanged).all()
    assert abs(flipped.mean() - p) <= slack


def test_pixels_depend_on_the_seed_and_not_on_batches_or_threads(load, numbered):
    def epoch(batch_size, **options):
        return everything(load(numbered(23), batch_size, shuffle=True, transform=augmentation(), **options))

    images, labels = epoch(23, seed=5, num_workers=0)
    again = epoch(4, seed=5, num_workers=3)
    assert np.array_equal(again[0], images) and again[1] == labels
    assert not np.array_equal(epoch(23, seed=6)[0], images)


def test_an_explicit_seed_leaves_the_global_generators_alone(load, readable, numbered):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    readable(numbered(23))
    before = states()
    loader = load(numbered(23), shuffle=True, seed=0, transform=augmentation(), mixer=fa.RMix(num_classes=3))
    assert len(list(loader)) == 3
    assert states() == before


def test_two_real_ranks_split_what_one_process_would_give(load, readable, numbered, tmp_path):
    arguments = readable(numbered(23))
    processes = [
        context().Process(target=one_of_two_ranks, args=(rank, arguments, tmp_path)) for rank in range(2)
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(240)
            assert process.exitcode == 0
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))

    assert sorted(first["validation"] + second["validation"]) == list(range(23))
    assert len(first["unseeded"]) == len(second["unseeded"]) == 12
    assert set(first["unseeded"] + second["unseeded"]) == set(range(23))
    assert first["state"] == second["state"]
    images, labels = everything(load(numbered(23), 5, shuffle=True, seed=7, transform=augmentation()))
    for rank, result in enumerate((first, second)):
        places = np.arange(rank, 24, 2) % 23
        theirs = everything(result["seeded"])
        assert np.array_equal(theirs[0], images[places])
        assert theirs[1] == [labels[place] for place in places]


@pytest.mark.parametrize("mixer", [fa.Mixup, fa.CutMix, fa.ResizeMix, fa.FMix, fa.RMix])
def test_a_target_is_the_share_of_the_pixels(load, tmp_path, mixer):
    colors = 255 * np.eye(3, dtype=np.uint8)
    flat = {f"{i % 3}/{i}.png": encoded(np.tile(colors[i % 3], (16, 16, 1))) for i in range(16)}
    loader = load(write(tmp_path, flat), 5, shuffle=True, seed=0, mixer=mixer(num_classes=3))
    batches = list(loader)
    images, targets = (torch.cat(column) for column in zip(*batches, strict=True))
    assert targets.dtype == torch.float32 and (targets.max(1).values < 1).any()
    torch.testing.assert_close(targets.sum(1), torch.ones(16))
    torch.testing.assert_close(images.mean((2, 3)), targets, atol=1e-4, rtol=0)
    loader.set_epoch(0)
    assert_same(loader, batches)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_large_class_ids_survive_half_precision(load, tmp_path, dtype):
    ids = [257, 21_840, 2049]
    files = {f"{i}.png": encoded(noise()) for i in ids} | {f"{i}.cls": b"%d" % i for i in ids}
    ((images, labels),) = load(write_tar(tmp_path / "ids.tar", files), dtype=dtype)
    assert (images.dtype, labels.dtype, labels.tolist()) == (dtype, torch.int64, ids)


def test_every_split_uses_the_training_class_map(load, tmp_path):
    names = ["train/ant/0", "train/cat/0", "train/dog/0", "train/.hidden/0", "val/dog/0", "val/cat/0"]
    write(tmp_path, {f"{name}.png": encoded(noise()) for name in names})
    (tmp_path / "train/bee").mkdir()
    train, val = (load(tmp_path, split=split) for split in ("train", "val"))
    assert train.classes == val.classes == ["ant", "bee", "cat", "dog"]
    assert (everything(train)[1], everything(val)[1]) == ([0, 2, 3], [2, 3])

    stored = load(tmp_path, split="val", classes=["dog", "eel", "cat"])
    assert (stored.classes, everything(stored)[1]) == (["dog", "eel", "cat"], [2, 0])


def test_an_unknown_class_is_an_error(load, tmp_path):
    write(tmp_path, {f"{name}.png": encoded(noise()) for name in ("train/cat/0", "val/cat/0", "val/yak/0")})
    with pytest.raises(ValueError, match="not among those of the training split: yak"):
        load(tmp_path, split="val")
