"""The short cut for small JPEG files gives Pillow's pixels, and leaves anything odd to the usual way."""

import io
import os

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

import fastaug as fa
from fastaug.pipelines import open_source
from fastaug.pipelines.decode import jpeg, jpeg_batches
from fastaug.pipelines.decode.bulk_read import WHOLE_FILE, read_spans
from fastaug.pipelines.pack import pack
from tests.pipelines.samples import (
    EXACT,
    RESIZE_TOLERANCE,
    assert_within,
    encoded,
    everything,
    picture,
    write,
    write_tar,
)

SIDE, COUNT, ODD = 24, 40, 37  # the loader does not probe that sample
FILES = [
    encoded(picture(SIDE, SIDE, n).convert("RGB" if n % 5 else "L"), "JPEG", progressive=n % 3 == 0)
    for n in range(COUNT)
]


def by_pillow(files):
    return [Image.open(io.BytesIO(file)).convert("RGB") for file in files]


def folder(root, odd=FILES[ODD]):
    return write(root, {f"é/{n:02}.jpg": odd if n == ODD else file for n, file in enumerate(FILES)})


@pytest.fixture(params=["folder", "subset", "shards", "beton"])
def source(request, tmp_path):
    if request.param == "shards":
        members = [{f"{n:02}.jpg": file, f"{n:02}.cls": b"0"} for n, file in enumerate(FILES)]
        return [write_tar(tmp_path / f"{n:02}.tar", members[n] | members[n + 1]) for n in range(0, COUNT, 2)]
    root = folder(tmp_path / "data")
    if request.param == "beton":
        return pack(root, tmp_path / "x.beton", encoding="jpeg")[0].path
    return (
        root
        if request.param == "folder"
        else Subset(Subset(ImageFolder(root), range(39, -1, -1)), range(39, -1, -1))
    )


def test_every_source_of_files_takes_it_and_gives_pillows_pixels(source):
    indices = np.array([7, 0, 39, 7, 12])
    found = jpeg_batches.read(open_source(source), indices, SIDE * SIDE)
    assert found.size == (SIDE, SIDE) and found.files == [FILES[index] for index in indices]
    whole, resized = (everything(fa.Loader(source, 9, size=size, device="cpu"))[0] for size in (None, 10))
    assert_within(whole, by_pillow(FILES), EXACT)
    expected = [image.resize((10, 10), Image.Resampling.BILINEAR) for image in by_pillow(FILES)]
    assert_within(resized, expected, RESIZE_TOLERANCE["stream"])


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    return encoded(picture(SIDE, SIDE), "JPEG", exif=exif)


@pytest.mark.parametrize(
    "odd",
    [
        turned(),
        encoded(picture(SIDE, SIDE)),
        encoded(picture(SIDE, SIDE).convert("CMYK"), "JPEG"),
        encoded(picture(SIDE, SIDE + 1), "JPEG"),
        encoded(picture(SIDE, SIDE), "JPEG", icc_profile=bytes(300_000)),
        FILES[0][:-9],
        b"",
    ],
    ids=["turned", "png", "cmyk", "wider", "long", "cut", "empty"],
)
def test_one_odd_file_leaves_its_batch_to_the_usual_way(tmp_path, odd):
    source = open_source(folder(tmp_path, odd))
    assert jpeg_batches.read(source, np.arange(ODD), SIDE * SIDE)
    assert jpeg_batches.read(source, np.arange(COUNT), SIDE * SIDE) is None


@pytest.mark.parametrize("name", ["resident", "stream"])
def test_a_file_that_is_damaged_or_gone_is_named(tmp_path, name):
    damaged = bytearray(FILES[1])
    table = damaged.index(b"\xff\xc4")
    damaged[table + 5 : table + 21] = b"\xf0" * 16
    loader = fa.Loader(folder(tmp_path, damaged), 9, pipeline=name)
    with pytest.raises(ValueError, match=rf"{ODD}\.jpg"):
        list(loader)
    os.remove(tmp_path / f"é/{ODD}.jpg")
    with pytest.raises(FileNotFoundError, match=rf"{ODD}\.jpg"):
        list(loader)


def test_the_compiled_header_is_the_interpreted_one_on_damaged_files():
    random = np.random.default_rng(0)
    for _ in range(3000):
        changed = np.frombuffer(FILES[1], np.uint8).copy()
        changed[random.integers(0, 620, 3)] = random.choice([0, 0xFF, 0xC0, 0xDA, 0xE1, 9], 3)
        found = jpeg.header(changed.tobytes())
        plain = found and found.height and not found.has_metadata
        assert jpeg.common_size(changed, np.array([len(changed)])) == (found[:2] if plain else (0, 0))


def test_spans_stay_inside_their_room_and_leave_no_file_open(tmp_path):
    first, second = (str(write(tmp_path, {"a": b"0123456789", "b": b"abc"}) / name) for name in "ab")
    memory, handles = np.zeros(9, np.uint8), psutil.Process().num_fds()
    out = memory[:8]
    assert read_spans([first, second], [(5, 5), (0, WHOLE_FILE)], out).tolist() == [5, 8]
    assert memory.tobytes() == b"56789abc\0"
    assert read_spans([first], [(8, 2), (0, 1)], out).tolist() == [2, 3] and out[:3].tobytes() == b"890"
    for path, span in [
        (first, (0, WHOLE_FILE)),
        (first, (8, 3)),
        (first + "?", (0, 1)),
        (str(tmp_path), (0, 1)),
    ]:
        assert read_spans([second, path], [(0, 1), span], out) is None
    assert memory[8] == 0 and psutil.Process().num_fds() <= handles
