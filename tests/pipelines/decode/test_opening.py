"""Rarer formats, and intact images whose metadata is odd or large."""

import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

import fastaug as fa
from fastaug.common import extras
from fastaug.pipelines.decode.picture import Unreadable, decode
from tests.pipelines.samples import encoded, everything, picture, write

UPRIGHT = picture(48, 64).convert("L").convert("RGB")
SIDEWAYS = UPRIGHT.transpose(Image.Transpose.ROTATE_90)


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif.tobytes()


def assert_upright(tmp_path, name, data, loss=0):
    images, _ = everything(fa.Loader(write(tmp_path, {f"class/{name}": data}), device="cpu"))
    assert np.abs(images[0] - np.asarray(UPRIGHT)).max() <= loss


@pytest.mark.parametrize("suffix", [".jp2", ".j2k", ".qoi", ".dds", ".sgi", ".pcx", ".dib", ".tga", ".apng"])
def test_other_formats_that_pillow_reads(tmp_path, suffix):
    assert_upright(tmp_path, f"a{suffix}", encoded(UPRIGHT, Image.registered_extensions()[suffix]))


@pytest.mark.parametrize("first", [UPRIGHT, SIDEWAYS])
def test_an_mpo_is_its_first_picture(tmp_path, first):
    options = {"quality": 100, "exif": turned() if first is SIDEWAYS else b""}
    data = encoded(first, "MPO", save_all=True, append_images=[picture(8, 8)], **options)
    assert_upright(tmp_path, "a.MPO", data, 2)


@pytest.mark.parametrize("first", [UPRIGHT, SIDEWAYS])
def test_heic_is_turned_once_and_pillow_is_left_alone(extra, tmp_path, first):
    file, heif = io.BytesIO(), extra("pillow_heif")
    heif.from_pillow(first).save(file, quality=-1, exif=turned() if first is SIDEWAYS else None)
    assert_upright(tmp_path, "a.HEIC", file.getvalue(), 2)
    assert "HEIF" not in Image.OPEN
    with pytest.raises(Unreadable):
        decode(file.getvalue()[:-200], "the file")


def test_heic_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "heic", extras.EXTRAS["heic"]._replace(module="not_installed"))
    with pytest.raises(ImportError, match=r"a\.heic.*pip install pillow-heif"):
        decode(b"\0\0\0\x10ftypheic\0\0\0\0", "a.heic")


def with_text(image, **options):
    info = PngImagePlugin.PngInfo()
    info.add_text("history", "x" * 3_000_000, zip=True)
    return encoded(image, pnginfo=info, **options)


def with_segment(marker, body):
    data = encoded(SIDEWAYS, "JPEG", quality=100, exif=turned())
    return data[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + data[2:]


# Orientation 6, and a resolution that is stored as text.
ODD_TAG = b"Exif\0\0II*\0\x08\0\0\0" + struct.pack(
    "<H" + "HHI4s" * 2 + "I", 2, 274, 3, 1, b"\6", 282, 2, 3, b"72", 0
)
ODD = {
    "zeroed.jpg": lambda: encoded(UPRIGHT, "JPEG", quality=100, dpi=(72, 72), exif=b"Exif\0\0" + bytes(30)),
    "odd tag.jpg": lambda: encoded(SIDEWAYS, "JPEG", quality=100, dpi=(72, 72), exif=ODD_TAG),
    "odd tag and no density.jpg": lambda: encoded(SIDEWAYS, "JPEG", quality=100, exif=ODD_TAG),
    "short profile.jpg": lambda: with_segment(0xE2, b"ICC_PROFILE\0"),
    "odd index.jpg": lambda: with_segment(0xE2, b"MPF\0" + bytes(9)),
    "zeroed.png": lambda: encoded(UPRIGHT, exif=bytes(30)),
    "zeroed.webp": lambda: encoded(UPRIGHT, "WEBP", lossless=True, exif=bytes(30)),
    "long text.png": lambda: with_text(SIDEWAYS, exif=turned()),
    "large profile.png": lambda: encoded(UPRIGHT, icc_profile=bytes(3_000_000)),
    "wrong checksum.png": lambda: encoded(UPRIGHT, dpi=(72, 72)).replace(b"pHYs\0", b"pHYs\1"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ODD)
def test_odd_or_large_metadata_does_not_matter(tmp_path, name):
    assert_upright(tmp_path, name, ODD[name](), 2 * name.endswith("jpg"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "WEBP", "JPEG2000", "TGA"])
def test_only_damage_is_unreadable(format):
    data = encoded(UPRIGHT, format)
    for length in (0, 9, 30, len(data) // 2):
        with pytest.raises(Unreadable, match="cannot read the file"):
            decode(data[:length], "the file")
    with pytest.raises(ValueError, match="limit") as error:
        decode(b"P5 9000 9000 255 ", "the file")
    assert not isinstance(error.value, Unreadable)
