"""What is particular to the ffcv pipeline. The suite that all pipelines share runs it on raw files."""

import os
import pickle
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import fastaug as fa
from fastaug.pipelines import open_source
from fastaug.pipelines.pack import pack
from tests.pipelines.samples import assert_same, assert_within, encoded, everything, noise, picture, write

FAST_DCT = (20, 1.5)  # worst and mean difference from Pillow in levels, as docs/ffcv.md states them


@pytest.fixture(autouse=True)
def _needs_ffcv(extra):
    extra("ffcv")


@pytest.fixture
def jpegs(tmp_path):
    files = {f"{n % 3}/{n:02}.jpg": encoded(picture(96, 80, seed=n), "JPEG") for n in range(30)}
    return pack(write(tmp_path / "data", files), tmp_path / "x.beton")[0].path


@pytest.fixture(scope="module")
def many_loads(tmp_path_factory):
    """Large enough for the ring of buffers to go round twice."""
    images = np.random.default_rng(0).integers(0, 256, (101, 300, 300, 3), np.uint8)
    return pack((images, np.arange(101)), tmp_path_factory.mktemp("many") / "x.beton")[0].path


def both(path, batch_size=8, **options):
    return [fa.Loader(path, batch_size, seed=0, pipeline=name, **options) for name in ("ffcv", "stream")]


def overwrite_sample(path, index, change):
    source = open_source(path)
    with open(path, "r+b") as file:
        damaged = change(source.read(index))
        file.seek(source.pointers[index])
        file.write(damaged)


def test_jpeg_pixels_are_those_of_ffcvs_stock_decoder(jpegs, device):
    from ffcv.loader import Loader

    from fastaug.pipelines.engines.ffcv import keeping_threads

    with keeping_threads():
        ((expected, labels),) = Loader(str(jpegs), 30, num_workers=1)
    images, ours = everything(fa.Loader(jpegs, 7, pipeline="ffcv", device=device))
    assert np.array_equal(images, expected) and ours == labels.flatten().tolist()


AFTER_FFCV = """
import sys, numba, numpy, torch, fastaug as fa
from ffcv.loader import Loader

numba.njit(lambda: numpy.empty(1, numpy.uint8))()  # leaves the type in Numba's caches
Loader(sys.argv[1], 30, num_workers=1)
images, labels = next(iter(fa.Loader(sys.argv[1], 4, size=16, pipeline="ffcv", dtype=torch.uint8)))
Loader(sys.argv[1], 30, num_workers=1)
print(fa.ResizeMix(30)(fa.AugMix()(fa.Resize((16, 16))(images[..., 1:])), labels)[0].shape)
"""


def test_kernels_still_compile_after_ffcv_has_changed_numbas_types(jpegs, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", AFTER_FFCV, jpegs], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "torch.Size([4, 3, 16, 16])", done.stderr


def test_photographs_are_within_the_stated_tolerance_of_pillow(real_data, tmp_path):
    pack(real_data("photos"), tmp_path / "x.beton")
    ours, theirs = map(
        everything, both(tmp_path / "x.beton", shuffle=True, transform=fa.RandomResizedCrop(224))
    )
    assert ours[1] == theirs[1]
    assert_within(ours[0], theirs[0], FAST_DCT)


@pytest.mark.parametrize("workers", [0, 1, 3, 2 * os.cpu_count()])
def test_raw_and_jpeg_of_mixed_sizes_share_a_batch_at_any_thread_count(tmp_path, workers):
    sides = np.random.default_rng(0).integers(65, 300, (24, 2)).tolist()
    files = {
        f"a/{n:02}.png": encoded(picture(*size), "JPEG" if n % 2 else "PNG") for n, size in enumerate(sides)
    }
    pack(write(tmp_path / "data", files), tmp_path / "x.beton")
    loaders = both(tmp_path / "x.beton", 11, transform=fa.RandomResizedCrop((33, 47)), num_workers=workers)
    (ours, _), (theirs, _) = map(everything, loaders)
    assert np.array_equal(ours[::2], theirs[::2])
    assert_within(ours[1::2], theirs[1::2], FAST_DCT)


@pytest.mark.parametrize("size", [None, 7])
def test_grey_data_has_one_channel(tmp_path, size):
    pack((np.stack([noise(channels=1, seed=n) for n in range(9)]), np.arange(9)), tmp_path / "x.beton")
    ours, theirs = both(tmp_path / "x.beton", size=size)
    assert ours.image_shape[0] == 1
    assert_same(ours, theirs)


@pytest.mark.parametrize("size", [None, 32])
def test_a_damaged_jpeg_is_an_error_and_not_a_hang_or_stale_pixels(jpegs, size):
    overwrite_sample(jpegs, 14, lambda data: bytes(len(data)))
    loader = fa.Loader(jpegs, 4, size=size, pipeline="ffcv")
    with pytest.raises(ValueError, match=r"sample 14 of .*x\.beton"):
        list(loader)


@pytest.mark.parametrize("size", [None, 32])
def test_a_jpeg_that_only_pillow_accepts_is_read_by_pillow(jpegs, size):
    # Shortening the first segment leaves stray bytes, about which FFCV's decoder complains.
    overwrite_sample(jpegs, 14, lambda data: data[:5] + bytes([data[5] - 2]) + data[6:])
    (ours, _), (theirs, _) = map(everything, both(jpegs, size=size))
    assert np.array_equal(ours[14], theirs[14]) and not np.array_equal(ours[13], theirs[13])


@pytest.mark.parametrize("size", [None, 16])
def test_a_file_without_a_lease_gives_the_same_batches(jpegs, tmp_path, size):
    pack(jpegs, raw := tmp_path / "raw.beton", encoding="raw")
    for path in (jpegs, raw):
        expected = list(fa.Loader(path, 8, pipeline="ffcv", size=size))
        with open(path, "r+b"):  # Linux grants none on a file that is open for writing
            assert_same(fa.Loader(path, 8, pipeline="ffcv", size=size), expected)


def test_a_file_that_is_cut_between_epochs_is_an_error(jpegs):
    loader = fa.Loader(jpegs, 8, pipeline="ffcv")
    list(loader)
    os.truncate(jpegs, 5000)
    with pytest.raises(ValueError, match=r"x\.beton: the file has changed"):
        list(loader)


@pytest.mark.parametrize("change", ["os.truncate(path, 5000)", "open(path, 'r+b').write(bytes(9**7))"])
def test_a_file_that_changes_in_mid_epoch_is_an_error_that_names_it(many_loads, tmp_path, change):
    path = shutil.copy(many_loads, tmp_path)
    script = f"""
import os, sys, fastaug as fa
path = sys.argv[1]
for number, _ in enumerate(fa.Loader(path, 1, pipeline="ffcv", skip_unreadable=True, shuffle=True)):
    if number == 0:
        {change}
"""
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, timeout=240)
    assert result.returncode == 1
    assert f"{path}: the file has changed" in result.stderr.splitlines()[-1]


def test_another_source_gets_the_pack_command():
    with pytest.raises(ValueError, match="fastaug pack --data"):
        fa.Loader((noise()[None], np.zeros(1, int)), pipeline="ffcv")


@pytest.mark.parametrize(("batch_size", "crop"), [(1, None), (4, None), (13, None), (3, 50)])
def test_kept_batches_equal_streams_however_they_are_grouped(many_loads, device, batch_size, crop):
    options = {"shuffle": True, "dtype": torch.uint8, "transform": crop and fa.RandomResizedCrop(crop)}
    ours, theirs = both(many_loads, batch_size, device=device, **options)
    assert_same(list(ours), theirs)


@pytest.mark.parametrize("taken", range(1, 10))
def test_the_reading_thread_ends_wherever_the_epoch_is_left(many_loads, taken):
    from ffcv.loader.epoch_iterator import EpochIterator

    batches = iter(fa.Loader(many_loads, 12, pipeline="ffcv", prefetch_factor=1))
    for _ in range(taken):
        next(batches)
    batches.close()
    assert not any(isinstance(thread, EpochIterator) for thread in threading.enumerate())


def test_a_pickled_loader_gives_the_same_batches(jpegs):
    loader = fa.Loader(jpegs, 8, shuffle=True, pipeline="ffcv")
    assert_same(pickle.loads(pickle.dumps(loader)), loader)


def test_global_settings_stay_and_python_ends_cleanly_in_mid_epoch(many_loads):
    script = """
import sys, numpy, torch, fastaug as fa
torch.set_num_threads(3)
numpy.random.seed(0)
crop = fa.RandomResizedCrop(8)
batches = iter(fa.Loader(sys.argv[1], 1, transform=crop, pipeline="ffcv", prefetch_factor=30))
from ffcv.pipeline.compiler import Compiler
next(batches)
print(torch.get_num_threads(), numpy.random.rand() == numpy.random.RandomState(0).rand(), Compiler.is_enabled)
"""
    result = subprocess.run(
        [sys.executable, "-c", script, many_loads], capture_output=True, text=True, timeout=240
    )
    assert (result.returncode, result.stdout.split()) == (0, ["3", "True", "True"]), result.stderr
