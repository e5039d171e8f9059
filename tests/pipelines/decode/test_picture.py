"""The direct JPEG path gives Pillow's pixels, or leaves the file to Pillow."""

import io

import numpy as np
import pytest
from PIL import Image

from fastaug.pipelines.decode.picture import Picture, decode
from tests.pipelines.samples import encoded, noise, picture


def by_pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


@pytest.mark.parametrize("seed", range(4))
def test_any_number_of_leading_rows_is_exact(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        image = noise(*random.integers(1, 70, 2), seed=seed)
        data = encoded(
            image if random.random() < 0.8 else image[..., 0],
            "JPEG",
            quality=int(random.integers(10, 96)),
            subsampling=int(random.integers(3)),
            progressive=random.random() < 0.3,
            restart_marker_blocks=int(random.choice([0, 0, 1, 5])),
        )
        opened, expected = Picture(data, str), by_pillow(data)
        assert opened.plain_jpeg and opened.size == image.shape[:2]
        for rows in random.integers(1, len(image) + 1, 6).tolist():
            assert np.array_equal(opened.pixels((0, 0, rows, opened.size[1]))[:rows], expected[:rows])


def test_real_photographs_are_exact(real_data):
    for number, path in enumerate(sorted(real_data("photos").glob("*/*.JPEG"))):
        opened = Picture(path.read_bytes(), str)
        rows = opened.size[0] * (number % 4 + 1) // 4
        pixels = opened.pixels((0, 0, rows, opened.size[1]))
        assert np.array_equal(pixels[:rows], by_pillow(path.read_bytes())[:rows]), path.name


def test_a_thumbnail_and_a_trailer_are_not_taken_for_the_image():
    thumbnail = encoded(picture(8, 8), "JPEG")
    data = encoded(picture(40, 30), "JPEG", comment=thumbnail)
    for stored in (data, data + thumbnail, data + b"\0padding"):
        assert np.array_equal(Picture(stored, str).pixels((0, 0, 20, 99))[:20], by_pillow(data)[:20])


def test_a_file_cut_anywhere_is_an_error():
    data = encoded(picture(24, 24), "JPEG")
    for length in range(0, len(data) - 8, 3):
        with pytest.raises(ValueError, match="cannot read the file"):
            decode(data[:length], "the file")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])
def test_a_changed_byte_gives_a_picture_of_the_measured_size_or_a_named_error(format):
    data, random = encoded(picture(24, 20), format), np.random.default_rng(0)
    for _ in range(150):
        changed = bytearray(data)
        changed[random.integers(min(len(data), 700))] = random.integers(256)
        try:
            opened = Picture(bytes(changed), lambda: "the file")
            assert opened.pixels().shape == (*opened.size, 3)
        except ValueError as error:
            assert str(error).startswith("cannot read the file: ")
