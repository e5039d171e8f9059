"""Small data sets, and ways to compare what loaders give."""

import io
import tarfile

import numpy as np
import torch
from PIL import Image, ImageFilter

import fastaug as fa

CLASS_SIZE = 10

# Worst and mean difference from Pillow in levels, as docs/data.md states them.
EXACT = (0, 0)
JPEG_TOLERANCE = {"resident": EXACT, "stream": EXACT, "dali": EXACT, "ffcv": EXACT}
RESIZE_TOLERANCE = {"resident": (1, 0.25), "stream": (1, 0.25), "dali": (1, 0.25), "ffcv": (1, 0.25)}


def noise(height=12, width=12, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def picture(height, width, seed=0):
    """Blotches with edges, so that a shift or another filter shows."""
    coarse = Image.fromarray(noise(height // 6 + 2, width // 6 + 2, seed=seed))
    return coarse.resize((width, height), Image.Resampling.NEAREST).filter(ImageFilter.SMOOTH)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def write_tar(path, files, mode="w", **options):
    with tarfile.open(path, mode, **options) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def write_numbered(root, count):
    for index in range(count):
        image = noise(seed=index)
        image[..., 0] = index
        write(root, {f"class{index // CLASS_SIZE:02}/{index:03}.png": encoded(image)})
    return root


def numbers(images):
    """Which of the numbered images these are."""
    return (images[:, 0, 0, 0] * 255).round().long().tolist()


def order(loader):
    return [number for images, _ in loader for number in numbers(images)]


def everything(batches):
    """An epoch's images as (N, H, W, C) levels, and its labels."""
    images, labels = (torch.cat(column).cpu() for column in zip(*batches, strict=True))
    levels = images if images.dtype == torch.uint8 else (images.double() * 255).round()
    return levels.permute(0, 2, 3, 1).numpy().astype(np.int64), labels.tolist()


def assert_within(actual, expected, tolerance):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    difference = np.abs(actual.astype(np.float64) - expected)
    assert difference.max() <= tolerance[0]
    assert difference.mean() <= tolerance[1]


def assert_same(batches, others):
    for (images, labels), (other_images, other_labels) in zip(batches, others, strict=True):
        assert torch.equal(images, other_images)
        assert torch.equal(labels, other_labels)


def augmentation():
    return fa.Compose([fa.RandomCrop(12, padding=2), fa.RandomHorizontalFlip(), fa.AugMix()])
