"""Mixers: each image is blended with another from its batch, and so is its label.

One mask serves the whole batch, unless a `Switch` draws one for each image. The label's weight is the
mask's mean, so it always equals the share of the pixels.
"""

from collections.abc import Sequence
from typing import Any, NoReturn, overload

import numpy as np
import torch
from torch import Tensor

from fastaug.augment import image_checks, tracing
from fastaug.augment.seeding import Seeded
from fastaug.augment.settings import BACKEND, PROBABILITY, Setting, optional
from fastaug.common import checks
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws
from fastaug.kernels.masks import Recipe, Shape, draw_mask
from fastaug.kernels.plan import MixPlan
from fastaug.kernels.switch import Switch, draw_switch


class Mixer(Seeded):
    """Takes a batch or several views of it, and class ids or soft labels. Mixes a share `p` of batches.

    `label_smoothing` is the share of each target that is spread evenly over all classes.
    """

    shapes: range
    num_classes = Setting(checks.integer)
    p = PROBABILITY
    backend = BACKEND
    alpha = Setting(checks.positive)
    scale = Setting(checks.interval, 0, 1)
    decay_power = Setting(checks.number, 0)
    label_smoothing = PROBABILITY

    def __init__(
        self, num_classes: int, p: float, label_smoothing: float, seed: int | None, backend: str | None
    ) -> None:
        super().__init__(seed)
        self.num_classes, self.p, self.backend = num_classes, p, backend
        self.label_smoothing = label_smoothing
        self.alpha, self.scale, self.decay_power = 1.0, (0.1, 0.8), 3.0

    def recipe(self) -> Recipe:
        return Recipe(self.shapes, self.alpha, self.scale, self.decay_power, self.p)

    def switch(self) -> Switch | None:
        """What is drawn in place of `recipe`, if the settings need it."""
        return None

    def plan(self, images: Tensor, draws: Draws | None = None) -> MixPlan:
        """Draw the plan for a non-empty (N, C, H, W) batch, reading no pixel."""
        count, _, height, width = images.shape
        draws = self._draws(draws, count, images.device).child(type(self).__name__)
        if switch := self.switch():
            return draw_switch(switch, draws, (height, width))
        return MixPlan(draws.permutation(), *draw_mask(self.recipe(), draws, (height, width)))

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
        first = images[0] if isinstance(images, (list, tuple)) and images else images
        if tracing.is_ordinary(first):
            return self._run(images, labels, draws)
        return tracing.detour(self, first, (images, labels), draws)

    def __prepare_scriptable__(self) -> NoReturn:
        raise tracing.refusal(self, "torch.jit.script")

    def _run(
        self, images: Tensor | Sequence[Tensor], labels: Tensor, draws: Draws | None
    ) -> tuple[Tensor | tuple[Tensor, ...], Tensor]:
        several = isinstance(images, (list, tuple))
        views = _views(list(images) if several else [images])
        count, device = views[0].shape[0], views[0].device
        if count == 0:
            mixed, targets = [view.clone() for view in views], self._unmixed(labels, 0, device)
        else:
            plan = self.plan(views[0], draws)
            targets = self.targets(labels, plan, device)
            mixed = [dispatch.mix(plan, view, backend=self.backend) for view in views]
        return (tuple(mixed) if several else mixed[0]), targets

    def targets(self, labels: Tensor, plan: MixPlan, device: torch.device) -> Tensor:
        """The (N, classes) float32 targets, on `device`, of a batch that is mixed by `plan`."""
        count, on_cpu = plan.partner.shape[0], isinstance(labels, Tensor) and labels.is_cpu
        if device.type == "cpu" and on_cpu and labels.ndim == 1 and plan.shares is None:
            targets = self._targets_on_cpu(image_checks.class_ids(labels, count), plan)
        else:
            own = self._unmixed(labels, count, device)
            share = plan.mask.mean() if plan.shares is None else plan.shares[:, None]
            targets = torch.lerp(own.index_select(0, plan.partner.to(device)), own, share.to(device))
        if smoothing := self.label_smoothing:
            targets.mul_(1 - smoothing).add_(smoothing / self.num_classes)
        return targets

    def _targets_on_cpu(self, labels: Tensor, plan: MixPlan) -> Tensor:
        from fastaug.kernels.numba.masks import fill_targets

        targets = np.zeros((labels.shape[0], self.num_classes), np.float32)
        ids, mask = np.ascontiguousarray(labels.numpy()), plan.mask.numpy().ravel()
        if not fill_targets(ids, plan.partner.numpy(), mask, targets):
            image_checks.class_range(labels, self.num_classes)
        return torch.from_numpy(targets)

    def _unmixed(self, labels: Tensor, count: int, device: torch.device) -> Tensor:
        shape = (count, self.num_classes)
        if isinstance(labels, Tensor) and labels.ndim == 2:
            if labels.shape != shape:
                raise ValueError(
                    f"labels must be class ids of shape ({count},) or soft labels of shape {shape}, "
                    f"not {tuple(labels.shape)}"
                )
            return labels.to(device, torch.float32)
        labels = image_checks.class_ids(labels, count)
        self._check_values(image_checks.class_range, labels, self.num_classes)
        targets = torch.zeros(shape, dtype=torch.float32, device=device)
        return targets.scatter_(1, labels.to(device)[:, None], 1.0)


def _views(views: list) -> list[Tensor]:
    if not views:
        raise ValueError("a mixer needs at least one view")
    for view in views:
        if image_checks.batch(view) is not view:
            raise ValueError(f"a mixer needs a batch of shape (N, C, H, W), not {tuple(view.shape)}")
        if view is not views[0] and (view.shape != views[0].shape or view.device != views[0].device):
            first, other = (f"{tuple(each.shape)} on {each.device}" for each in (views[0], view))
            raise ValueError(f"all views must have one shape and device, not {first} and {other}")
    return views


def _only(shape: Shape) -> range:
    return range(shape, shape + 1)


_MODE: Setting[Any] = Setting(checks.choice, ("batch", "elem", "pair"))


class Mixup(Mixer):
    """Blend whole images with a weight from Beta(alpha, alpha) (Zhang et al., 2018).

    As in timm, a `cutmix_alpha` above 0 or a `cutmix_minmax` switches to CutMix with probability
    `switch_prob`, or always if `alpha` is 0. `mode` says who shares a draw, that of `p` included: the
    "batch", nobody ("elem"), or each "pair" of images that are mixed with one another.
    """

    shapes = _only(Shape.BLEND)
    alpha = cutmix_alpha = Setting(checks.number, 0)
    cutmix_minmax = Setting(optional(checks.interval), 0, 1)
    switch_prob = PROBABILITY
    mode = _MODE

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        *,
        cutmix_alpha: float = 0.0,
        cutmix_minmax: Sequence[float] | None = None,
        switch_prob: float = 0.5,
        mode: str = "batch",
        p: float = 1.0,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, p, label_smoothing, seed, backend)
        self.alpha, self.cutmix_alpha, self.cutmix_minmax = alpha, cutmix_alpha, cutmix_minmax
        self.switch_prob, self.mode = switch_prob, mode
        self.switch()

    def switch(self) -> Switch | None:
        if self.cutmix_alpha or self.cutmix_minmax:
            odds = self.switch_prob if self.alpha else 1.0
            return Switch(self.alpha, self.cutmix_alpha, odds, self.p, self.mode, self.cutmix_minmax)
        checks.positive("alpha", self.alpha)
        return None if self.mode == "batch" else Switch(self.alpha, 0, 0, self.p, self.mode)


class CutMix(Mixer):
    """Paste a box from the same place in the partner; the borders clip it (Yun et al., 2019).

    `mode` is as for `Mixup`.
    """

    shapes = _only(Shape.BOX)
    mode = _MODE

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        *,
        mode: str = "batch",
        p: float = 1.0,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, p, label_smoothing, seed, backend)
        self.alpha, self.mode = alpha, mode

    def switch(self) -> Switch | None:
        return None if self.mode == "batch" else Switch(0, self.alpha, 1, self.p, self.mode)


class ResizeMix(Mixer):
    """Paste the whole partner, its sides shrunk by a factor from the range `scale` (Qin et al., 2020)."""

    shapes = _only(Shape.PATCH)

    def __init__(
        self,
        num_classes: int,
        scale: Sequence[float] = (0.1, 0.8),
        *,
        p: float = 1.0,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, p, label_smoothing, seed, backend)
        self.scale = scale


class FMix(Mixer):
    """Paste irregular blobs of another image of the batch over each image (Harris et al., 2020).

    A larger `decay_power` makes the blobs smoother.
    """

    shapes = _only(Shape.NOISE)

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        decay_power: float = 3.0,
        *,
        p: float = 1.0,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, p, label_smoothing, seed, backend)
        self.alpha, self.decay_power = alpha, decay_power


class RMix(Mixer):
    """AugRmixAT's mixer: Mixup, CutMix, ResizeMix or FMix, with equal odds for each batch."""

    shapes = range(len(Shape))

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        *,
        p: float = 1.0,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(num_classes, p, label_smoothing, seed, backend)
        self.alpha = alpha
