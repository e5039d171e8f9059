"""Splitting off the crops and resizes that a transform starts with, so that a decoder can apply them."""

from collections.abc import Sequence
from itertools import islice

from torch import Tensor

from fastaug.augment.base import Framer, Transform
from fastaug.augment.draft import Draft
from fastaug.augment.frame import Frame
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import FramePlan


class _Part(Transform):
    """Members `start` to `stop` of a transform, drawing just what they draw inside it."""

    def __init__(self, whole: Transform, start: int, stop: int | None) -> None:
        super().__init__(backend=whole.backend)
        self.whole, self.start, self.stop = whole, start, stop

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        batch.uses.extend(type(member).__name__ for member in self.whole.members()[: self.start])
        for member, own in islice(self.whole.walk(batch, draws), self.start, self.stop):
            member.draw(batch, own)


class Framing(_Part):
    """The leading crops and resizes of a transform."""

    def __init__(self, whole: Transform, framers: Sequence[Framer]) -> None:
        super().__init__(whole, 0, len(framers))
        self.size = framers[-1].size  # None if it depends on the image
        self.random = any(framer.fixed_by() is None for framer in framers)

    def plan(self, sizes: Tensor, draws: Draws | None = None) -> FramePlan:
        """Draw one frame for each of these (N, 2) int64 heights and widths, on the CPU."""
        frame = Frame(sizes.double())
        batch = Draft(len(sizes), 3, (0, 0), sizes.device)
        for member, own in islice(self.whole.walk(batch, draws), self.stop):
            assert isinstance(member, Framer)
            before, frame = frame.sizes.expand_as(sizes), member.reframe(frame, batch, own)
            if not member.resamples and (frame.sizes > before).any():
                height, width = before[(frame.sizes > before).any(1)][0].long().tolist()
                raise ValueError(
                    f"{member} does not fit in an image of {height}x{width}; Resize it larger first"
                )
        if self.size is not None:
            return frame.plan(self.size, len(sizes))
        found = {(height, width) for height, width in frame.sizes.long().tolist()}
        if len(found) != 1:
            raise ValueError(f"{member} leaves images of different sizes; follow it with a CenterCrop")
        return frame.plan(found.pop(), len(sizes))


def split_framing(transform: Transform | None) -> tuple[Framing | None, Transform | None]:
    """The frame that `transform` starts with, for a decoder to apply, and what remains.

    Running both with one `Draws` equals running `transform` with it.
    """
    members = [] if transform is None else transform.members()
    framers: list[Framer] = []
    for member in members:
        if not isinstance(member, Framer) or not member.joins(framers):
            break
        framers.append(member)
    if transform is None or not framers:
        return None, transform
    rest = _Part(transform, len(framers), None) if len(members) > len(framers) else None
    return Framing(transform, framers), rest
