"""Every transform at many sizes, batches, dtypes and layouts beside its fastest peer, and how each scales."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

import fastaug as fa
from bench.harness.ceilings import copy_bandwidth
from bench.harness.images import real_batch
from bench.harness.timing import Facts, Figures, Row, Setting, Work, on_threads, race, speeds, timed
from bench.harness.transform_calls import Inputs, Peer, Peers, check_against_kornia, repeated
from bench.harness.transform_cases import Sizes, ours
from fastaug.augment.base import Transform
from fastaug.kernels.plan import Size


class Form(NamedTuple):
    dtype: torch.dtype
    layout: torch.memory_format

    def __str__(self) -> str:
        layout = "channels-last" if self.layout == torch.channels_last else "NCHW"
        return f"{str(self.dtype).removeprefix('torch.')}, {layout}"


_SMALL, _ODD, _MEDIUM, _LARGE = _SIZES = (32, 32), (45, 61), (64, 64), (224, 224)
_COUNTS = (1, 128, 1024)
_FORMS = [
    Form(dtype, layout)
    for dtype in (torch.uint8, torch.float32)
    for layout in (torch.channels_last, torch.contiguous_format)
]
_USUAL = _FORMS[0]
_SCALED = {"cpu": [(_SMALL, 1024), (_LARGE, 64)], "cuda": [(_SMALL, 4096), (_LARGE, 256)]}
_DISTINCT = 128  # images, which larger batches repeat
_TIME_SHARE = 0.012  # of `Setting.seconds`, for each contender of a cell
_BYTES_PER_SECOND = 2**27  # a batch is left out if it is larger than this times `Setting.seconds`
_LEAST_BYTES = 2**20  # the limit if there are no seconds
_PROBED_PIXELS, _CHECKED_PIXELS = 2**17, 2**12
_CLOSE = 1.5  # a peer is timed in full if its probe took at most this many times the quickest


def _batch(pictures: Tensor, count: int, form: Form) -> Tensor:
    images = pictures[torch.arange(count) % len(pictures)].clone(memory_format=form.layout)
    return images if form.dtype == torch.uint8 else images.float().div_(255)


def _first(images: Tensor, pixels: int) -> Tensor:
    return images[: max(pixels // images[0, 0].numel(), 2)]


def _shortlist(peers: Iterator[Peer], probe: Inputs, seconds: float) -> list[Peer]:
    """The peers that could be the fastest. A larger batch may slow the others, so a per-image one stays."""
    times = {}
    for peer in peers:
        work = peer.work(probe)
        work()
        images, elapsed = timed(work, seconds, probe.batch.device)
        times[peer] = elapsed / images
    ranked = sorted(times, key=times.__getitem__)
    steady = next(peer for peer in ranked if peer.per_image)
    return [peer for peer in ranked if peer is steady or times[peer] <= _CLOSE * times[ranked[0]]]


def _column(images: Tensor, form: Form, checked: set[tuple], setting: Setting) -> Iterator[Row]:
    count, _, height, width = images.shape
    inputs, peers = Inputs(images), Peers(images)
    probe = Inputs(_first(images, _PROBED_PIXELS) if images.is_cpu else images)
    table, column = (
        f"Transforms on {form}: speed over that of the fastest peer",
        f"{height}x{width}, {count:,}",
    )

    def check(line: str, build: Callable[..., Transform]) -> None:
        if (key := (line, form, height, width)) not in checked:
            check_against_kornia(build, images[: max(_CHECKED_PIXELS // (height * width), 1)])
            checked.add(key)

    for line, build in ours(Sizes((height, width))).items():
        works = {
            peer.name: peer.work(inputs) for peer in _shortlist(peers.of(line), probe, setting.seconds / 8)
        }
        name, work = f"{line}, {height}x{width}, batch {count:,}, {form}", repeated(build(), images)
        row = race(
            name, work, works, setting, check=partial(check, line, build), target=1.0, warm_up=0, rounds=3
        )
        fastest = max(row.peers, key=lambda peer: row.peers[peer].images_per_s)
        yield replace(row, peers={fastest: row.peers[fastest]}, cell=(table, line, column))


def _scaling(line: str, transform: Transform, tenfold: Tensor, setting: Setting) -> Figures:
    """On a CPU all but the last figure are for one thread."""
    images, device, threads = tenfold[: len(tenfold) // 10], setting.device, torch.get_num_threads()
    alone = on_threads(1) if device.type == "cpu" else nullcontext()
    work, large_work = repeated(transform, images), repeated(transform, tenfold)
    with alone:
        works: list[Work] = [work, large_work]
        if device.type == "cpu" and threads > 1:
            works.append(on_threads(threads)(large_work))
        usual, larger, *together = (
            speed.images_per_s for speed in speeds(works, 2 * setting.seconds, device, warm_up=0, rounds=3)
        )
        moved = images[0].nbytes + transform(images[0]).nbytes  # to read an image once, and write its result
        facts: Facts = {
            "images/s": usual,
            "Share of the copy bandwidth, %": 100 * usual * moved / copy_bandwidth(device),
            "At ten times the batch, %": 100 * larger * moved / copy_bandwidth(device),
            "Time per image at ten times the batch": usual / larger,
        }
    if together:
        facts[f"There, {threads} threads over one"] = together[0] / larger
    size = f"{images.shape[2]}x{images.shape[3]}"
    return Figures(f"Transforms: scaling from a batch of {len(images):,} at {size}, on {_USUAL}", line, facts)


def rows(setting: Setting) -> Iterator[Row | Figures]:
    most_bytes, on_cpu = _BYTES_PER_SECOND * setting.seconds or _LEAST_BYTES, setting.device.type == "cpu"
    setting, checked = replace(setting, seconds=_TIME_SHARE * setting.seconds), set[tuple]()
    folders = {size: setting.data / ("cifar10-jpeg/test" if size == _SMALL else "photos") for size in _SIZES}
    pictures = {
        size: fa.CenterCrop(size)(real_batch(folder, max(size), _DISTINCT, setting.device))
        for size, folder in folders.items()
        if folder.is_dir()
    }

    def is_run(size: Size, count: int, form: Form) -> bool:
        return size in pictures and count * pictures[size][0].numel() * form.dtype.itemsize <= most_bytes

    for form, size, count in product(_FORMS, _SIZES, _COUNTS):
        if is_run(size, count, form):
            with on_threads(1) if on_cpu else nullcontext():
                column = list(_column(_batch(pictures[size], count, form), form, checked, setting))
            yield from column
    for size, count in _SCALED[setting.device.type]:
        if is_run(size, count, _USUAL):
            tenfold = _batch(pictures[size], 10 * count, _USUAL)
            yield from (
                _scaling(line, build(), tenfold, setting) for line, build in ours(Sizes(size)).items()
            )
