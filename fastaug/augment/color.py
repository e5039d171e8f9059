"""Colour jitter, greyscale and blur, with torchvision's arguments and a draw for each image."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from numbers import Real

import torch
from torch import Tensor

from fastaug.augment import image_checks
from fastaug.augment.base import Transform
from fastaug.augment.draft import Draft, op_plan
from fastaug.augment.frame import doubles
from fastaug.augment.ops import MIN_SIGMA, OPS, Row, blur_radii, step_row
from fastaug.augment.settings import PROBABILITY, Setting
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws, Range
from fastaug.kernels.plan import BLACK, MAX_BLUR_RADIUS, CallPlan, Plan, Size, Step

Amount = float | Sequence[float] | None
_Ranged = tuple[Step, Range, Row]  # a kind of step, the range of its first parameter, and its others
_GREY, _ONLY_COLOR = step_row(Step.COLOR, 0), frozenset({Step.COLOR})


def _orders(steps: tuple[_Ranged, ...]) -> Tensor:
    rows = [(*step_row(kind, low, *others), high - low) for kind, (low, high), others in steps]
    return torch.tensor(list(permutations(rows)), dtype=torch.float64)


def _shuffled(batch: Draft, draws: Draws, steps: tuple[_Ranged, ...]) -> Plan:
    """These steps in a uniform order, each with a uniform parameter."""
    chains = draws.chains(constant(batch.device, _orders, steps))
    return Plan(batch.size, steps=chains, kinds=frozenset([step[0] for step in steps]))


def _jitter(name: str, amount: Amount, op: str) -> Range | None:
    """None if it changes nothing."""
    limits, neutral = OPS[op].limits, 0 if op == "hue" else 1
    assert limits is not None
    if isinstance(amount, Real):
        spread = checks.number(name, amount, 0, limits[1] - neutral)
        amount = (max(neutral - spread, limits[0]), neutral + spread)
    ends = checks.interval(name, neutral if amount is None else amount, *limits)
    return None if ends == (neutral, neutral) else ends


class ColorJitter(Transform):
    """Change brightness, contrast, saturation and hue, in an order and by amounts drawn for each image.

    Each is a (lowest, highest) pair, or how far to go either way from a factor of 1 or a hue of 0.
    """

    brightness = Setting(_jitter, "brightness")
    contrast = Setting(_jitter, "contrast")
    saturation = Setting(_jitter, "color")
    hue = Setting(_jitter, "hue")
    _ops = tuple(OPS[name] for name in ("brightness", "contrast", "color", "hue"))

    def __init__(
        self,
        brightness: Amount = None,
        contrast: Amount = None,
        saturation: Amount = None,
        hue: Amount = None,
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.brightness, self.contrast, self.saturation, self.hue = brightness, contrast, saturation, hue

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        ranges = (self.brightness, self.contrast, self.saturation, self.hue)
        wanted = [(op, ends) for op, ends in zip(self._ops, ranges, strict=True) if ends]
        if steps := tuple((op.kind, ends, op.parameters(0, batch.size)[1:]) for op, ends in wanted):
            batch.add(_shuffled(batch, self._own_draws(batch, draws), steps))

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={getattr(self, name)}" for name in ("brightness", "contrast", "saturation", "hue")
        )


class PillowColorJitter(ColorJitter):
    """As torchvision treats a PIL image. Its hue passes through bytes, which moves levels by up to 13."""

    _ops = (*ColorJitter._ops[:3], replace(OPS["hue"], kind=Step.BYTE_HUE))


class RandomGrayscale(Transform):
    """Turn each image grey with probability `p`. It keeps its channels."""

    p = PROBABILITY

    def __init__(self, p: float = 0.1, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed=seed, backend=backend)
        self.p = p

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        chosen = self._own_draws(batch, draws).chance(self.p).view(-1, 1, 1, 1)
        batch.add(Plan(batch.size, steps=constant(batch.device, doubles, *_GREY) * chosen, kinds=_ONLY_COLOR))

    def extra_repr(self) -> str:
        return f"p={self.p}"


def _channel_count(name: str, value: object) -> int:
    if value not in (1, 3):
        raise ValueError(f"{name} must be 1 or 3, not {value}")
    return checks.integer(name, value)


class Grayscale(Transform):
    """Turn every image grey, with one channel or with three equal ones."""

    num_output_channels = Setting(_channel_count)

    def __init__(
        self, num_output_channels: int = 1, *, seed: int | None = None, backend: str | None = None
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.num_output_channels = num_output_channels

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        if batch.channels == 3 and (plan := op_plan(batch, "grayscale", 0, "nearest", BLACK)):
            batch.add(plan)
        if batch.channels != (wanted := self.num_output_channels):
            batch.add(
                CallPlan(batch.size, lambda grey: grey[:, :1].repeat(1, wanted, 1, 1), self._check_range)
            )
            batch.channels = wanted

    def extra_repr(self) -> str:
        return f"{self.num_output_channels}"


def _kernel_size(name: str, value: object) -> Size:
    sides = image_checks.size(name, value)
    if any(side % 2 == 0 or side // 2 > MAX_BLUR_RADIUS for side in sides):
        raise ValueError(f"{name} must be odd and at most {2 * MAX_BLUR_RADIUS + 1}, not {value}")
    return sides


class GaussianBlur(Transform):
    """Blur each image, with a standard deviation that is drawn for it from the range `sigma`.

    `kernel_size` is one odd number, or (width, height).
    """

    kernel_size = Setting(_kernel_size)
    sigma = Setting(checks.interval, MIN_SIGMA, 1 / MIN_SIGMA)

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        sigma: float | Sequence[float] = (0.1, 2.0),
        *,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.kernel_size, self.sigma = kernel_size, sigma

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        width, height = self.kernel_size
        radii = blur_radii((height // 2, width // 2), batch.size)
        batch.add(_shuffled(batch, self._own_draws(batch, draws), ((Step.BLUR, self.sigma, radii),)))

    def extra_repr(self) -> str:
        return f"{self.kernel_size}, sigma={self.sigma}"
