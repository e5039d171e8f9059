"""Running someone else's steps as they are, on each image, with random numbers that follow the sample."""

import logging
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastaug.augment import image_checks
from fastaug.augment.base import Transform
from fastaug.augment.draft import Draft, EachImage
from fastaug.augment.forms import PIL, Form, form_of, from_pil, is_float, is_pil, to_pil
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.kernels.plan import CallPlan, Size

Step = Callable[[Any], Any]
logger = logging.getLogger("fastaug")
_TRIALS = 4  # calls that show what a step makes of an image
_one_at_a_time = threading.RLock()


def seed_generators(seed: int) -> None:
    random.seed(seed)
    # Other bits for each, since NumPy and torch would make one stream of one seed.
    np.random.seed((seed >> 32) & 0xFFFFFFFF)
    torch.default_generator.manual_seed(seed & 0xFFFFFFFF)


@contextmanager
def borrowed_generators() -> Iterator[Callable[[int], None]]:
    """Gives a function that seeds Python's, NumPy's and torch's CPU generator, and puts them back after."""
    with _one_at_a_time:
        python, numpy, own = random.getstate(), np.random.get_state(), torch.get_rng_state()
        try:
            yield seed_generators
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            torch.set_rng_state(own)


def name_of(step: Any) -> str:
    return getattr(step, "__name__", type(step).__name__)


class Chain:
    """Steps that are called one after another."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = tuple(steps)

    def __call__(self, image: Any) -> Any:
        for step in self.steps:
            image = step(image)
        return image

    def __repr__(self) -> str:
        return ", ".join(map(name_of, self.steps))


class Unbatchable(ValueError):
    """The results of some steps cannot be stacked into a batch of images."""


def _in_form(image: Tensor, form: Form) -> Any:
    """A copy of a float (C, H, W) image, since a step may overwrite it."""
    if is_float(form):
        return image.to(form, copy=True, memory_format=torch.contiguous_format)
    levels = (image.detach() * 255).round_().clamp_(0, 255).byte()
    return to_pil(levels) if form is PIL else levels.contiguous()


def _example(channels: int, size: Size, trial: int) -> Tensor:
    """Noise with a black margin that grows with each trial, for steps whose size follows the content."""
    image = torch.rand(channels, *size, generator=torch.Generator().manual_seed(trial), device="cpu")
    image[:, :, size[1] - size[1] * trial // (2 * _TRIALS) :] = 0
    return image


class Foreign(Transform):
    """Calls `steps` on each image, on the CPU, in the first of the forms in `takes` that they accept."""

    retypes = True

    def __init__(self, steps: Sequence[Step], takes: Sequence[Form]) -> None:
        super().__init__()
        self.chain, self.takes = Chain(steps), tuple(dict.fromkeys(takes))
        self._results: dict[tuple[int, Size], tuple[int, Size, tuple[Form, ...]]] = {}

    def _call(self, image: Tensor, reseed: Callable[[], None]) -> tuple[Form, Any]:
        errors = []
        for form in self.takes:
            reseed()
            try:
                return form, self.chain(_in_form(image, form))
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def _as_floats(self, result: Any) -> Tensor:
        try:
            image = from_pil(result) if is_pil(result) else result
            image_checks.dimensions(image)
            if image.ndim != 3:
                raise ValueError(f"it has the shape {tuple(image.shape)}")
        except (TypeError, ValueError) as error:
            raise Unbatchable(
                f"{self.chain} must return one PIL image or (C, H, W) tensor: {error}"
            ) from None
        image = image.as_subclass(Tensor)
        return image.float() if image.is_floating_point() else image / 255

    def _stacked(self, images: list[Tensor], shape: Sequence[int]) -> Tensor:
        if odd := [image.shape for image in images if image.shape != shape]:
            raise Unbatchable(
                f"{self.chain} must give all images of one size the same shape, "
                f"but gave {tuple(shape)} and {tuple(odd[0])}"
            )
        return torch.stack(images)

    def result(self, channels: int, size: Size) -> tuple[int, Size, tuple[Form, ...]]:
        """The channels and size that come out, and the form if it is new. Trials on noise show them."""
        if (channels, size) not in self._results:
            with borrowed_generators() as seed:
                trials = [
                    self._call(_example(channels, size, at), partial(seed, derive_seed(at)))
                    for at in range(_TRIALS)
                ]
            images = [self._as_floats(image) for _, image in trials]
            _, new_channels, height, width = self._stacked(images, images[0].shape).shape
            new_forms = tuple(form_of(image) for given, image in trials if form_of(image) != given)
            self._results[channels, size] = new_channels, (height, width), new_forms[:1]
        return self._results[channels, size]

    def _each(self, shape: tuple[int, ...], images: Tensor, seeds: Tensor) -> Tensor:
        if not len(images):
            return images.new_empty((0, *shape))
        with borrowed_generators() as seed:
            results = [
                self._as_floats(self._call(image, partial(seed, own))[1])
                for image, own in zip(images.cpu(), seeds.tolist(), strict=True)
            ]
        return self._stacked(results, shape).to(images.device)

    def _check_changed(self, images: Tensor) -> None:
        try:
            self._check_range(images)
        except ValueError as error:
            advice = "must give pixels that can be rounded to 8 bits"
            raise ValueError(f"{self.chain} {advice}: {str(error).split(';')[0]}") from None

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        batch.channels, size, new_forms = self.result(batch.channels, batch.size)
        each = EachImage(partial(self._each, (batch.channels, *size)), self._own_draws(batch, draws).hashes())
        batch.add(CallPlan(size, each, self._check_changed))
        batch.form = new_forms[0] if new_forms else batch.form

    def extra_repr(self) -> str:
        return repr(self.chain)
