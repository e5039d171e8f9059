"""Zip archives, unlabelled folders, MNIST and SVHN, and the commands on every format."""

import gzip
import os
import shutil
import struct
import zipfile

import numpy as np
import pytest

import fastaug as fa
from fastaug.pipelines import open_source, splits, summary, unreadable
from fastaug.pipelines.pack import pack
from fastaug.pipelines.sources.layout import zips
from tests.pipelines.samples import assert_same, encoded, everything, noise, write

TREE = {
    f"pets/{split}/{name}/{number}.jpg": encoded(noise(8, 8, seed=len(split + name) + 20 * number), "JPEG")
    for split in ("train", "val")
    for name in ("chat noir", "żubr")
    for number in range(3)
}
CLUTTER = {"__MACOSX/pets/train/żubr/._0.jpg": b"x", "pets/.DS_Store": b"x", "pets/train/Thumbs.db": b"x"}


def write_zip(path, files, method=zipfile.ZIP_STORED, zip64=False):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    return path


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("zip64", [False, True])
def test_an_archive_gives_the_batches_of_its_folder(tmp_path, monkeypatch, method, zip64):
    write(tmp_path / "plain", TREE)
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    path = write_zip(tmp_path / "pets.zip", dict(reversed((TREE | CLUTTER).items())), method, zip64)
    for split in ("train", "test"):
        options = {"split": split, "shuffle": True, "seed": 1, "pipeline": "stream", "device": "cpu"}
        ours, folder = (fa.Loader(each, 4, **options) for each in (path, tmp_path / "plain"))
        assert ours.classes == folder.classes
        assert_same(ours, folder)


def test_paths_patterns_and_tables_lead_into_archives(tmp_path):
    path = write_zip(tmp_path / "pets.zip", TREE)
    assert len(open_source(path / "pets/val")) == len(open_source(f"{path}/pets/train/*")) == 6
    write(tmp_path / "plain", TREE)
    shutil.copy(path, tmp_path / "plain/pets/train/backup.zip")
    assert open_source(f"{tmp_path}/plain/pets/train/*").classes == ["chat noir", "żubr"]
    (tmp_path / "two").mkdir()
    for split in ("train", "val"):
        own = {name.replace("/", "\\")[5:]: data for name, data in TREE.items() if split in name}
        write_zip(tmp_path / f"two/{split}.zip", own)
    assert splits(tmp_path / "two") == splits(f"{tmp_path}/two/*.zip") == ("train", "test")
    assert open_source(tmp_path / "two", "test").read(5) == TREE["pets/val/żubr/2.jpg"]
    files = {
        "train/1.png": encoded(noise()),
        "train/2.png": encoded(noise()),
        "train.csv": b"id,y\n2,b\n1,a\n",
    }
    kaggle = write_zip(tmp_path / "kaggle.zip", files)
    assert open_source(kaggle).labels.tolist() == open_source(kaggle / "train.csv").labels.tolist() == [1, 0]


def test_damage_and_change_in_an_archive_are_named(tmp_path):
    path = write_zip(tmp_path / "pets.zip", TREE)
    source, data = open_source(path), bytearray(path.read_bytes())
    data[data.index(TREE["pets/train/żubr/1.jpg"]) + 650] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(1, 1))
    with pytest.raises(ValueError, match=r"pets\.zip: the file has changed"):
        source.read(0)
    assert list(unreadable(path)) == [f"cannot read {path}/pets/train/żubr/1.jpg: it is truncated or damaged"]
    with pytest.raises(ValueError, match=r"1\.jpg: it is truncated or damaged"):
        list(fa.Loader(path, pipeline="stream", device="cpu"))
    for files, message in (({"a.npy": b""}, "holds no image files"), ({"../a.png": b""}, "leads out")):
        with pytest.raises(ValueError, match=message):
            open_source(write_zip(tmp_path / f"{len(message)}.zip", files))


def test_a_flat_folder_has_no_labels(tmp_path):
    files = {f"{number}.png": encoded(noise(seed=number)) for number in range(3)}
    write(tmp_path / "photos", files)
    write(tmp_path / "wrapped/images", files)
    write(tmp_path / "deep", {f"{name[0]}/{name}": data for name, data in files.items()})
    archive = shutil.make_archive(tmp_path / "photos", "zip", tmp_path, "photos")
    (packed,) = pack(tmp_path / "photos", tmp_path / "photos.beton")
    for name in ("photos", "wrapped", "photos/*.png", "deep#label=", archive, packed.path):
        (batch,) = fa.Loader(path := str(tmp_path / name), 3, device="cpu")
        assert np.array_equal((batch[2] * 255).round().permute(1, 2, 0), noise(seed=2))
        assert summary({"train": open_source(path)})[0].endswith("; no labels")
        with pytest.raises(ValueError, match="has no labels"):
            open_source(path).require_classes("training")


def test_imagenets_annotations_are_not_walked(tmp_path, monkeypatch):
    for name in ("n1", "n2", "n3"):
        write(tmp_path / "ILSVRC", {f"Annotations/CLS-LOC/train/{name}/1.xml": b"<a/>"})
        write(
            tmp_path / "ILSVRC/Data/CLS-LOC",
            {f"{split}/{name}/1.png": encoded(noise()) for split in ("train", "val")},
        )
    listed, scandir = [], zips.scandir
    monkeypatch.setattr(zips, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    assert len(open_source(tmp_path)) == 3
    assert {path[-2:] for path in listed if "Annotations/CLS-LOC/train/" in path} == {"n1"}


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


def write_mnist(root, kind="", suffix=""):
    images, labels = (
        np.stack([noise(28, 28, 1, seed)[..., 0] for seed in range(5)]),
        np.array([3, 9, 0, 1, 9]),
    )
    squeeze = gzip.compress if suffix else bytes
    for split, rows in (("train", slice(3)), ("t10k", slice(3, 5))):
        files = {"images-idx3": images[rows], "labels-idx1": labels[rows]}
        write(
            root, {f"{kind}{split}-{name}-ubyte{suffix}": squeeze(idx(each)) for name, each in files.items()}
        )
    return images


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_mnist(tmp_path, suffix):
    images = write_mnist(raw := tmp_path / "MNIST/raw", suffix=suffix)
    for source, split in ((tmp_path, "test"), (raw, "val"), (raw / f"t10k-images-idx3-ubyte{suffix}", None)):
        pixels, labels = everything(fa.Loader(source, split=split, device="cpu"))
        assert np.array_equal(pixels[..., 0], images[3:]) and labels == [1, 9]
    os.truncate(raw / f"train-images-idx3-ubyte{suffix}", 900)
    with pytest.raises(ValueError, match=r"train-images-idx3-ubyte.*truncated"):
        open_source(raw)


def test_emnist_is_turned_upright_and_its_kinds_are_kept_apart(tmp_path):
    images = write_mnist(tmp_path, "emnist-digits-")
    write_mnist(tmp_path, "emnist-letters-")
    with pytest.raises(ValueError, match=r"several data sets.*emnist-digits-\*"):
        open_source(tmp_path)
    assert np.array_equal(open_source(f"{tmp_path}/emnist-digits-*").pixels(1)[..., 0], images[1].T)


def test_svhn_calls_the_digit_zero_ten(tmp_path, extra):
    images = np.stack([noise(32, 32, seed=seed) for seed in range(3)])
    for split in ("train", "test", "extra"):
        arrays = {"X": images.transpose(1, 2, 3, 0), "y": np.array([[10], [1], [9]], np.uint8)}
        extra("scipy.io").savemat(tmp_path / f"{split}_32x32.mat", arrays)
    for source, split in ((tmp_path, "train"), (tmp_path, "test"), (tmp_path / "extra_32x32.mat", None)):
        pixels, labels = everything(fa.Loader(source, split=split, device="cpu"))
        assert np.array_equal(pixels, images) and labels == [0, 1, 9]
