"""Mixers: each image is blended with another from its batch, and so is its label.

One mask serves the whole batch. The label's weight is that mask's mean, so it always equals the share
of the pixels.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import overload

import torch
from torch import Tensor

from fastaug.augment import checks
from fastaug.augment.seeding import Seeded
from fastaug.kernels import backends
from fastaug.kernels.constants import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import MixPlan, Size

Shape = tuple[Tensor, Tensor | None]  # a `MixPlan`'s mask and patch


class Mixer(Seeded, ABC):
    """Takes a batch or several views of it, and class ids or soft labels. Mixes a share `p` of batches."""

    def __init__(self, num_classes: int, p: float, seed: int | None, backend: str | None) -> None:
        super().__init__(seed)
        self.num_classes = checks.integer("num_classes", num_classes)
        self.p = checks.number("p", p, 0, 1)
        self.backend = backends.check_backend(backend)

    @abstractmethod
    def _shape(self, draws: Draws, size: Size) -> Shape:
        """Draw the batch's mask and patch from a single row of draws."""

    def plan(self, images: Tensor, draws: Draws | None = None) -> MixPlan:
        """Draw the plan for a non-empty (N, C, H, W) batch, reading no pixel."""
        count, _, height, width = images.shape
        draws = self._draws(draws, count, images.device).child(type(self).__name__)
        shared = draws.shared()
        mask, patch = self._shape(shared, (height, width))
        if self.p < 1:
            mask = torch.where(shared.child("apply").uniform(1) < self.p, mask, 1)
        return MixPlan(draws.permutation(), mask, patch)

    @overload
    def forward(
        self, images: Tensor, labels: Tensor, *, draws: Draws | None = None
    ) -> tuple[Tensor, Tensor]: ...

    @overload
    def forward(
        self, images: Sequence[Tensor], labels: Tensor, *, draws: Draws | None = None
    ) -> tuple[tuple[Tensor, ...], Tensor]: ...

    def forward(
        self, images: Tensor | Sequence[Tensor], labels: Tensor, *, draws: Draws | None = None
    ) -> tuple[Tensor | tuple[Tensor, ...], Tensor]:
        several = isinstance(images, list | tuple)
        views = _views(list(images) if several else [images])
        count, device = views[0].shape[0], views[0].device
        if count == 0:
            mixed, targets = tuple(view.clone() for view in views), self._unmixed(labels, 0, device)
        else:
            plan = self.plan(views[0], draws)
            targets = self.targets(labels, plan, device)
            mixed = tuple(backends.mix(plan, view, backend=self.backend) for view in views)
        return (mixed if several else mixed[0]), targets

    def targets(self, labels: Tensor, plan: MixPlan, device: torch.device) -> Tensor:
        """The (N, classes) float32 targets, on `device`, of a batch that is mixed by `plan`."""
        own = self._unmixed(labels, plan.partner.shape[0], device)
        return torch.lerp(own.index_select(0, plan.partner.to(device)), own, plan.mask.mean().to(device))

    def _unmixed(self, labels: Tensor, count: int, device: torch.device) -> Tensor:
        shape = (count, self.num_classes)
        if isinstance(labels, Tensor) and labels.ndim == 2:
            if labels.shape != shape:
                raise ValueError(
                    f"labels must be class ids of shape ({count},) or soft labels of shape {shape}, "
                    f"not {tuple(labels.shape)}"
                )
            return labels.to(device, torch.float32)
        labels = checks.class_ids(labels, count)
        self._check_values(checks.class_range, labels, self.num_classes)
        targets = torch.zeros(shape, dtype=torch.float32, device=device)
        return targets.scatter_(1, labels.to(device)[:, None], 1.0)


def _views(views: list) -> list[Tensor]:
    if not views:
        raise ValueError("a mixer needs at least one view")
    for view in views:
        if checks.batch(view) is not view:
            raise ValueError(f"a mixer needs a batch of shape (N, C, H, W), not {tuple(view.shape)}")
        if view.shape != views[0].shape or view.device != views[0].device:
            first, other = (f"{tuple(each.shape)} on {each.device}" for each in (views[0], view))
            raise ValueError(f"all views must have one shape and device, not {first} and {other}")
    return views


def _own_share(draws: Draws, alpha: float) -> Tensor:
    return draws.child("share").dirichlet(alpha, 2)[0, 0]


def _sides(draws: Draws, size: Size) -> Tensor:
    return constant(draws.ids.device, torch.tensor, size)


def _outside(start: Tensor, stop: Tensor, size: Size) -> Tensor:
    """A mask of ones, with zeros from corner `start` up to corner `stop`."""
    at = torch.arange(max(size), device=start.device)
    inside = (at >= start[:, None]) & (at < stop[:, None])
    return (~(inside[0, : size[0], None] & inside[1, : size[1]])).float()


class Mixup(Mixer):
    """Blend whole images with a weight from Beta(alpha, alpha) (Zhang et al., 2018)."""

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        *,
        p: float = 1.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, p, seed, backend)
        self.alpha = checks.positive("alpha", alpha)

    def _shape(self, draws: Draws, size: Size) -> Shape:
        return _own_share(draws, self.alpha).expand(size), None


class CutMix(Mixup):
    """Paste a box from the same place in the partner; the borders clip it (Yun et al., 2019)."""

    def _shape(self, draws: Draws, size: Size) -> Shape:
        sides = _sides(draws, size)
        half = (sides * (1 - _own_share(draws, self.alpha)).sqrt()).long() // 2
        centre = (sides * draws.uniform(2)[0]).long()
        return _outside(centre - half, centre + half, size), None


class ResizeMix(Mixer):
    """Paste the whole partner, its sides shrunk by a factor from the range `scale` (Qin et al., 2020)."""

    def __init__(
        self,
        num_classes: int,
        scale: Sequence[float] = (0.1, 0.8),
        *,
        p: float = 1.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, p, seed, backend)
        self.scale = checks.interval("scale", scale, 0, 1)

    def _shape(self, draws: Draws, size: Size) -> Shape:
        sides, uniform = _sides(draws, size), draws.uniform(3)[0]
        low, high = self.scale
        shrunk = (sides * (low + (high - low) * uniform[0])).long().clamp_min(1)
        corner = ((sides - shrunk + 1) * uniform[1:]).long()
        return _outside(corner, corner + shrunk, size), torch.cat([corner, shrunk])


def _amplitudes(size: Size, decay_power: float) -> Tensor:
    frequency = torch.hypot(torch.fft.fftfreq(size[0])[:, None], torch.fft.rfftfreq(size[1]))
    return (frequency * max(size)).clamp_min(1).pow(-decay_power).float()[..., None]


class FMix(Mixup):
    """Mask with the highest values of smooth random noise (Harris et al., 2020)."""

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        decay_power: float = 3.0,
        *,
        p: float = 1.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, alpha, p=p, seed=seed, backend=backend)
        self.decay_power = checks.number("decay_power", decay_power, low=0)

    def _shape(self, draws: Draws, size: Size) -> Shape:
        amplitudes = constant(draws.ids.device, _amplitudes, size, self.decay_power)
        noise = draws.child("noise").normal(2 * amplitudes.numel()).view(size[0], -1, 2)
        # Two transforms, because a joint one is undefined for a spectrum that is not Hermitian.
        columns = torch.view_as_real(torch.fft.ifft(torch.view_as_complex(noise * amplitudes), dim=0))
        columns[:, 0, 1].zero_()
        if size[1] % 2 == 0:
            columns[:, -1, 1].zero_()
        field = torch.fft.irfft(torch.view_as_complex(columns), size[1], dim=1).flatten()
        pixels = field.shape[0]
        kept = (_own_share(draws, self.alpha) * pixels + draws.uniform(1)[0].round()).floor()
        highest = (torch.arange(pixels, device=field.device) < kept).float()
        return torch.empty_like(highest).scatter_(0, field.argsort(descending=True), highest).view(size), None


class RMix(Mixer):
    """AugRmixAT's mixer: Mixup, CutMix, ResizeMix or FMix, with equal odds for each batch."""

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        *,
        p: float = 1.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, p, seed, backend)
        self.mixers = (
            Mixup(num_classes, alpha),
            CutMix(num_classes, alpha),
            ResizeMix(num_classes),
            FMix(num_classes, alpha),
        )

    def _shape(self, draws: Draws, size: Size) -> Shape:
        chosen = (draws.child("mixer").uniform(1)[0] * len(self.mixers)).long()
        if chosen.is_cpu:
            return self.mixers[int(chosen)]._shape(draws, size)
        # Reading the choice would stall the host, so all four are drawn and the device picks.
        whole = constant(chosen.device, torch.tensor, (0, 0, *size))
        shapes = [mixer._shape(draws, size) for mixer in self.mixers]
        masks = torch.stack([mask for mask, _ in shapes])
        patches = torch.stack([whole if patch is None else patch for _, patch in shapes])
        return masks.index_select(0, chosen)[0], patches.index_select(0, chosen)[0]
