"""Seeded work whose results every release must repeat. It uses documented names only."""

import hashlib

import numpy as np
import torch

import fastaug as fa

TRANSFORMS = {
    "AugMix": lambda: fa.AugMix(seed=1),
    "AugMix, all ops": lambda: fa.AugMix(7, all_ops=True, seed=1),
    "Op": lambda: fa.Op("rotate", 20, seed=1),
    "Cutout": lambda: fa.Cutout(8, seed=1),
    "RandomCrop": lambda: fa.RandomCrop(20, padding=4, seed=1),
    "RandomHorizontalFlip": lambda: fa.RandomHorizontalFlip(seed=1),
    "RandomResizedCrop": lambda: fa.RandomResizedCrop(16, seed=1),
    "Resize": lambda: fa.Resize(17),
    "CenterCrop": lambda: fa.CenterCrop(15),
    "Normalize": lambda: fa.Normalize([0.5, 0.25, 0.75], [0.5, 0.25, 0.125]),
    "AutoAugment, imagenet": lambda: fa.AutoAugment("imagenet", seed=1),
    "AutoAugment, cifar10": lambda: fa.AutoAugment("cifar10", seed=1),
    "AutoAugment, svhn": lambda: fa.AutoAugment("svhn", seed=1),
    "RandAugment": lambda: fa.RandAugment(seed=1),
    "TrivialAugmentWide": lambda: fa.TrivialAugmentWide(seed=1),
    "FixMatchAugment": lambda: fa.FixMatchAugment(seed=1),
    "HeavyAugment": lambda: fa.HeavyAugment(seed=1),
    "ColorJitter": lambda: fa.ColorJitter(0.4, 0.4, 0.4, 0.1, seed=1),
    "RandomGrayscale": lambda: fa.RandomGrayscale(0.5, seed=1),
    "GaussianBlur": lambda: fa.GaussianBlur(5, seed=1),
    "RandomApply": lambda: fa.RandomApply([fa.Cutout(8)], seed=1),
    "Compose": lambda: fa.Compose([fa.RandomResizedCrop(16), fa.RandomHorizontalFlip(), fa.AugMix()], seed=1),
}
MIXERS = ("Mixup", "CutMix", "ResizeMix", "FMix", "RMix")


def data(count=40):
    """(N, H, W, C) bytes and labels, from a formula, so that no library's generator is involved."""
    n, y, x, c = np.ogrid[:count, :24, :28, :3]
    pixels = (n * 37 + y * (5 + c) + x * (3 + n % 4) + (x * y + n) % 7 * 9 + c * 60) % 251
    return pixels.astype(np.uint8), np.arange(count) % 4


def digest(*tensors):
    """Floats count to a 256th, which leaves out the last bits that processors may differ in."""
    whole = [(each * 256).round() if each.is_floating_point() else each for each in tensors]
    text = repr([(tuple(each.shape), each.long().flatten().tolist()) for each in whole])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def batch():
    pixels, labels = data()
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.from_numpy(labels)


def transformed(name):
    transform, images = TRANSFORMS[name](), batch()[0]
    return digest(*(transform(images / 256 if name == "Normalize" else images) for _ in range(2)))


def mixed(name):
    mixer = getattr(fa, name)(4, seed=1)
    return digest(*(part for _ in range(8) for part in mixer(*batch())))


def loader(source=None, **options):
    steps = fa.Compose([fa.RandomCrop(20, padding=2), fa.RandomHorizontalFlip(), fa.RandAugment()])
    options = {
        "shuffle": True,
        "seed": 3,
        "transform": steps,
        "dtype": torch.uint8,
        "device": "cpu",
    } | options
    return fa.Loader(data() if source is None else source, 6, **options)


def epochs(batches, count=2):
    return digest(*(part for _ in range(count) for pair in batches for part in pair))


LOADERS = {
    "resident": {"pipeline": "resident"},
    "stream": {"pipeline": "stream"},
    "in order": {"shuffle": False},
    "another seed": {"seed": 4},
    "second of three ranks": {"rank": 1, "world_size": 3},
    "whole batches": {"drop_last": True},
    "a subset": {"limit": 12},
    "resized": {"size": 22},
}


def digests():
    return {
        **{name: transformed(name) for name in TRANSFORMS},
        **{name: mixed(name) for name in MIXERS},
        **{f"Loader, {name}": epochs(loader(**options)) for name, options in LOADERS.items()},
        "Loader, mixed": epochs(loader(mixer=fa.RMix(4))),
    }
