"""Images of more than 8 bits come out on one scale, or ask for it."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import fastaug as fa
from fastaug.pipelines.decode.picture import Unreadable
from fastaug.pipelines.pack import pack
from tests.pipelines.samples import encoded, everything, noise, write

COLOR = noise(9, 14)
GREY = COLOR[..., 0]
ASKS = "pixel_range=.*--pixel-range"


def tiff(array, **options):
    file = io.BytesIO()
    colors = {"photometric": "rgb"} if array.ndim == 3 else {}
    if options.get("planarconfig") == "separate":
        array = np.moveaxis(array, 2, 0)
    tifffile.imwrite(file, array, **colors | options)
    return file.getvalue()


def png(array, *chunks):
    array = array.reshape(*array.shape[:2], -1)
    header = struct.pack(">IIBBxxx", array.shape[1], len(array), 16, [0, 4, 2, 6][array.shape[2] - 1])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in array))
    whole = [b"IHDR" + header, *chunks, b"IDAT" + rows, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in whole
    )


def pnm(array, top=65535, plain=False):
    kind = (2 if plain else 5) + (array.ndim == 3)
    body = " ".join(map(str, array.ravel())).encode() if plain else array.astype(">u2").tobytes()
    return b"P%d\n# a comment\n%d %d\n%d\n" % (kind, array.shape[1], len(array), top) + body


def packed_tiff(array):
    """12 bits for each pixel."""
    bits = np.unpackbits(array.astype(">u2")[..., None].view(np.uint8), axis=2)[..., 4:]
    data = np.packbits(bits.reshape(len(array), -1), axis=1).tobytes()
    tags = {256: array.shape[1], 257: len(array), 258: 12, 262: 1, 273: 8, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return (
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


def opaque(array):
    return np.dstack([array, np.full(array.shape[:2], 65535, np.uint16)])


def spread(levels, low, high, dtype):
    values = low + levels / 255 * (high - low)
    return (values if np.dtype(dtype).kind == "f" else np.rint(values)).astype(dtype)


@pytest.fixture
def shown(tmp_path):
    def shown(*files, **options):
        write(tmp_path, {f"class/{n:03}.png": data for n, data in enumerate(files)})
        return everything(fa.Loader(tmp_path, 4, device="cpu", **options))[0]

    return shown


def assert_shows(images, levels):
    assert images.shape[1:3] == levels.shape[:2]
    assert (images == levels.reshape(*levels.shape[:2], -1)).all()


def assert_asks(load):
    with pytest.raises(ValueError, match=ASKS) as error:
        load()
    assert not isinstance(error.value, Unreadable)


WORD_FILES = {
    "PNG": png,
    "PNG with alpha": lambda array: png(opaque(array)),
    "PNG with sBIT": lambda array: png(array, b"sBIT" + b"\x0c" * (3 if array.ndim == 3 else 1)),
    "PNM": pnm,
    "plain PNM": lambda array: pnm(array, plain=True),
    "TIFF": tiff,
    "big-endian TIFF": lambda array: tiff(array, byteorder=">"),
    "deflated TIFF": lambda array: tiff(array, compression="zlib", predictor=True, rowsperstrip=2),
    "deflated big-endian TIFF": lambda array: tiff(array, compression="zlib", byteorder=">"),
    "tiled TIFF": lambda array: tiff(array, tile=(16, 16)),
    "planar TIFF": lambda array: tiff(array, **({"planarconfig": "separate"} if array.ndim == 3 else {})),
    "TIFF with alpha": lambda array: tiff(
        opaque(array), extrasamples=[2], photometric="rgb" if array.ndim == 3 else "minisblack"
    ),
}


@pytest.mark.parametrize("levels", [GREY, COLOR], ids=["grey", "colour"])
@pytest.mark.parametrize("kind", WORD_FILES)
def test_16_bits_are_scaled_and_fewer_in_such_a_file_need_their_range(shown, kind, levels):
    full, twelve = (WORD_FILES[kind](spread(levels, 0, top, "u2")) for top in (65535, 4095))
    assert_shows(shown(full), levels)
    assert_asks(lambda: shown(twelve))
    assert_shows(shown(twelve, pixel_range=(0, 4095)), levels)


@pytest.mark.parametrize("levels", [GREY, COLOR], ids=["grey", "colour"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("dtype", "span"),
    [
        *((dtype, (-100, 410)) for dtype in ("i2", "i4", "f2", "f4", "f8")),
        ("i1", (-128, 127)),
        ("u4", (0, 2**32 - 1)),
    ],
)
def test_other_numbers_in_a_tiff_need_their_range(shown, dtype, span, compression, order, levels):
    data = tiff(spread(levels, *span, dtype), byteorder=order, compression=compression)
    assert_asks(lambda: shown(data))
    assert_shows(shown(data, pixel_range=span), levels)


KNOWN = {
    "floats up to 1": tiff(spread(GREY, 0, 1, "f4")),
    "floats in PFM": encoded(spread(GREY, 0, 1, "f4"), "PPM"),
    "integers up to 255": tiff(GREY.astype("i4")),
    "maxval": pnm(spread(GREY, 0, 1023, "u2"), 1023),
    "12-bit TIFF": packed_tiff(spread(GREY, 0, 4095, "u2")),
    "LZW": encoded(spread(GREY, 0, 65535, "u2"), "TIFF", compression="tiff_lzw"),
    "JPEG 2000": encoded(spread(GREY, 0, 65535, "u2"), "JPEG2000"),
    **{
        f"white is zero, {order}{dtype}": tiff(
            spread(GREY, top, 0, dtype), photometric="miniswhite", byteorder=order
        )
        for dtype, top in (("u1", 255), ("u2", 65535), ("f4", 1))
        for order in "<>"
    },
    **{
        f"turned {dtype}": tiff(spread(np.rot90(GREY), 0, top, dtype), extratags=[(274, "H", 1, 6)])
        for dtype, top in (("u2", 65535), ("f8", 1))
    },
}


@pytest.mark.parametrize("kind", KNOWN)
def test_a_range_that_the_file_or_its_dtype_gives_is_used(shown, kind):
    assert_shows(shown(KNOWN[kind]), GREY)


def test_a_given_range_is_of_the_stored_values(shown):
    assert_shows(shown(pnm(spread(COLOR, 0, 510, "u2"), 4095), pixel_range=(0, 510)), COLOR)


def test_a_maxval_below_255_is_white_unless_a_range_is_given(shown):
    data = b"P5 2 1 100 " + bytes([20, 100])
    assert shown(data)[0, 0, :, 0].tolist() == [51, 255]
    assert shown(data, pixel_range=(0, 255))[0, 0, :, 0].tolist() == [20, 100]


def deep_jpeg2000():
    data = bytearray(encoded(COLOR, "JPEG2000", no_jp2=True))
    data[42:51:3] = [15] * 3  # each channel's bits, less one
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (tiff(np.zeros((8, 8, 13), "u2"), photometric="minisblack", planarconfig="contig"), "13 bands"),
        (tiff(np.zeros((8, 8, 3), "u2"), photometric="minisblack", planarconfig="separate"), "3 bands"),
        (tiff(np.zeros((8, 8, 4), "u2"), photometric="separated"), "only the upper 8 bits"),
        (tiff(np.full((8, 8), np.nan, "f4")), "NaN"),
        (deep_jpeg2000(), "only if it is grey"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_shown_rightly_is_refused_and_is_not_damaged(shown, data, message):
    with pytest.raises(ValueError, match=message) as error:
        shown(data, png(COLOR), pixel_range=(0, 4095), size=8)
    assert not isinstance(error.value, Unreadable)


def test_a_transparent_colour_is_matched_on_all_its_bits(shown):
    wide = spread(COLOR, 0, 65535, "u2")
    wide[0, :2] = (100, 200, 300), (100, 200, 301)
    pixels = shown(png(wide, b"tRNS" + struct.pack(">3H", 100, 200, 300)))
    assert pixels[0, 0, :2].tolist() == [[255, 255, 255], [0, 0, 1]]


@pytest.mark.parametrize("count", [2, 70])
def test_a_dark_image_keeps_the_scale_of_the_bright_ones(shown, count):
    bright, dark = spread(GREY, 0, 65535, "u2"), spread(GREY, 0, 4000, "u2")
    arrays = [dark, *[bright] * (count - 1)]
    for images in (
        shown(*map(png, arrays)),
        everything(fa.Loader((np.stack(arrays), [0] * count), device="cpu"))[0],
        everything(fa.Loader(([Image.fromarray(each) for each in arrays], [0] * count), device="cpu"))[0],
    ):
        assert_shows(images[:1], dark >> 8)
        assert_shows(images[1:], GREY)


def test_hot_pixels_a_white_border_or_one_bright_image_do_not_make_12_bits_16(shown):
    twelve = spread(noise(30, 30)[..., 0], 0, 4095, "u2")
    twelve[0], twelve[5, 5] = 65535, 40000
    assert_asks(lambda: shown(png(twelve), png(twelve), png(twelve * 16)))


def test_8_bit_images_beside_deeper_ones_stay_as_they_are(shown):
    assert_shows(shown(encoded(COLOR), png(spread(COLOR, 0, 4095, "u2")), pixel_range=(0, 4095)), COLOR)


ITEMS = {
    "array": lambda array: array,
    "tensor": lambda array: torch.from_numpy(array).permute(2, 0, 1),
    "opened file": lambda array: Image.open(io.BytesIO(png(array))),
}


@pytest.mark.parametrize("kind", ITEMS)
def test_the_items_of_a_dataset_follow_the_same_rule(kind):
    def load(top, **options):
        items = [(ITEMS[kind](spread(COLOR, 0, top, "u2")), 0)] * 3
        return everything(fa.Loader(items, device="cpu", **options))[0]

    assert_shows(load(65535), COLOR)
    assert_asks(lambda: load(4095))
    assert_shows(load(4095, pixel_range=(0, 4095)), COLOR)


@pytest.mark.parametrize("seed", range(8))
def test_any_range_is_a_straight_line_cut_off_at_both_ends(seed):
    random = np.random.default_rng(seed)
    images = random.uniform(0, 250, (5, 6, 7, 3)).astype(["u1", "u2", "i4", "f4"][seed % 4])
    low, high = sorted(random.uniform(0, 255, 2))
    actual, _ = everything(fa.Loader((images, [0] * 5), 2, pixel_range=(low, high), device="cpu"))
    exact = np.clip((images.astype(float) - low) / (high - low), 0, 1) * 255
    assert np.abs(actual - exact).max() < 0.501


@pytest.mark.parametrize("size", [None, 16])
@pytest.mark.parametrize("pipeline", ["resident", "stream", "dali"])
def test_a_range_holds_for_plain_jpegs_too(extra, shown, pipeline, size):
    if pipeline == "dali":
        extra("nvidia.dali")
    data = encoded(noise(16, 16), "JPEG")
    expected = np.minimum(np.asarray(Image.open(io.BytesIO(data))).astype(int) * 3, 255)
    assert_shows(shown(data, data, pixel_range=(0, 85), pipeline=pipeline, size=size), expected)


@pytest.mark.parametrize(
    ("pixel_range", "message"),
    [
        ((0, 4095), "out of the reach of the images"),
        ((9, 9), "from low to high"),
        ((0, np.inf), "must be finite"),
        (4095, "two numbers"),
        ("01", "two numbers"),
    ],
)
def test_a_range_that_cannot_hold_is_refused(shown, pixel_range, message):
    with pytest.raises((TypeError, ValueError), match=message):
        shown(encoded(COLOR), pixel_range=pixel_range)
    with pytest.raises((TypeError, ValueError), match=message):
        fa.Loader((COLOR[None], [0]), pixel_range=pixel_range)


def test_a_range_is_applied_in_packing_and_refused_afterwards(tmp_path):
    source = fa.Loader((spread(COLOR, 0, 4095, "u2")[None], [0]), pixel_range=(0, 4095)).source
    pack(source, tmp_path / "a.beton", encoding="raw")
    assert_shows(everything(fa.Loader(tmp_path / "a.beton", device="cpu"))[0], COLOR)
    with pytest.raises(ValueError, match="scaled when it was packed"):
        fa.Loader(tmp_path / "a.beton", pixel_range=(0, 100))
