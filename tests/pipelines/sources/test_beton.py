"""The NumPy reader, on files that FFCV's own writer made and on damaged ones."""

import io
import multiprocessing
import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

import fastaug as fa
from fastaug.pipelines import open_source, splits
from fastaug.pipelines.pack import pack
from fastaug.pipelines.sources import beton
from tests.pipelines.samples import everything, noise, picture

IMAGES = [np.array(picture(20 + index, 40 - index, seed=index)) for index in range(12)]
LABELS = [index % 3 for index in range(12)]


def ffcv_write(path, fields, samples):
    from ffcv.writer import DatasetWriter

    # Or each worker would import FFCV anew, which compiles for seconds.
    with patch("ffcv.writer.Process", multiprocessing.get_context("fork").Process):
        DatasetWriter(str(path), fields, 1 << 21, num_workers=2).from_indexed_dataset(samples, chunksize=2)
    return path


@pytest.fixture(scope="module")
def fields(extra):
    return extra("ffcv.fields")


@pytest.fixture(scope="module")
def by_ffcv(fields, tmp_path_factory):
    """Every type of field, with the label among other integers. The larger images are JPEG."""
    kinds = {
        "notes": fields.JSONField(),
        "id": fields.IntField(),
        "picture": fields.RGBImageField("smart", smart_threshold=2640, jpeg_quality=95),
        "blob": fields.BytesField(),
        "weight": fields.FloatField(),
        "vector": fields.NDArrayField(np.dtype("<f4"), (3,)),
        "label": fields.IntField(),
        "tensor": fields.TorchTensorField(torch.float32, (2,)),
    }
    samples = [
        ({"n": n}, 100 + n, image, np.ones(n + 1, np.uint8), 0.5, np.ones(3, "<f4"), label, torch.ones(2))
        for n, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True))
    ]
    return ffcv_write(tmp_path_factory.mktemp("ffcv") / "all.beton", kinds, samples)


@pytest.fixture
def small(tmp_path):
    images = np.stack([noise(seed=index) for index in range(5)])
    pack((images, np.array(list("abcab"))), tmp_path / "small.beton")
    return tmp_path / "small.beton"


def patched(path, offset, data):
    content = bytearray(path.read_bytes())
    content[offset : offset + len(data)] = data
    path.write_bytes(content)
    return path


def test_it_reads_what_ffcv_wrote(by_ffcv):
    from ffcv.fields.rgb_image import encode_jpeg

    source = open_source(by_ffcv)
    assert (source.labels.tolist(), source.classes) == (LABELS, ["0", "1", "2"])
    assert 0 < source.is_jpeg.sum() < len(IMAGES)
    for index, image in enumerate(IMAGES):
        if image.nbytes > 2640:
            image = np.asarray(Image.open(io.BytesIO(encode_jpeg(image, 95))))
        assert np.array_equal(source.pixels(index), image)


def test_the_ffcv_pipeline_reads_what_ffcv_wrote(by_ffcv):
    ours, theirs = (everything(fa.Loader(by_ffcv, 5, size=16, pipeline=name)) for name in ("ffcv", "stream"))
    assert ours[1] == theirs[1] == LABELS
    assert np.abs(ours[0] - theirs[0]).mean() < 2


def test_reading_and_packing_need_no_ffcv(by_ffcv, tmp_path):
    script = """
import sys
sys.modules["ffcv"] = None
import fastaug as fa
from fastaug.pipelines.pack import pack
pack(sys.argv[1], "again.beton")
for path, pipeline in (sys.argv[1], "resident"), ("again.beton", "stream"):
    print(next(iter(fa.Loader(path, 12, size=16, pipeline=pipeline)))[1].tolist())
fa.Loader(sys.argv[1], pipeline="ffcv")
"""
    command = [sys.executable, "-c", script, by_ffcv]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert result.stdout.splitlines() == [str(LABELS)] * 2, result.stderr
    assert "ImportError" in result.stderr and "pip install" in result.stderr


@pytest.mark.parametrize(
    ("names", "message"), [((), "no integer label field"), (("a", "b"), "any of a, b could be its")]
)
def test_the_label_field_must_be_clear(fields, tmp_path, names, message):
    kinds = {"image": fields.RGBImageField()} | {name: fields.IntField() for name in names}
    path = ffcv_write(tmp_path / "x.beton", kinds, [(IMAGES[0], *range(len(names)))])
    with pytest.raises(ValueError, match=f"x.beton: .*{message}"):
        open_source(path)


@pytest.mark.parametrize("held_out", ["test", "val", "cifar_validation"])
def test_a_folder_of_files_has_splits_with_one_class_map(tmp_path, held_out):
    images = np.stack([noise(seed=index) for index in range(3)])
    pack((images, np.array(["ant", "bee", "cat"])), tmp_path / "train.beton")
    pack((images[:2], np.array(["cat", "bee"])), tmp_path / f"{held_out}.beton")
    assert splits(tmp_path) == ("train", "test")
    source = open_source(tmp_path, "test")
    assert (source.classes, source.labels.tolist()) == (["ant", "bee", "cat"], [2, 1])


def test_every_truncation_is_an_error_that_names_the_file(small):
    size = small.stat().st_size
    for length in sorted({*range(size - 130, size), *range(0, size, 97), 23, 24}, reverse=True):
        os.truncate(small, length)
        with pytest.raises(ValueError, match=r"small\.beton: it is truncated"):
            open_source(small)


ROWS = beton.HEADER.itemsize + 2 * beton.DESCRIPTOR.itemsize
NOTE = beton.HEADER.itemsize + beton.DESCRIPTOR.itemsize + 17


@pytest.mark.parametrize(
    ("offset", "data", "message"),
    [
        (0, b"\x89PNG", "not a .beton file"),
        (8, (1 << 60).to_bytes(8, "little"), "truncated"),
        (8, bytes(8), "no samples"),
        (16, bytes(8), "did not finish"),
        (24, b"\xff", "'image' has a custom type"),
        (ROWS + 24 + 1, b"\xff\xff", "record of sample 1 is damaged"),
        (ROWS + 5, b"\xff" * 8, "does not list every image"),
        (ROWS + 16, b"\xff" * 8, "must be from 0"),
        (ROWS + 16, b"\x03", "label 3 but only 3 class names"),
        (ROWS, b"\x00\xff\xff\xff\xff", "sample 0: its size is 65535x65535"),
        (NOTE + 8, b"\x02", "upgrade"),
        (NOTE + 24, b"\x05", "record of the classes is damaged"),
    ],
)
def test_damage_is_named(small, offset, data, message):
    with pytest.raises(ValueError, match=rf"small\.beton: .*{message}"):
        open_source(patched(small, offset, data))


def test_random_damage_gives_pixels_or_an_error_with_the_name(small):
    whole, rng, refused = small.read_bytes(), np.random.default_rng(0), 0
    places = [*range(26), *range(NOTE - 17, NOTE + 32), *range(ROWS, ROWS + 120), *range(-170, 0)]
    for place in places:
        small.write_bytes(whole)
        try:
            source = open_source(patched(small, place % len(whole), rng.bytes(1)))
            assert all(source.pixels(index).shape[2] == 3 for index in range(len(source)))
        except ValueError as error:
            assert "small.beton" in str(error)
            refused += 1
    assert refused > len(places) / 2


def test_a_file_that_is_replaced_while_open_is_not_read_with_its_old_table(small):
    source = open_source(small)
    pack((np.stack([noise(30, 30)] * 5), np.arange(5)), small, overwrite=True)
    with pytest.raises(ValueError, match=r"small\.beton: the file has changed"):
        source.pixels(0)


def test_a_file_of_note_version_1_opens_for_good(tmp_path):
    """Spelled out from docs/ffcv.md, so that a change to the reader's own constants cannot hide a break."""

    def u64(*values):
        return b"".join(value.to_bytes(8, "little") for value in values)

    facts, start = '{"classes": ["cat", "été"], "channels": 3, "from a later release": 1}'.encode(), 2130
    content = b"\x02\x00\x02\x00\x00\x00\x80\x00" + u64(1, start + 6 + len(facts))
    content += b"\x02image".ljust(1041, b"\0")
    content += (b"\x01label".ljust(17, b"\0") + b"fastaug\0" + u64(1, start + 6, len(facts))).ljust(
        1041, b"\0"
    )
    content += b"\x01\x02\x00\x01\x00" + u64(start) + bytes(3) + u64(1)
    (tmp_path / "x.beton").write_bytes(content + bytes(range(6)) + facts + u64(0, start, 6))
    source = open_source(tmp_path / "x.beton")
    assert (source.classes, source.labels.tolist()) == (["cat", "été"], [1])
    assert source.pixels(0).tolist() == [[[0, 1, 2], [3, 4, 5]]]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["resident", "stream"])
def test_raw_images_of_one_size_are_gathered_across_pages(tmp_path, name, channels):
    images = np.stack([noise(700, 600, channels, seed=n) for n in range(8)])
    pack((images, np.arange(8)), tmp_path / "x.beton")
    loader = fa.Loader(tmp_path / "x.beton", 3, shuffle=True, dtype=torch.uint8, pipeline=name)
    pixels, labels = everything(loader)
    assert np.array_equal(pixels, images[labels]) and sorted(labels) == list(range(8))
