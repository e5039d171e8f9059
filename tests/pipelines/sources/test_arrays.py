"""Arrays and tensors, in memory and in .npy and .npz files."""

import os
import tracemalloc

import numpy as np
import pytest
import torch

import fastaug as fa
from fastaug.pipelines import open_source, splits
from tests.pipelines.samples import everything

IMAGES = np.random.default_rng(0).integers(0, 256, (7, 6, 5, 3), np.uint8)
PLANAR, GREY = IMAGES.transpose(0, 3, 1, 2).copy(), IMAGES[..., :1]
LABELS = [0, 2, 1, 0, 2, 1, 1]
FORMS = {
    "NHWC": (IMAGES, IMAGES),
    "NCHW": (PLANAR, IMAGES),
    "NHW": (GREY[..., 0], GREY),
    "N1HW": (PLANAR[:, :1], GREY),
    "fortran": (np.asfortranarray(IMAGES), IMAGES),
    "reversed": (IMAGES[..., ::-1], IMAGES[..., ::-1]),
    "float64": (IMAGES / 255, IMAGES),
    "float16": ((PLANAR / 255).astype(np.float16), IMAGES),
    "int64": (IMAGES.astype(np.int64), IMAGES),
    "uint16": ((IMAGES.astype(np.uint16) * 257).astype(">u2"), IMAGES),
    "opaque": (np.insert(IMAGES, 3, 255, axis=3), IMAGES),
}


def assert_holds(source, expected=IMAGES, labels=LABELS, **options):
    for pipeline in ("resident", "stream"):
        images, found = everything(fa.Loader(source, 3, pipeline=pipeline, device="cpu", **options))
        assert np.array_equal(images, expected)
        assert found == labels


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_and_dtype_in_memory_and_on_disk(tmp_path, form):
    images, expected = FORMS[form]
    np.save(tmp_path / "images.npy", images)
    np.save(tmp_path / "labels.npy", LABELS)
    np.savez(tmp_path / "stored.npz", images, LABELS)
    np.savez_compressed(tmp_path / "deflated.npz", y=LABELS, x=images)
    assert_holds((images, LABELS), expected)
    for name in ("images.npy", "stored.npz", "deflated.npz"):
        assert_holds(tmp_path / name, expected)


def test_tensors_and_lists():
    assert_holds((torch.from_numpy(PLANAR), torch.tensor(LABELS, dtype=torch.int32)))
    assert_holds([(torch.from_numpy(PLANAR) / 255).requires_grad_(), torch.tensor(LABELS)])
    assert_holds((list(IMAGES), LABELS))


@pytest.mark.parametrize("labels", [np.uint8(LABELS)[:, None], np.float32(LABELS), [f"c{i}" for i in LABELS]])
def test_labels_as_a_column_as_floats_or_as_names(labels):
    assert_holds((IMAGES, labels))


@pytest.mark.parametrize("one_file", [True, False])
def test_splits_are_told_by_the_names(tmp_path, one_file):
    arrays = {
        "x_train": IMAGES[:5],
        "y_train": LABELS[:5],
        "test_images": IMAGES[5:],
        "test_labels": LABELS[5:],
    }
    if one_file:
        np.savez(tmp_path / "data.npz", **arrays, mean=np.zeros(3))
    else:
        for name, array in arrays.items():
            np.save(tmp_path / name, array)
    assert splits(tmp_path) == ("train", "test")
    assert_holds(tmp_path, IMAGES[:5], LABELS[:5])
    assert_holds(tmp_path, IMAGES[5:], LABELS[5:], split="test")
    assert open_source(tmp_path, "test").classes == ["0", "1", "2"]


def test_several_image_files_may_share_their_labels(tmp_path):
    for name, array in {"fog": IMAGES, "snow": IMAGES[::-1], "labels": LABELS}.items():
        np.save(tmp_path / name, array)
    assert_holds(tmp_path / "snow.npy", IMAGES[::-1])
    with pytest.raises(ValueError, match="cannot tell which of fog, snow holds the images"):
        fa.Loader(tmp_path)


def test_an_uncompressed_file_is_not_read_as_a_whole(tmp_path):
    np.savez(tmp_path / "data.npz", images=np.zeros((1000, 64, 64, 3), np.uint8), labels=np.zeros(1000, int))
    open_source(tmp_path / "data.npz").pixels(0)  # imports and compiles
    tracemalloc.start()
    open_source(tmp_path / "data.npz").pixels(999)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


@pytest.mark.parametrize("change", ["reversed", "shorter", "cut"])
@pytest.mark.parametrize("name", ["images.npy", "data.npz", "mapped"])
@pytest.mark.parametrize("size", [None, 8])
@pytest.mark.parametrize("pipeline", ["stream", "resident", "dali"])
def test_a_file_that_changes_mid_epoch_is_named(extra, monkeypatch, tmp_path, pipeline, size, name, change):
    if pipeline == "dali":
        extra("nvidia.dali")
    monkeypatch.setattr("fastaug.pipelines.engines.resident._PIXELS_PER_LOAD", 1)
    path = tmp_path / ("images.npy" if name == "mapped" else name)

    def save(labels):
        images = np.broadcast_to(np.uint8(labels)[:, None, None, None], (len(labels), 40, 40, 3))
        np.save(tmp_path / "images.npy", images)
        np.save(tmp_path / "labels.npy", labels)
        np.savez(tmp_path / "data.npz", images=images, labels=labels)

    save(np.arange(200))
    os.utime(path, (0, 0))  # so that the change shows on a file system with a coarse clock
    source = (np.load(path, mmap_mode="r"), np.arange(200)) if name == "mapped" else path
    options = {"num_workers": 0 if name == "mapped" else 2, "dtype": torch.uint8, "device": "cpu"}
    batches = iter(fa.Loader(source, 4, size=size, pipeline=pipeline, **options))
    next(batches)
    if change == "cut":
        os.truncate(path, 5000)
    else:
        save(np.arange(200 if change == "reversed" else 20)[::-1])
    with pytest.raises(ValueError, match=f"{path.name}: the file has changed"):
        for images, labels in batches:
            assert images[:, 0, 0, 0].tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, LABELS[1:], "7 images but 6 labels"),
        (IMAGES[:0], [], "no images in"),
        (IMAGES.reshape(7, -1), LABELS, r"shape must be .* not \(90,\)"),
        (IMAGES[..., :2], LABELS, "with 1, 3 or 4 channels"),
        (np.broadcast_to(np.uint8(0), (7, 9000, 9000)), LABELS, "limit is 1 to 67,108,864 pixels"),
        (IMAGES.astype(np.float32), LABELS, r"range \[0, 1\].*pixel_range="),
        (IMAGES / 64 - 2, LABELS, r"range \[0, 1\].*normalise with Loader's transform="),
        (IMAGES * np.nan, LABELS, "pixels are NaN"),
        (IMAGES, np.eye(7), "one class id for each image"),
        (IMAGES, np.arange(7) / 2, "integer class ids"),
        (IMAGES, np.arange(7) - 1, "span -1 to 5"),
    ],
)
def test_wrong_arrays_are_explained(images, labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fa.Loader((images, labels))


@pytest.mark.parametrize("name", ["images.npy", "stored.npz", "deflated.npz"])
def test_objects_are_never_unpickled_and_a_cut_file_is_named(tmp_path, name):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def save(images):
        np.save(tmp_path / "images.npy", images)
        np.savez(tmp_path / "stored.npz", images=images, labels=LABELS)
        np.savez_compressed(tmp_path / "deflated.npz", images=images, labels=LABELS)

    np.save(tmp_path / "labels.npy", LABELS)
    save(np.array([MakesAFolder()] * 7))
    with pytest.raises(ValueError, match=f"cannot read .*{name}: .*[Oo]bject"):
        fa.Loader(tmp_path / name)
    assert not (tmp_path / "ran").exists()
    save(IMAGES)
    os.truncate(tmp_path / name, 600)
    with pytest.raises(ValueError, match=f"cannot read .*{name}: it is truncated"):
        fa.Loader(tmp_path / name)
