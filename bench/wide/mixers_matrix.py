"""Every mixer at many sizes, batches, dtypes and layouts beside its fastest peer, and how each scales."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from operator import itemgetter

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

import fastaug as fa
from bench.harness.ceilings import copy_bandwidth
from bench.harness.images import CLASSES, real_batch
from bench.harness.timing import Facts, Figures, Row, Setting, Work, compared, on_threads, race, speeds
from bench.headline.mixers import PLAIN, check, labels_for, mixing
from bench.peers.mixers import Views, plain
from fastaug.kernels.draws import Draws

NAMES = ("Mixup", "CutMix", "ResizeMix", "FMix", "RMix")
_SMALL, _MEDIUM, _ODD, _LARGE = (32, 32), (64, 64), (45, 61), (224, 224)
_FLOAT, _BYTES, _VIEWS = "float32", "uint8", "float32, three views"
_PLANAR = ("float32, planar", "uint8, planar")
# The size, the batch and the form. A form is channels-last unless it says otherwise.
_CASES = [
    *[(size, count, _FLOAT) for size in (_SMALL, _ODD, _MEDIUM) for count in (1, 128, 1024)],
    *[(_LARGE, 1, _FLOAT), (_LARGE, 128, _FLOAT), (_LARGE, 1024, _BYTES)],
    *[(size, count, form) for form in (_BYTES, *_PLANAR) for size in (_SMALL, _LARGE) for count in (1, 128)],
    *[(_SMALL, 128, _VIEWS), (_LARGE, 32, _VIEWS)],
]
_SCALED = [(_SMALL, 1024), (_LARGE, 64)]
_DISTINCT = 128  # images, which larger batches repeat
_KORNIA_BYTES = 2**21  # its classes are never the fastest, and take too long on larger batches
_TIME_SHARE = 0.04  # of `Setting.seconds`, for each contender of a cell
_SEEDS = (3, 4, 8, 13)  # with these, RMix picks each of its mixers once


def _views(pictures: Tensor, count: int, form: str) -> list[Tensor]:
    layout = torch.contiguous_format if form in _PLANAR else torch.channels_last
    images = pictures[torch.arange(count) % len(pictures)].clone(memory_format=layout)
    images = images if form.startswith(_BYTES) else images / 255
    return [images, images.clone(), images.clone()] if form == _VIEWS else [images]


def _library_peers(name: str, views: Views, labels: Tensor) -> dict[str, Work]:
    """None has the other mixers or can blend uint8, and only torchvision takes several views."""
    images, blends = views[0], name == "Mixup"
    if name not in ("Mixup", "CutMix") or (blends and images.dtype == torch.uint8):
        return {}
    torchvision = (v2.MixUp if blends else v2.CutMix)(num_classes=CLASSES, labels_getter=itemgetter(-1))
    inputs = views if len(views) == 1 else [tv_tensors.Image(view) for view in views]
    peers = {"torchvision": mixing(torchvision, views, *inputs, labels)}
    if len(views) == 1 and len(images) % 2 == 0 and find_spec("timm"):
        from timm.data.mixup import Mixup

        # It overwrites its input. It gets a batch of its own to overwrite again and again, with no copy.
        timm = Mixup(float(blends), float(not blends), label_smoothing=0, num_classes=CLASSES)
        peers["timm, in place"] = mixing(timm, views, images.clone(), labels)
    if (
        len(views) == 1
        and images.is_floating_point()
        and images.nbytes <= _KORNIA_BYTES
        and find_spec("kornia")
    ):
        from kornia.augmentation import RandomCutMixV2, RandomMixUpV2

        build = RandomMixUpV2 if blends else partial(RandomCutMixV2, use_correct_lambda=True)
        peers["Kornia"] = mixing(
            build(same_on_batch=True, data_keys=["input", "class"]), views, images, labels
        )
    return peers


def _cells(name: str, line: str, views: Views, setting: Setting) -> Iterator[Row]:
    labels, calls = labels_for(views[0]), 4 if name == "RMix" else 1  # or a round might meet one mixer only
    rounds = 7 if views[0].nbytes < 2**24 else 3
    mixer, images = getattr(fa, name)(CLASSES), views if len(views) > 1 else views[0]
    libraries = _library_peers(name, views, labels)
    peers = {PLAIN: mixing(plain, views, name, views, labels, calls=calls), **libraries}
    ours, parity = mixing(mixer, views, images, labels, calls=calls), partial(check, name, views[0])
    row = race(f"{name}, {line}", ours, peers, setting, check=parity, target=1.0, warm_up=0, rounds=rounds)
    table = "Mixers: speed over that of the fastest peer"
    yield replace(row, cell=(table, line, name))
    if libraries:
        row = compared(
            f"{row.name}, libraries only", row.ours, {key: row.peers[key] for key in libraries}, 1.0
        )
        yield replace(row, cell=(table, line, f"{name}, libraries only"))


def _with_fixed_draws(name: str, images: Tensor) -> Work:
    """The same masks at every batch size and thread count."""
    mixer, labels = getattr(fa, name)(CLASSES), labels_for(images)
    draws = [Draws(seed, torch.arange(len(images), device=images.device)) for seed in _SEEDS]
    return lambda: sum(len(mixer(images, labels, draws=each)[0]) for each in draws)


def _scaling(name: str, images: Tensor, tenfold: Tensor, setting: Setting) -> Figures:
    work, threads = _with_fixed_draws(name, images), torch.get_num_threads()
    works = [work, _with_fixed_draws(name, tenfold), *[on_threads(1)(work)] * (images.is_cpu and threads > 1)]
    measured = speeds(works, 2 * setting.seconds, setting.device, warm_up=0, rounds=3)
    usual, larger, *alone = (speed.images_per_s for speed in measured)
    least = 2 * images[0].nbytes  # to read each image once, and write its result
    facts: Facts = {
        "images/s": usual,
        "Share of the copy bandwidth, %": 100 * usual * least / copy_bandwidth(setting.device),
        "At ten times the batch, %": 100 * larger * least / copy_bandwidth(setting.device),
        "Time per image at ten times the batch": usual / larger,
    }
    if alone:
        facts[f"{threads} threads over one"] = usual / alone[0]
    line = f"{name}, {images.shape[2]}x{images.shape[3]}, batch {len(images):,}"
    return Figures("Mixers: scaling, on float32", line, facts)


def rows(setting: Setting) -> Iterator[Row | Figures]:
    setting = replace(setting, seconds=_TIME_SHARE * setting.seconds)
    folders = {size: "cifar10-jpeg/test" if size == _SMALL else "photos" for size, _, _ in _CASES}
    pictures = {
        size: real_batch(setting.data / folder, size[1], _DISTINCT, setting.device)[:, :, : size[0]]
        for size, folder in folders.items()
        if (setting.data / folder).is_dir()
    }
    for size, count, form in _CASES:
        if size in pictures:
            views, line = _views(pictures[size], count, form), f"{size[0]}x{size[1]}, batch {count:,}, {form}"
            for name in NAMES:
                yield from _cells(name, line, views, setting)
    for size, count in _SCALED:
        if size in pictures:
            (images,), (tenfold,) = (_views(pictures[size], each, _FLOAT) for each in (count, 10 * count))
            yield from (_scaling(name, images, tenfold, setting) for name in NAMES)
