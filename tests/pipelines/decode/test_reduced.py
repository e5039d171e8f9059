"""Large photographs are decoded at a reduced scale, within half a level on average of the full decode."""

import io
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps

import fastaug as fa
from bench.harness.corpora import mosaic
from fastaug.kernels.numba.resize import resize_image
from fastaug.kernels.plan import Filter, FramePlan
from fastaug.pipelines.decode.frames import frame_all
from fastaug.pipelines.decode.picture import Picture
from tests.pipelines.samples import assert_same, encoded, everything, noise, write

TOLERANCE = 0.5
PILLOWS = {Filter.BILINEAR: Image.BILINEAR, Filter.BICUBIC: Image.BICUBIC, Filter.NEAREST: Image.NEAREST}


@pytest.fixture(scope="module")
def photograph(real_data):
    return cache(lambda height, width: mosaic(real_data("photos"), (height, width)))


def framed(data, crops, filter, size):
    window = torch.tensor(crops)
    plan = FramePlan(size, window, window.double(), torch.full((len(crops),), filter))
    out = np.empty((len(crops), *size, 3), np.uint8)
    frame_all([Picture(data, str) for _ in crops], plan, out)
    return out.astype(int)


def pillows(image, crops, filter, size):
    boxes = [(left, top, left + width, top + height) for top, left, height, width in crops]
    return np.stack([image.crop(box).resize(size[::-1], PILLOWS[filter]).convert("RGB") for box in boxes])


@pytest.mark.parametrize("filter", list(Filter), ids=lambda filter: filter.name)
def test_crops_of_every_scale_of_twelve_megapixels_keep_the_tolerance(photograph, filter):
    data, generator = encoded(photograph(3000, 4000), "JPEG", quality=90), np.random.default_rng(filter)
    sides = [900, 1792, 1900, 2464, 3000]  # the second is the least that may be reduced
    crops = [(*generator.integers((3001 - side, 4001 - side)).tolist(), side, side) for side in sides]
    expected = pillows(Image.open(io.BytesIO(data)), crops, filter, (224, 224))
    errors = np.abs(framed(data, crops, filter, (224, 224)) - expected)
    assert errors.mean((1, 2, 3)).max() <= (0 if filter == Filter.NEAREST else TOLERANCE)
    was_reduced = errors.max((1, 2, 3)) > 1
    assert was_reduced[::2].tolist() == [False] + 2 * [filter != Filter.NEAREST]


@pytest.mark.parametrize(
    "options",
    [{"subsampling": 0}, {"subsampling": 1}, {"optimize": True, "quality": 100}, {"quality": 30}]
    + [
        {"restart_marker_rows": 1},
        {"restart_marker_blocks": 7},
        {"mode": "L"},
        {"progressive": True},
        {"keep_rgb": True},
        {"trailer": b"\xff\xd8 video"},
    ]
    + [{"orientation": turn} for turn in range(2, 9)],
    ids=str,
)
def test_each_kind_of_file_is_reduced(photograph, monkeypatch, options):
    monkeypatch.setattr("fastaug.pipelines.decode.picture.LARGE_PIXELS", 0)
    monkeypatch.delattr(Picture, "pixels")
    options, exif = dict(options), Image.Exif()
    exif[0x112] = options.pop("orientation", 1)
    image, trailer = photograph(1003, 1101).convert(options.pop("mode", "RGB")), options.pop("trailer", b"")
    data = encoded(image, "JPEG", exif=exif, **options) + trailer
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    crops = [(0, 0, upright.height, upright.width), (301, 77, 591, 673)]
    errors = framed(data, crops, Filter.BICUBIC, (60, 68)) - pillows(upright, crops, Filter.BICUBIC, (60, 68))
    assert np.abs(errors).mean((1, 2, 3)).max() <= TOLERANCE


@pytest.mark.parametrize(
    ("size", "mode", "options"),
    [
        ((1400, 1400), "RGB", {}),
        ((1400, 1500), "CMYK", {}),
    ],
)
def test_small_and_unusual_files_are_decoded_in_full(photograph, size, mode, options):
    data = encoded(photograph(*size).convert(mode), "JPEG", **options)
    expected, crop = np.empty((32, 32, 3), np.uint8), (0, 0, *size)
    resize_image(np.asarray(Image.open(io.BytesIO(data)).convert("RGB")), crop, crop, expected)
    assert np.array_equal(framed(data, [crop], Filter.BILINEAR, (32, 32))[0], expected)


@pytest.mark.parametrize("kind", ["print", "grey print", "noise"])
def test_harsh_pictures_keep_the_tolerance_too(kind):
    paper, ink = (215, 35) if kind == "grey print" else (255, 0)
    image = Image.new("L", (1500, 1400), paper)
    for top in range(0, image.height, 50):
        ImageDraw.Draw(image).text((0, top), "Sharp letters, black on white. " * 4, ink, font_size=36)
    data = encoded(noise(1400, 1500) if kind == "noise" else image, "JPEG", quality=90)
    crops = [(7, 51, side, side) for side in (331, 481, 661, 961, 1390)]
    expected = pillows(Image.open(io.BytesIO(data)), crops, Filter.BILINEAR, (60, 60))
    assert (
        np.abs(framed(data, crops, Filter.BILINEAR, (60, 60)) - expected).mean((1, 2, 3)).max() <= TOLERANCE
    )


@pytest.fixture(scope="module")
def folder(photograph, tmp_path_factory):
    files = {f"{at}/x.jpg": encoded(photograph(1400, 1500).rotate(180 * at), "JPEG") for at in range(3)}
    return write(tmp_path_factory.mktemp("large"), files)


@pytest.mark.parametrize("options", [{"size": 64}, {"transform": fa.RandomResizedCrop(100)}], ids=str)
def test_resident_and_stream_agree_on_large_photographs(folder, options):
    def epochs(pipeline, **more):
        loader = fa.Loader(folder, 2, pipeline=pipeline, seed=0, device="cpu", **options, **more)
        return [batch for _ in range(4) for batch in loader]

    streamed = epochs("stream")
    assert_same(epochs("resident"), streamed)
    assert_same(epochs("stream", skip_unreadable=True), streamed)


def test_a_large_photograph_that_is_cut_short_is_named(folder, tmp_path):
    data = (folder / "0/x.jpg").read_bytes()
    write(tmp_path, {"a/whole.jpg": data, "a/cut.jpg": data[: -len(data) // 50]})
    with pytest.raises(ValueError, match=r"cut\.jpg"):
        everything(fa.Loader(tmp_path, transform=fa.Compose([fa.Resize(64), fa.CenterCrop(16)])))
