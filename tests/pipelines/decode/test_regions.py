"""A region of a JPEG has exactly Pillow's pixels, though decoding stops below it."""

import io

import numpy as np
import pytest
from PIL import Image

from fastaug.pipelines.decode import jpeg
from tests.pipelines.samples import encoded, noise, picture

EVERYTHING = (0, 0, 9999, 9999)


def by_pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def assert_regions_are_pillows(data, generator):
    expected = by_pillow(data)
    size = expected.shape[:2]
    assert np.array_equal(jpeg.decode_part(data, size, 1, EVERYTHING), expected)
    for _ in range(3):
        (top, bottom), (left, right) = (sorted(generator.choice(side + 1, 2, False)) for side in size)
        region = int(top), int(left), int(bottom), int(right)
        pixels = jpeg.decode_part(data, size, 1, region)
        assert np.array_equal(pixels[top:bottom, left:right], expected[top:bottom, left:right]), region


def test_regions_of_photographs_have_pillows_pixels(real_data):
    generator = np.random.default_rng(0)
    for path in sorted(real_data("photos").glob("*/*")):
        assert_regions_are_pillows(path.read_bytes(), generator)


@pytest.mark.parametrize("seed", range(4))
def test_regions_have_pillows_pixels_however_the_file_was_written(seed):
    generator = np.random.default_rng(seed)
    for _ in range(100):
        size = generator.integers(1, 90), generator.integers(8, 150)
        images = [
            picture(*size, seed),
            Image.fromarray(noise(*size)),
            Image.fromarray(noise(*size) // 128 * 255),
        ]
        image = images[generator.integers(3)].convert(generator.choice(["RGB", "RGB", "RGB", "L"]))
        options = {
            "quality": [1, 20, 75, 95, 100],
            "subsampling": [0, 1, 2],
            "optimize": [0, 1],
            "restart_marker_blocks": [0, 0, 1, 3, 20],
        }
        chosen = {name: int(generator.choice(values)) for name, values in options.items()}
        assert_regions_are_pillows(encoded(image, "JPEG", **chosen), generator)


@pytest.mark.parametrize("options", [{"progressive": True}, {"keep_rgb": True}], ids=str)
def test_other_kinds_have_pillows_pixels(options):
    assert_regions_are_pillows(encoded(picture(90, 56), "JPEG", **options), np.random.default_rng(0))


def test_rows_below_the_region_are_not_decoded():
    assert len(jpeg.decode_part(encoded(picture(400, 56), "JPEG"), (400, 56), 1, (10, 0, 50, 56))) < 60


def test_a_file_of_another_size_than_expected_is_refused():
    assert jpeg.decode_part(encoded(picture(40, 56), "JPEG"), (40, 47), 1, EVERYTHING) is None
