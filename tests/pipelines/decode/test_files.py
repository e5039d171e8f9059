"""Image files as people save them, on every pipeline."""

import re
import struct
import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image

import fastaug as fa
from fastaug.pipelines import unreadable
from tests.pipelines.decode import png
from tests.pipelines.samples import (
    EXACT,
    JPEG_TOLERANCE,
    RESIZE_TOLERANCE,
    assert_within,
    encoded,
    everything,
    noise,
    picture,
    write,
)


def test_every_format_loads_as_the_picture_a_viewer_shows(load, pipeline, tmp_path):
    image = picture(24, 32)
    rgb, grey, alpha = np.asarray(image), np.asarray(image.convert("L"))[..., None], noise(24, 32, 1)
    palette = image.quantize(16)
    indices = np.asarray(palette)
    colors = np.reshape(palette.getpalette(), (-1, 3))[indices]
    wide = grey[..., 0].astype(np.uint16) * 257
    lossless = {
        "png-named.JPEG": (encoded(image), rgb),
        "lossless.webp": (encoded(image, "WEBP", lossless=True), rgb),
        "plain.bmp": (encoded(image, "BMP"), rgb),
        "plain.tif": (encoded(image, "TIFF"), rgb),
        "plain.ppm": (encoded(image, "PPM"), rgb),
        "grey.png": (encoded(grey[..., 0]), grey),
        "grey-16.png": (encoded(wide), grey),
        "grey-16.tiff": (encoded(wide, "TIFF"), grey),
        "bilevel.png": (encoded(grey[..., 0] > 128), 255 * (grey > 128)),
        "palette.png": (encoded(palette), colors),
        "palette.gif": (encoded(palette, "GIF"), colors),
        "keyed.png": (encoded(palette, transparency=3), np.where(indices[..., None] == 3, 255, colors)),
        "alpha.png": (encoded(np.dstack([rgb, alpha])), np.rint(255 - (255 - rgb) * (alpha / 255))),
        "grey-alpha.png": (encoded(np.dstack([grey, alpha])), np.rint(255 - (255 - grey) * (alpha / 255))),
    }
    lossy = {
        "baseline.jpg": (encoded(image, "JPEG", quality=100, subsampling=0), rgb),
        "progressive.jpg": (encoded(image, "JPEG", quality=100, subsampling=0, progressive=True), rgb),
        "cmyk.jpg": (encoded(image.convert("CMYK"), "JPEG", quality=100), rgb),
        "untransformed.jpg": (encoded(image, "JPEG", quality=100, keep_rgb=True), rgb),
        "grey.jpg": (encoded(grey[..., 0], "JPEG", quality=100), grey),
        "jpeg-named.png": (encoded(image, "JPEG", quality=100, subsampling=0), rgb),
    }
    files = dict(sorted((lossless | lossy).items()))
    write(tmp_path / "class", {name: data for name, (data, _) in files.items()})
    images, _ = everything(load(tmp_path))
    for actual, (name, (_, shown)) in zip(images, files.items(), strict=True):
        allowed = 0 if name in lossless else 4 + JPEG_TOLERANCE[pipeline][0]  # 4 is lost in saving
        assert np.abs(actual - shown).max() <= allowed, name


def test_pngsuite_matches_the_specification(load, real_data, tmp_path):
    (tmp_path / "suite").symlink_to(real_data("pngsuite"))
    paths = sorted(real_data("pngsuite").glob("*.png"))
    images, _ = everything(load(tmp_path))
    assert len(paths) >= 30
    for actual, path in zip(images, paths, strict=True):
        # 16 bits keep their upper 8, so colour and alpha may each be a level off.
        allowed = 2 if path.stem.endswith("a16") else 1 if path.stem.endswith("16") else 0.5
        assert np.abs(actual - png.over_white(path.read_bytes())).max() <= allowed, path.name


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation_is_applied(load, pipeline, tmp_path, format):
    upright = np.asarray(picture(24, 40).convert("L").convert("RGB"))
    sideways = upright.swapaxes(0, 1)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [sideways, sideways[::-1], sideways[::-1, ::-1], sideways[:, ::-1]]
    options = {"JPEG": {"quality": 100}, "WEBP": {"lossless": True}}.get(format, {})
    for orientation, pixels in enumerate(stored, 1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        write(tmp_path, {f"class/{orientation}.{format}": encoded(pixels, format, exif=exif, **options)})
    loss = 2 + JPEG_TOLERANCE[pipeline][0] if format == "JPEG" else 0
    assert np.abs(everything(load(tmp_path))[0] - upright).max() <= loss
    cropped, _ = everything(load(tmp_path, transform=fa.CenterCrop((10, 30))))
    assert np.abs(cropped - upright[7:17, 5:35]).max() <= loss


def test_a_cluttered_tree_equals_a_clean_one(load, tmp_path):
    files = [encoded(noise(seed=seed)) for seed in range(6)]
    classes = ["a b", "café", "猫"]
    clean = write(tmp_path / "clean", {f"{classes[i // 2]}/{i}.png": data for i, data in enumerate(files)})
    decomposed = unicodedata.normalize("NFD", "café")
    names = ["a b/0 (copy).PNG", "a b/1 картинка.Png", f"{decomposed}/2.png", f"{decomposed}/more/3.JPG"]
    names += ["../elsewhere/4.png", "../elsewhere/5[1].png"]
    clutter = [".DS_Store", "a b/.DS_Store", "a b/._0 (copy).PNG", "a b/Thumbs.db", "a b/desktop.ini"]
    clutter += ["__MACOSX/a b/._1.png", "a b/.ipynb_checkpoints/0.png", "README.txt"]
    messy = write(tmp_path / "my data [v2]", dict(zip(names, files, strict=True)))
    write(messy, dict.fromkeys(clutter, b"\0\5\26\7"))
    (messy / "猫").symlink_to(tmp_path / "elsewhere")
    (messy / "a b/loop").symlink_to(messy)

    expected, actual = load(clean), load(messy)
    assert actual.classes == expected.classes == classes
    assert everything(actual)[1] == everything(expected)[1] == [0, 0, 1, 1, 2, 2]
    assert_within(everything(actual)[0], [noise(seed=seed) for seed in range(6)], EXACT)


def _enormous(jpeg):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", 9000, 9000) + jpeg[at + 4 :]


DAMAGE = {
    "empty": (lambda jpeg: b"", "not an image"),
    "html": (lambda jpeg: b"<html>404</html>", "not an image"),
    "truncated": (lambda jpeg: jpeg[: len(jpeg) * 3 // 4], "truncated"),
    "enormous": (_enormous, "67,108,864 pixels"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_error_names_a_damaged_file(load, tmp_path, damage):
    spoil, cause = DAMAGE[damage]
    jpeg = encoded(picture(48, 48), "JPEG")
    write(tmp_path, {f"class/{i:02}.jpg": spoil(jpeg) if i == 37 else jpeg for i in range(40)})
    message = f"{re.escape(str(tmp_path / 'class/37.jpg'))}.*{cause}"
    with pytest.raises(ValueError, match=message):
        list(load(tmp_path, transform=fa.RandomResizedCrop(16), seed=0))
    (problem,) = unreadable(tmp_path)
    assert re.search(message, problem)


@pytest.mark.parametrize("split", ["train", "val"])
def test_tiny_imagenet_in_its_real_layout(load, pipeline, real_data, split):
    root = real_data("tiny-imagenet-200")
    classes = sorted((root / "wnids.txt").read_text().split())
    if split == "train":
        samples = [(path.parts[-3], path) for path in root.glob("train/*/images/[!.]*.JPEG")]
    else:
        rows = [line.split("\t") for line in (root / "val/val_annotations.txt").read_text().splitlines()]
        samples = [(row[1], root / "val/images" / row[0]) for row in rows]
    samples.sort()
    loader = load(root, 200, split=split)
    images, labels = everything(loader)
    assert loader.classes == classes
    assert labels == [classes.index(name) for name, _ in samples]
    shown = [np.asarray(Image.open(path).convert("RGB")) for _, path in samples]
    assert_within(images, shown, JPEG_TOLERANCE[pipeline])


def test_mixed_sizes_need_a_frame_and_the_error_says_so(load, pipeline, tmp_path):
    images = [picture(*((30, 17) if i == 37 else (20, 20)), seed=i) for i in range(40)]
    write(tmp_path, {f"class/{i:02}.png": encoded(image) for i, image in enumerate(images)})
    with pytest.raises(ValueError, match=r"differ in size: .*37.* 30x17 .* pass size="):
        list(load(tmp_path))
    resized, _ = everything(load(tmp_path, transform=fa.Resize((9, 11))))
    expected = [image.resize((11, 9), Image.Resampling.BILINEAR) for image in images]
    assert_within(resized, expected, RESIZE_TOLERANCE[pipeline])
