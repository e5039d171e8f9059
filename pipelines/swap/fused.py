"""Running a converted transform on pictures that are at hand, on the CPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fastaug.augment.base import Transform
from fastaug.augment.framing import Framing
from fastaug.kernels import dispatch
from fastaug.kernels.device_tables import CPU
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Size
from fastaug.pipelines.decode.picture import Picture
from fastaug.pipelines.engines.workers import fill
from fastaug.pipelines.job import Job
from fastaug.pipelines.order import Request
from fastaug.pipelines.sources.base import Source

HELD_PIXELS = 1 << 22  # of pictures that wait to be framed; a batch of decoded photographs would fill memory


class AtHand(Source):
    """Some pictures, by their places among these."""

    def __init__(self, pictures: Sequence[Picture], channels: int) -> None:
        self._pictures, self.channels = pictures, channels

    def picture(self, index: int) -> Picture:
        return self._pictures[index]

    def read(self, index: int) -> np.ndarray:
        return self.pixels(index)

    def describe(self, index: int) -> str:
        return self._pictures[index].name()


class _ByPlace(Request):
    """Its indices are places among the pictures, and its draws still those of the samples."""

    def part(self, part: slice) -> Request:
        return self

    @property
    def host_draws(self) -> Any:
        return self.draws


def _few_at_a_time(pictures: Iterable[Picture]) -> Iterator[list[Picture]]:
    held, pixels = [], 0
    for picture in pictures:
        held.append(picture)
        pixels += picture.size[0] * picture.size[1]
        if pixels >= HELD_PIXELS:
            yield held
            held, pixels = [], 0
    if held:
        yield held


def framed(
    pictures: Iterable[Picture],
    channels: int | None,
    framing: Framing | None,
    draws: Draws,
    size: Size | None,
) -> Tensor:
    """uint8 (N, C, H, W). The first picture decides what is given as None."""
    out, done = None, 0
    for part in _few_at_a_time(pictures):
        ids, first = draws.ids[done : done + len(part)], part[0].size
        channels = channels or part[0].pixels().shape[2]
        size = size or (framing.plan(torch.tensor([first]), Draws(0, ids[:1])).size if framing else first)
        out = np.empty((len(draws.ids), *size, channels), np.uint8) if out is None else out
        places, source = np.arange(len(part)), AtHand(part, channels)
        job = Job(source, places, framing, size, first[0] * first[1], None, None, CPU, torch.uint8, 1, 0)
        fill(job, _ByPlace(places, Draws(draws.seed, ids), 0), slice(None), out[done : done + len(part)])
        done += len(part)
    return torch.from_numpy(out).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class FusedSteps:
    """`before` on each image, and then the frame and the rest on all of them together."""

    before: Callable[[Any], Any] | None
    framing: Framing | None
    rest: Transform | None
    dtype: torch.dtype

    def picture(self, image: Image.Image, name: Callable[[], str]) -> Picture:
        """Of the image after `before`, with pixels of its own."""
        image = self.before(image) if self.before else image
        pixels = np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
        return Picture(pixels.reshape(*pixels.shape[:2], -1), name)

    def __call__(self, pictures: Iterable[Picture], channels: int | None, draws: Draws) -> Tensor:
        framing, rest = self.framing, self.rest
        images = framed(pictures, channels, framing, draws, framing.size if framing else None)
        plans, backend = (rest.plans(images, draws), rest.backend) if rest else ([], None)
        return dispatch.execute(plans, images, dtype=self.dtype, channels_last=False, backend=backend)
