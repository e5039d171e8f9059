"""The readable back end: Kornia's functional ops and plain torch, on any device.

Each primitive that a plan may hold is computed for the whole batch and kept where it was drawn. That
wastes arithmetic, but never waits on the host, so it can be captured in a graph.
"""

from collections.abc import Callable
from functools import partial

import torch
from kornia.color import rgb_to_grayscale
from kornia.filters import filter2d
from kornia.geometry.transform import remap
from torch import Tensor

from fastaug.kernels.device_tables import constant
from fastaug.kernels.erasing import erased, inside
from fastaug.kernels.plan import Border, Filter, FramePlan, MixPlan, Plan, Size, Step, goes_down_first

_LUMA = (19595 / 65536, 38470 / 65536, 7471 / 65536)  # Pillow's; sums of these are exact in float32
_SMOOTH = (((1.0, 1.0, 1.0), (1.0, 5.0, 1.0), (1.0, 1.0, 1.0)),)


def check_device(device: torch.device) -> None:
    """Every torch device will do."""


def execute(plan: Plan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    colors = constant(images.device, torch.tensor, plan.colors())[:, : images.shape[1], None, None]
    border_fill, hole_fill, mean, std = colors.float()
    levels_per_unit = 1 if images.dtype == torch.uint8 else 255
    pixels = _crop(plan, images if index is None else images[index], border_fill / levels_per_unit)
    if plan.mirror is not None:
        pixels = torch.where(plan.mirror.view(-1, 1, 1, 1), pixels.flip(3), pixels)
    if plan.flip is not None:
        pixels = torch.where(plan.flip.view(-1, 1, 1, 1), pixels.flip(2), pixels)
    if plan.steps is not None:
        chains = _run_chains((pixels * levels_per_unit).round().clamp(0, 255), plan.steps, plan.kinds)
        chains = chains / levels_per_unit
        if plan.weights is None:
            pixels = chains[:, 0]
        else:
            weights = plan.weights[:, :, None, None, None]
            pixels = (weights[:, 0] * pixels + (weights[:, 1:] * chains).sum(1)).clamp(
                0, 255 / levels_per_unit
            )
    if plan.hole is not None:
        pixels = torch.where(inside(plan.hole, pixels), hole_fill / levels_per_unit, pixels)
    if out.dtype == torch.uint8:
        out.copy_((pixels * levels_per_unit + 0.5).floor())
    else:
        # A tensor, because on a GPU dividing by a number multiplies by its rounded reciprocal.
        white = constant(images.device, torch.tensor, 255 // levels_per_unit)
        pixels = (pixels / white - mean) / std
        out.copy_(pixels if plan.erase is None else erased(plan, pixels))


def frame(plan: FramePlan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    images = images if index is None else images[index]
    if plan.filter is None:
        resized = _resample(images, plan.window, plan.box, plan.size)
    else:
        resized = _resample_each(images, plan, plan.filter.view(-1, 1, 1, 1))
    out.copy_((resized + 0.5).floor() if out.dtype == torch.uint8 else resized)


def mix(plan: MixPlan, images: Tensor, out: Tensor) -> None:
    own = images.float()
    partner = own[plan.partner]
    if plan.patch is not None:
        size = (own.shape[2], own.shape[3])
        whole = constant(own.device, _whole_image, size)
        scale = whole[2:] / plan.patch[2:]
        # Seen through this box, which is larger than the image, the image just fills the patch.
        box = torch.cat([-plan.patch[:2] * scale, whole[2:] * scale])
        partner = _resample(partner, whole[None], box[None], size)
    mask = plan.mask
    if plan.boxes is not None:
        mask = torch.where(inside(plan.boxes, own), mask.view(-1, 1, 1, 1), 1)
    mixed = mask * own + (1 - mask) * partner
    out.copy_((mixed + 0.5).floor() if out.dtype == torch.uint8 else mixed)


def _whole_image(size: Size) -> Tensor:
    return torch.tensor((0, 0, *size), dtype=torch.float64)


def _resample(images: Tensor, window: Tensor, box: Tensor, size: Size) -> Tensor:
    """In the box's float64, which neither autocast nor TF32 touches, and in which white stays white."""
    down, across = (
        _weights(_triangle, images.shape[2 + axis], window[:, axis::2], box[:, axis::2], size[axis])
        for axis in (0, 1)
    )
    return (down @ images.to(box.dtype) @ across.mT).float()


def _resample_each(images: Tensor, plan: FramePlan, filters: Tensor) -> Tensor:
    """Each image with its own filter, in both orders of the axes, of which it keeps one."""
    pixels, is_cubic, matrices = images.to(plan.box.dtype), filters == Filter.BICUBIC, []
    for axis in (0, 1):
        side = images.shape[2 + axis], plan.window[:, axis::2], plan.box[:, axis::2], plan.size[axis]
        weights = torch.where(is_cubic, _weights(_cubic, *side), _weights(_triangle, *side))
        matrices.append(torch.where(filters == Filter.NEAREST, _nearest_weights(*side), weights))

    def settled(values: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            return torch.where(is_cubic, (values + 0.5).floor().clamp(0, 255), values)
        return torch.where(is_cubic, values.clamp(0, 1), values) if plan.clip else values

    down, across = matrices[0], matrices[1].mT
    down_first = goes_down_first(plan.box[:, 2] - plan.size[0], plan.box[:, 3] - plan.size[1]).view_as(
        filters
    )
    both = settled(down @ pixels) @ across, down @ settled(pixels @ across)
    return settled(torch.where(down_first, *both)).float()


def _triangle(distance: Tensor, width: Tensor) -> Tensor:
    return (width - distance).clamp_min(0)


def _cubic(distance: Tensor, width: Tensor) -> Tensor:
    x = (distance / width).clamp_max(2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * (x - 2).square())


def _nearest_weights(length: int, window: Tensor, box: Tensor, count: int) -> Tensor:
    """Pillow adds up its steps one by one, and their rounding decides the ties."""
    (first, readable), (start, extent) = window.T, box.T
    scale = extent / constant(box.device, torch.tensor, count)
    centres = torch.cat([((start - first) + scale / 2)[None], scale.expand(count - 1, -1)]).cumsum(0)
    chosen = first + centres.long().minimum(readable - 1)
    return (chosen.T[:, None, :, None] == torch.arange(length, device=box.device)).to(box.dtype)


def _weights(
    curve: Callable[[Tensor, Tensor], Tensor], length: int, window: Tensor, box: Tensor, count: int
) -> Tensor:
    """(N, 1, count, length) weights along one axis, where a window and a box are a start and an extent."""
    (first, readable), (start, extent) = window.T[:, :, None, None, None], box.T[:, :, None, None, None]
    at, scale = torch.arange(length, device=box.device) - first, extent / count
    centres = (start - first) + (torch.arange(count, device=box.device)[:, None] + 0.5) * scale - 0.5
    weights = curve((at - centres).abs(), scale.clamp_min(1)) * ((at >= 0) & (at < readable))
    return weights / weights.sum(3, keepdim=True).clamp_min(1e-6)


def _grid(images: Tensor) -> tuple[Tensor, Tensor]:
    height, width = images.shape[-2:]
    return torch.arange(height, device=images.device)[:, None], torch.arange(width, device=images.device)


def _crop(plan: Plan, images: Tensor, fill: Tensor) -> Tensor:
    if plan.offset is None:
        return images.float()
    within = []
    for axis, (length, start) in enumerate(zip(plan.size, plan.offset.T, strict=True), start=2):
        last = images.shape[axis] - 1
        at = start[:, None] + torch.arange(length, device=images.device)
        at = at[:, None, :, None] if axis == 2 else at[:, None, None, :]
        if plan.border in (Border.REFLECT, Border.SYMMETRIC):
            repeat = int(plan.border == Border.SYMMETRIC)
            at = torch.where(at < 0, -at - repeat, torch.where(at > last, 2 * last + repeat - at, at))
        within.append((at >= 0) & (at <= last))
        images = images.take_along_dim(at.clamp(0, last), axis)
    pixels = images.float()
    return torch.where(within[0] & within[1], pixels, fill) if plan.border == Border.CONSTANT else pixels


def _run_chains(levels: Tensor, steps: Tensor, kinds: frozenset[Step]) -> Tensor:
    """(N, C, H, W) whole levels in float32 to (N, chains, C, H, W)."""
    count, chains = steps.shape[:2]
    levels = levels[:, None].expand(-1, chains, -1, -1, -1).flatten(0, 1)
    for step in steps.flatten(0, 1).unbind(1):
        kind, *parameters = step.T[:, :, None, None, None]
        before = levels
        for candidate in sorted(kinds - {Step.SKIP}):
            levels = torch.where(kind == candidate, _PRIMITIVES[candidate](before, parameters), levels)
    return levels.unflatten(0, (count, chains))


def _unpacked(fill: Tensor, like: Tensor) -> Tensor:
    return (fill.long() >> 8 * torch.arange(like.shape[1], device=like.device)[:, None, None]) & 255


def _spline(points: list[Tensor], share: Tensor) -> Tensor:
    """Pillow's cubic through four points, at `share` of the way from the second to the third."""
    a, b, c, d = points
    return b + share * ((c - a) + share * ((2 * (a - b) + c - d) + share * (b - a - c + d)))


def _bicubic(levels: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Kornia's cubic is another one."""
    (height, width), flat = levels.shape[2:], levels.flatten(2)
    left, top = x.floor(), y.floor()
    columns = [(left + tap).clamp(0, width - 1).long() for tap in range(-1, 3)]
    rows = []
    for tap in range(-1, 3):
        start = (top + tap).clamp(0, height - 1).long() * width
        points = [flat.take_along_dim((start + at).flatten(2), 2).view(levels.shape) for at in columns]
        rows.append(_spline(points, x - left))
    return _spline(rows, y - top).clamp(0, 255)


def _warp(levels: Tensor, parameters: list[Tensor], mode: str) -> Tensor:
    a, b, c, d, e, f, fill = parameters
    height, width = levels.shape[2:]
    y, x = (axis.to(a.dtype) + 0.5 for axis in _grid(levels))
    from_x, from_y = a * x + b * y + c, d * x + e * y + f
    within = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height)
    if mode == "bicubic":
        warped = _bicubic(levels, from_x - 0.5, from_y - 0.5)
        return torch.where(within, warped.floor().float(), _unpacked(fill, levels))
    # Normalised here because Kornia's own normalisation copies the size to the device on every call.
    map_x, map_y = from_x[:, 0] * 2 / width - 1, from_y[:, 0] * 2 / height - 1
    resampled = partial(
        remap, levels.to(a.dtype), map_x, map_y, align_corners=False, normalized_coordinates=True
    )
    if mode == "fading":
        return resampled("bilinear", "zeros").round().float()
    warped = resampled(mode, "border")
    # Pillow truncates; the nudge keeps rounding error from costing a flat area one level.
    nudge = 1e-9 if a.dtype == torch.float64 else 1e-3
    return torch.where(within, (warped + nudge).floor().float(), _unpacked(fill, levels))


def _bits(levels: Tensor, parameters: list[Tensor]) -> Tensor:
    threshold, mask = parameters[:2]
    return (torch.where(levels >= threshold, 255 - levels, levels).int() & mask.int()).float()


def _add(levels: Tensor, parameters: list[Tensor]) -> Tensor:
    amount, threshold = parameters[:2]
    return torch.where(levels < threshold, (levels + amount.float()).clamp(0, 255), levels)


def _autocontrast(levels: Tensor, parameters: list[Tensor]) -> Tensor:
    exact = levels.to(parameters[0].dtype)  # before 13.1, Pillow's table depends on how float64 rounds
    low, high = exact.amin((2, 3), keepdim=True), exact.amax((2, 3), keepdim=True)
    scale = torch.full_like(low, 255) / (high - low).clamp_min(1)
    return torch.where(high > low, (exact * scale - low * scale + parameters[0]).floor().float(), levels)


def _equalize(levels: Tensor, parameters: list[Tensor]) -> Tensor:
    flat = levels.flatten(2).long()
    counts = flat.new_zeros(*flat.shape[:2], 256).scatter_add_(2, flat, torch.ones_like(flat))
    step = (flat.shape[2] - counts.gather(2, flat.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp_min(1)).clamp_max(255)
    return torch.where(step > 0, table.gather(2, flat), flat).view(levels.shape).float()


def _grey(levels: Tensor) -> Tensor:
    if levels.shape[1] == 1:
        return levels
    return (rgb_to_grayscale(levels, constant(levels.device, torch.tensor, _LUMA)) + 0.5).floor()


def _mean_grey(levels: Tensor) -> Tensor:
    pixels = levels.shape[2] * levels.shape[3]
    return ((2 * _grey(levels).long().sum((2, 3), keepdim=True) + pixels) // (2 * pixels)).float()


def _smoothed(levels: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        total = filter2d(levels.contiguous(), constant(levels.device, torch.tensor, _SMOOTH), "constant")
    y, x = _grid(levels)
    interior = (y > 0) & (y < levels.shape[2] - 1) & (x > 0) & (x < levels.shape[3] - 1)
    return torch.where(interior, (total / 13).round(), levels)


def _hue(levels: Tensor, parameters: list[Tensor]) -> Tensor:
    """Hues lie on a circle of six times the chroma, so that all but the turn is in whole levels."""
    if levels.shape[1] == 1:
        return levels
    (red, green, blue), high = levels.split(1, dim=1), levels.amax(1, keepdim=True)
    chroma = high - levels.amin(1, keepdim=True)
    hue = torch.where(high == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    hue = torch.where(high == red, green - blue, hue) + ((6 * parameters[0]).float() * chroma + 0.5).floor()
    away = (hue - chroma * torch.arange(0, 6, 2, device=levels.device)[:, None, None]).abs()
    return high - (away.minimum((away - 6 * chroma).abs()) - chroma).clamp_min(0).minimum(chroma)


def _byte_hue(levels: Tensor, parameters: list[Tensor]) -> Tensor:
    """Each float has the width that it has in Pillow, since its last bit can decide a byte."""
    if levels.shape[1] == 1:
        return levels
    (turn, *_), (high, leading) = parameters, levels.max(1, keepdim=True)
    chroma = high - levels.amin(1, keepdim=True)
    lags = ((high - levels) / chroma.clamp_min(1)).to(turn.dtype)
    sixths = 2 * leading + lags.gather(1, (leading + 2) % 3) - lags.gather(1, (leading + 1) % 3)
    turns = ((sixths.float().to(turn.dtype) / 6 + 1) % 1).float().to(turn.dtype)
    hue = 6 * (((turns * 255).int() + (turn * 255).int()) & 255)
    saturation = ((chroma / high.clamp_min(1)).to(turn.dtype) * 255).int()
    own_hues = torch.arange(0, 1530, 510, device=levels.device)[:, None, None]  # on a circle of 6 * 255
    away = (hue - own_hues).abs()
    lost = high.int() * saturation * (away.minimum(1530 - away) - 255).clamp(0, 255)
    return high - (lost + 32512) // 65025


def _gaussian_filter(length: int, sigma: Tensor, radius: Tensor) -> Tensor:
    """(N, 1, length, length) weights along one axis. A pixel counts in its place and in two reflections."""
    at, last = torch.arange(length, device=sigma.device), length - 1

    def weight(position: Tensor) -> Tensor:
        distance = (position - at[:, None]).abs()
        return (-0.5 * (distance / sigma).square()).exp() * (distance <= radius)

    weights = weight(at) + weight(-at) * (at > 0) + weight(2 * last - at) * (at < last)
    return weights / weights.sum(3, keepdim=True)


def _blur(levels: Tensor, parameters: list[Tensor]) -> Tensor:
    """Dense matrices, because the host does not know the radius."""
    sigma, *radii = parameters
    down, across = (_gaussian_filter(levels.shape[2 + axis], sigma, radii[axis]) for axis in (0, 1))
    return (down @ levels.to(sigma.dtype) @ across.mT).round().float()


def _hole(levels: Tensor, parameters: list[Tensor]) -> Tensor:
    (width, _, left, _, height, top, fill), (y, x) = parameters, _grid(levels)
    within = (y >= top) & (y < top + height) & (x >= left) & (x < left + width)
    return torch.where(within, _unpacked(fill, levels), levels)


_Primitive = Callable[[Tensor, list[Tensor]], Tensor]


def _enhance(degenerate: Callable[[Tensor], Tensor]) -> _Primitive:
    def blend(levels: Tensor, parameters: list[Tensor]) -> Tensor:
        base = degenerate(levels)
        return (base + parameters[0].float() * (levels - base) + parameters[1].float()).clamp(0, 255).floor()

    return blend


_PRIMITIVES: dict[Step, _Primitive] = {
    Step.NEAREST: lambda levels, parameters: _warp(levels, parameters, "nearest"),
    Step.BILINEAR: lambda levels, parameters: _warp(levels, parameters, "bilinear"),
    Step.BITS: _bits,
    Step.AUTOCONTRAST: _autocontrast,
    Step.EQUALIZE: _equalize,
    Step.BRIGHTNESS: _enhance(torch.zeros_like),
    Step.CONTRAST: _enhance(_mean_grey),
    Step.COLOR: _enhance(_grey),
    Step.SHARPNESS: _enhance(_smoothed),
    Step.HUE: _hue,
    Step.BLUR: _blur,
    Step.HOLE: _hole,
    Step.BICUBIC: lambda levels, parameters: _warp(levels, parameters, "bicubic"),
    Step.ADD: _add,
    Step.BYTE_HUE: _byte_hue,
    Step.FADING: lambda levels, parameters: _warp(levels, parameters, "fading"),
}
