"""`skip_unreadable`, on every pipeline."""

import io
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision import datasets, transforms

import fastaug as fa
from fastaug.pipelines import open_source
from fastaug.pipelines.pack import pack
from tests.pipelines.samples import assert_same, augmentation, encoded, noise, picture, write

COUNT = 30
DAMAGED = {0, 4, 5, 6, 7, 13, 29}  # the first, a whole batch of four, and the last


def files(damaged=(), count=COUNT):
    """A class for each image, so that a label says which it is."""
    whole = [encoded(picture(72, 72, seed=index), "JPEG") for index in range(count)]
    return {
        f"{index:03}/image.jpg": broken(file, index) if index in damaged else file
        for index, file in enumerate(whole)
    }


def broken(file, kind):
    """Of the same length: with no header at all, or with one that is fine."""
    table = file.index(b"\xff\xc4")
    return file[: table + 5] + b"\xf0" * 16 + file[table + 21 :] if kind % 2 else bytes(len(file))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [write(tmp_path_factory.mktemp("data"), files(damaged)) for damaged in ((), DAMAGED)]


@pytest.fixture
def data(pipeline, folders, tmp_path):
    """The intact set, and the damaged one."""
    if pipeline != "ffcv":
        return folders
    paths = [pack(folders[0], tmp_path / name)[0].path for name in ("intact.beton", "damaged.beton")]
    source, content = open_source(paths[1]), bytearray(paths[1].read_bytes())
    for index in DAMAGED:
        start = source.pointers[index]
        content[start : start + source.lengths[index]] = broken(source.read(index), index)
    paths[1].write_bytes(content)
    return paths


@pytest.fixture
def make(data, pipeline):
    def make(batch_size=4, damaged=True, **options):
        options = {"skip_unreadable": damaged, "seed": 0, "device": "cpu", "size": 12, **options}
        return fa.Loader(data[damaged], batch_size, pipeline=pipeline, **options)

    return make


def labels(loader):
    return [batch.tolist() for _, batch in loader]


def test_without_the_option_the_error_names_it(make):
    with pytest.raises(
        ValueError, match=r"cannot read .*(000|sample 0).*skip_unreadable=.*--skip-unreadable"
    ):
        make(skip_unreadable=False)
    loader = make()
    loader.skip_unreadable = False
    with pytest.raises(ValueError, match="skip_unreadable="):
        list(loader)


@pytest.mark.parametrize(("batch_size", "world_size"), [(1, 1), (4, 1), (3, 2)])
def test_evaluation_gets_each_readable_sample_once(make, caplog, batch_size, world_size):
    ((clean, _),), seen, skipped = make(COUNT, damaged=False, transform=augmentation()), [], {}
    for rank in range(world_size):
        options = {"rank": rank, "world_size": world_size, "transform": augmentation()}
        loader = make(batch_size, **options)
        batches = list(iter(loader))  # without asking for the length
        assert len(batches) == len(loader) == len(make(batch_size, **options))
        for images, indices in batches:
            assert len(images) and torch.equal(images, clean[indices])
            seen += indices.tolist()
        skipped |= loader.skipped
    assert sorted(seen) == sorted(set(range(COUNT)) - DAMAGED)
    assert set(skipped) == DAMAGED
    for index, line in skipped.items():
        assert loader.source.describe(index) in line and line in caplog.text


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_keep_their_steps_and_batch_sizes(make, drop_last):
    for rank in range(2):
        options = {"shuffle": True, "drop_last": drop_last, "rank": rank, "world_size": 2}
        loader = make(**options)
        for batch, intact in zip(labels(loader), labels(make(damaged=False, **options)), strict=True):
            assert not DAMAGED & set(batch)
            assert all(
                ours == theirs or theirs in DAMAGED for ours, theirs in zip(batch, intact, strict=True)
            )


def test_one_shuffling_rank_repeats_a_sample_only_to_avoid_an_empty_batch(make):
    assert sorted(np.concatenate(labels(make(10, shuffle=True)))) == sorted(set(range(COUNT)) - DAMAGED)
    batches = labels(make(1, shuffle=True))
    assert len(batches) == COUNT and {index for (index,) in batches} == set(range(COUNT)) - DAMAGED


def test_two_open_iterators_may_meet_the_same_file(make):
    loader = make()
    assert all(torch.equal(first[1], second[1]) for first, second in zip(loader, loader, strict=True))


def test_full_batches_in_order_repeat_nothing(make):
    loader, readable = make(drop_last=True), sorted(set(range(COUNT)) - DAMAGED)
    assert len(loader) == 5 and labels(loader) == np.reshape(readable[:20], (5, 4)).tolist()


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "drop_last": True}], ids=str)
def test_a_loader_that_knows_of_no_damage_resumes_exactly(make, options):
    options = {"transform": fa.RandomResizedCrop(9), "size": None, "mixer": fa.CutMix(COUNT), **options}
    whole, states = make(**options), []
    whole.preload()
    list(whole)
    batches = [(batch, states.append(whole.state_dict()))[0] for batch in whole]
    resumed, sought = make(**options), make(**options)
    resumed.load_state_dict(states[1])
    sought.seek(len(whole) + 2)
    assert_same(resumed, batches[2:])
    assert_same(sought, batches[2:])


@pytest.mark.parametrize("seed", range(12))
def test_any_damage_under_any_settings(tmp_path, seed):
    random = np.random.default_rng(seed)
    count, batch_size, world_size = (int(random.integers(1, most)) for most in (25, 7, 4))
    damaged = set(np.flatnonzero(random.random(count) < random.random()).tolist()) - {count // 2}
    write(tmp_path, files(damaged, count))
    for shuffle in (False, True):
        options = {"shuffle": shuffle, "seed": seed, "size": 4, "world_size": world_size, "device": "cpu"}
        ranks = [
            fa.Loader(tmp_path, batch_size, skip_unreadable=True, rank=rank, **options)
            for rank in range(world_size)
        ]
        lengths, epochs = [len(rank) for rank in ranks], [labels(rank) for rank in ranks]
        seen = [index for epoch in epochs for batch in epoch for index in batch]
        assert lengths == [len(epoch) for epoch in epochs] and all(all(epoch) for epoch in epochs)
        assert set(seen) == set(range(count)) - damaged
        assert len(set(lengths)) == 1 if shuffle else len(seen) == len(set(seen))


class Counted(torch.utils.data.Dataset):
    reads = 0

    def __len__(self):
        return 5000

    def __getitem__(self, index):
        self.reads += 1
        return Image.open(io.BytesIO(b"" if index % 50 == 3 else encoded(noise()))), index


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_first_batch_does_not_wait_for_the_whole_set(shuffle):
    loader = fa.Loader(Counted(), 50, shuffle=shuffle, seed=0, skip_unreadable=True, device="cpu")
    assert len(loader) == 100 and len(list(islice(loader, 1))) == 1
    assert loader.dataset.reads < 500


@pytest.mark.parametrize("name", ["stream", "resident"])
def test_a_dataset_that_opens_its_own_files_is_skipped_too(tmp_path, name):
    dataset = datasets.ImageFolder(write(tmp_path, files({3, 8}, 12)), transforms.Resize(8))
    (tmp_path / "010/image.jpg").unlink()
    for start, kind in ((0, ValueError), (9, FileNotFoundError)):
        with pytest.raises(kind, match="skip_unreadable="):
            list(fa.Loader(Subset(dataset, range(start, 12)), 4, pipeline=name, device="cpu"))
    loader = fa.Loader(dataset, 4, pipeline=name, skip_unreadable=True, device="cpu")
    assert labels(loader) == [[0, 1, 2], [4, 5, 6, 7], [9, 11]] and list(loader.skipped) == [3, 8, 10]


def test_other_faults_are_not_skipped(tmp_path):
    with pytest.raises(ValueError, match=r"no image of .* can be read"):
        list(fa.Loader(write(tmp_path / "all", files(range(5), 5)), shuffle=True, skip_unreadable=True))
    odd = files({2}, 40) | {"001/image.jpg": encoded(noise())}
    with pytest.raises(ValueError, match="differ in size"):
        list(fa.Loader(write(tmp_path / "odd", odd), 4, skip_unreadable=True))
