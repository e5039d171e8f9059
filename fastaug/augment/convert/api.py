"""`convert`, for batches, and `split`, for a loader whose images may still differ in size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fastaug.augment.base import Compose, Framer, Transform
from fastaug.augment.convert import known
from fastaug.augment.convert.foreign import Chain, Foreign, logger, name_of
from fastaug.augment.convert.reading import (
    Open,
    Part,
    known_part,
    members,
    normalizing_part,
    read,
    transforms_of,
)
from fastaug.augment.crops import Resize
from fastaug.augment.forms import PIL, Form
from fastaug.kernels.plan import Size


def _described(fused: Sequence[Any], as_it_is: Sequence[Any]) -> str:
    first, second = (", ".join(map(name_of, steps)) or "nothing" for steps in (fused, as_it_is))
    return f"Fused: {first}. Run as it is, on each image: {second}."


def _steps(transform: Any) -> list[Any]:
    if isinstance(transform, type) or not callable(transform):
        raise TypeError(f"a transform must be something to call on an image, not {transform!r}")
    return known.flattened([transform])


def convert(transform: Any, *, seed: int | None = None, backend: str | None = None) -> Transform:
    """A torchvision (v1 or v2) or timm transform as a fastaug one, with a draw for each image of a batch.

    The draws have the same distribution, and the pixels are the same. A step without such a match runs as it
    is, in its place, on each image. The logger "fastaug" says which those are, at the level INFO.
    """
    steps = _steps(transform)
    form: Form = PIL if known.starts_on_pil(steps) else torch.uint8
    fused: list[Any] = []
    as_it_is: list[Any] = []
    for step in steps:
        # The batch, or an unknown step, may give the floats that Normalize needs.
        part = known_part(step, form) or normalizing_part(step)
        (fused if part else as_it_is).append(step)
        form = part.form if part else form
    logger.info("%s", _described(fused, as_it_is))
    return Compose(members(steps, Open.AS_GIVEN), seed=seed, backend=backend)


@dataclass(frozen=True)
class Conversion:
    """A transform of single PIL images in two parts: `before` on each image, and then `fused` on a batch."""

    # Returns a PIL image, unless it is the whole transform. It draws from the global generators.
    before: Callable[[Any], Any] | None
    # It starts with a frame for the decoder, unless its images share a size. Run it with `dtype`.
    fused: Transform | None
    dtype: torch.dtype | None  # of the original's result; None for a PIL image, or if it is not an image
    fused_steps: Sequence[Any]
    foreign_steps: Sequence[Any]  # all that run as they are, in `before` or inside `fused`
    is_opaque: bool = False  # whether `before` is the whole transform, and may return anything

    @property
    def has_foreign_in_batch(self) -> bool:
        return self.fused is not None and any(isinstance(each, Foreign) for each in self.fused.members())

    def describe(self) -> str:
        return _described(self.fused_steps, self.foreign_steps)


def from_pil_on(transform: Any) -> tuple[Chain, Any]:
    """A leading `ToPILImage`, if there is one, and a transform of PIL images that does the rest."""
    steps = _steps(transform)
    if not steps or not known.makes_pil(steps[0]):
        return Chain([]), transform
    from torchvision import transforms

    return Chain(steps[:1]), transforms.Compose(steps[1:])


def _may_follow(crop: Size, resize: Framer) -> bool:
    if getattr(resize, "interpolation", None) == "nearest":  # with a crop, it would break ties otherwise
        return False
    if resize.size is not None:
        return crop[0] <= resize.size[0] and crop[1] <= resize.size[1]
    return isinstance(resize, Resize) and resize.max_size is None and max(crop) <= resize.shorter


def _starts_with_frame(parts: Sequence[Part]) -> bool:
    """Whether a decoder can bring images of any size to one size with the first of these."""
    framers: list[Framer] = []
    for member in Compose(transforms_of(parts)).members():
        if not isinstance(member, Framer) or not member.joins(framers):
            break
        if not member.resamples and not (framers and member.size and _may_follow(member.size, framers[-1])):
            return False
        framers.append(member)
    return bool(framers) and framers[-1].size is not None


def _cut(parts: Sequence[Part], channels: int, same_size: bool) -> int:
    """How many of the parts must see single images."""
    unknown = [at for at, part in enumerate(parts) if isinstance(part.transform, Foreign)]
    sizes = [
        (at, member.size)
        for at, part in enumerate(parts)
        for member in Compose(transforms_of([part])).members()
        if isinstance(member, Framer)
    ]
    last, size = sizes[-1] if sizes else (-1, None)
    # An unknown step may leave sizes that differ if a crop follows it, and a batch has one count of channels.
    first = 1 + max((at for at in unknown if at < last or parts[at].channels != channels), default=-1)
    if same_size and not first:
        return 0
    framed = (at for at in range(first, len(parts)) if _starts_with_frame(parts[at:]))
    # Where no known step settles the size, any unknown one may be the one that does.
    return next(framed, max(first, 1 + (last if size else max([last, *unknown]))))


def split(
    transform: Any, *, size: Size = (375, 500), channels: int = 3, same_size: bool = False
) -> Conversion:
    """Divide a transform of PIL images between single images and batches.

    Unknown steps are tried on noise of this `size`, which should be that of one of the images. `same_size`
    says that all have it, which lets steps that keep or crop it run on batches from the start.
    """
    steps = _steps(transform)
    try:
        parts = read(steps, PIL, channels, size)
    except Exception as error:  # it may well work on real images, or give what is no image
        logger.debug("Leaving the transform whole, because a trial of it ended in %r", error)
        return Conversion(transform, None, None, [], steps, is_opaque=True)
    cut, dtype = _cut(parts, channels, same_size), parts[-1].form if parts else PIL
    if cut and parts[cut - 1].form is not PIL:
        return Conversion(transform, None, dtype, [], steps, is_opaque=True)
    leading, rest = [step for part in parts[:cut] for step in part.steps], parts[cut:]
    return Conversion(
        Chain(leading) if leading else None,
        Compose(transforms) if (transforms := transforms_of(rest)) else None,
        dtype,
        [step for part in rest if not isinstance(part.transform, Foreign) for step in part.steps],
        leading + [step for part in rest if isinstance(part.transform, Foreign) for step in part.steps],
    )
