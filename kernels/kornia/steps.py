"""The steps of a plan, on whole levels in float32."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from fastaug.kernels.device_tables import constant
from fastaug.kernels.plan import Step
from kornia.color import rgb_to_grayscale
from kornia.filters import filter2d
from kornia.geometry.transform import remap

_LUMA = (19595 / 65536, 38470 / 65536, 7471 / 65536)  # Pillow's; sums of these are exact in float32
_SMOOTH = (((1.0, 1.0, 1.0), (1.0, 5.0, 1.0), (1.0, 1.0, 1.0)),)


def _grid(images: Tensor) -> tuple[Tensor, Tensor]:
    height, width = images.shape[-2:]
    return torch.arange(height, device=images.device)[:, None], torch.arange(width, device=images.device)


def run_chains(levels: Tensor, steps: Tensor, kinds: frozenset[Step]) -> Tensor:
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
