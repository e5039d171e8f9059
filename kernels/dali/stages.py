"""Plans as DALI operators. The back end and the DALI pipeline both build their graphs from these.

Plans are on the CPU here. Pixels are (H, W, C), and either uint8 or float32 with 1 for white.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from nvidia.dali import fn, math, types
from torch import Tensor

from fastaug.kernels.dali.graph import Node, Scope
from fastaug.kernels.dali.steps import Shape, apply_step, grid, to_levels
from fastaug.kernels.dali.support import check_supported
from fastaug.kernels.plan import Border, FramePlan, MixPlan, Plan

AnyPlan = Plan | FramePlan | MixPlan
_BORDERS = {
    Border.CONSTANT: "pad",
    Border.EDGE: "clamp",
    Border.REFLECT: "reflect_101",
    Border.SYMMETRIC: "reflect_1001",
}


@dataclass(frozen=True)
class Images:
    node: Node
    shape: Shape
    levels: bool  # whether they are uint8


def structure(plan: AnyPlan) -> Hashable:
    """Plans for which this is equal can run on one graph."""
    if isinstance(plan, MixPlan):
        return MixPlan, plan.boxes is None
    values = (getattr(plan, field.name) for field in fields(plan))
    return tuple(value.shape[1:] if isinstance(value, Tensor) else value for value in values)


def apply(scope: Scope, images: Images, levels: bool) -> Images:
    """Add the plan that `scope` is fed with. `levels` asks for uint8; only a `Plan` can change that."""
    check_supported(plan := scope.feed())
    if isinstance(plan, Plan):
        return _execute(scope, images, levels)
    if isinstance(plan, MixPlan):
        return _mix(scope, images)
    window = fn.slice(images.node, *window_arguments(scope), axes=[0, 1])
    return frame_window(scope, replace(images, node=window))


def _field(scope: Scope, name: str) -> Scope[np.ndarray]:
    return scope.part(lambda plan: getattr(plan, name).numpy())


def _execute(scope: Scope[Plan], images: Images, levels: bool) -> Images:
    plan = scope.feed()
    shape = (*plan.size, images.shape[2])
    border_fill, hole_fill, mean, std = (np.array(color[: shape[2]], np.float64) for color in plan.colors())
    pixels, white, whole = images.node, 255 if images.levels else 1, images.levels
    if plan.offset is not None:
        pixels = fn.slice(
            pixels,
            start=_field(scope, "offset").argument(np.int32),
            shape=plan.size,
            axes=[0, 1],
            out_of_bounds_policy=_BORDERS[plan.border],
            fill_values=(border_fill * white / 255).tolist(),
        )
    if plan.mirror is not None:
        pixels = fn.flip(pixels, horizontal=_field(scope, "mirror").argument(np.int32))
    if plan.flip is not None:
        pixels = fn.flip(pixels, horizontal=0, vertical=_field(scope, "flip").argument(np.int32))
    if plan.steps is not None:
        pixels = _blend_chains(scope, pixels if whole else pixels * 255, shape, whole)
        white, whole = 255, plan.weights is None
    if plan.hole is not None:
        pixels = _erased(_field(scope, "hole"), pixels, shape, (hole_fill * white / 255).tolist())
    if levels:
        return Images(pixels if whole else to_levels(pixels if white == 255 else pixels * 255), shape, True)
    if white == 255:
        pixels = pixels / 255
    if plan.mean is not None:
        pixels = (pixels - scope.constant([[mean]])) / scope.constant([[std]])
    if plan.erase is not None:
        pixels = _erased(_field(scope, "erase"), pixels, shape, plan.erase_fill[: shape[2]])
    return Images(pixels, shape, False)


def _erased(scope: Scope[np.ndarray], pixels: Node, shape: Shape, fill: Sequence[float]) -> Node:
    """`scope` is fed with one box for each image, or with several."""
    corners = scope.part(lambda boxes: boxes.clip(0, shape[:2] * 2).astype(np.float32))
    return fn.erase(
        pixels,
        anchor=corners.argument(lambda boxes: boxes[..., :2].reshape(len(boxes), -1)),
        shape=corners.argument(
            lambda boxes: (boxes[..., 2:] - boxes[..., :2]).clip(0).reshape(len(boxes), -1)
        ),
        axes=[0, 1],
        fill_value=list(fill),
    )


def _step(chain: int, place: int, steps: np.ndarray) -> np.ndarray:
    return steps[:, chain, place]


def _blend_chains(scope: Scope[Plan], pixels: Node, shape: Shape, whole: bool) -> Node:
    """`pixels` has 255 for white, and so has the result, which is uint8 for a plan without weights."""
    plan, steps = scope.feed(), _field(scope, "steps")
    _, width, depth, _ = steps.feed().shape
    chains = [pixels if whole else to_levels(pixels)] * width
    for chain, place in np.ndindex(width, depth):
        chains[chain] = apply_step(steps.part(partial(_step, chain, place)), chains[chain], shape, plan.kinds)
    if plan.weights is None:
        return chains[0]
    weights = _field(scope, "weights").input(np.float32)
    blend = sum((weights[1 + at] * chain for at, chain in enumerate(chains)), weights[0] * pixels)
    return math.clamp(blend, 0, 255)


class _Resampling(NamedTuple):
    """Each is (N, 2), for rows and columns."""

    source: np.ndarray
    start: np.ndarray
    extent: np.ndarray
    result: np.ndarray


def _along(axis: int, job: _Resampling) -> _Resampling:
    """The same for a single row or column."""
    return _Resampling(
        *(np.where(np.arange(2) == axis, *pair) for pair in zip(job, (1, 0, 1, 1), strict=True))
    )


def _filtered(scope: Scope[_Resampling], pixels: Node) -> Node:
    """DALI's triangle filter, with black all round the image."""
    padded = fn.slice(
        pixels,
        start=[-1, -1],
        shape=scope.argument(lambda job: np.int32(job.source + 2)),
        axes=[0, 1],
        out_of_bounds_policy="pad",
    )
    return fn.resize(
        padded,
        size=scope.argument(lambda job: np.float32(job.result)),
        roi_start=scope.argument(lambda job: np.float32(job.start + 1)),
        roi_end=scope.argument(lambda job: np.float32(job.start + job.extent + 1)),
        dtype=types.FLOAT,
    )


def _resampled(scope: Scope[_Resampling], pixels: Node, levels: bool) -> Node:
    """Past an edge DALI repeats the last pixel, while Pillow rescales the weights that fall inside."""
    result = _filtered(scope, pixels)
    if not levels:  # with the very same sums above and below the line, white stays exactly 1
        return result / _filtered(scope, math.clamp(pixels, 1, 1))
    for axis in (0, 1):
        line = scope.part(partial(_along, axis))
        shape = line.argument(lambda job: np.int32(np.insert(job.source, 2, 1, axis=1)))
        result = result / _filtered(line, line.placed(fn.ones(shape=shape, dtype=types.FLOAT, layout="HWC")))
    return to_levels(result)


def window_arguments(scope: Scope[FramePlan]) -> tuple[Node, Node]:
    """The corner and the size of each window, rows first, for a slice or a decoder."""
    windows = scope.part(lambda plan: plan.window.int().numpy())
    return windows.argument(lambda rows: rows[:, :2]), windows.argument(lambda rows: rows[:, 2:])


def _frame_resampling(plan: FramePlan) -> _Resampling:
    window, box = plan.window.numpy(), plan.box.numpy()
    return _Resampling(
        window[:, 2:], box[:, :2] - window[:, :2], box[:, 2:], np.tile(plan.size, (len(box), 1))
    )


def frame_window(scope: Scope[FramePlan], windows: Images) -> Images:
    """Add a frame, for images that are already cut to its windows."""
    check_supported(scope.feed())
    result = _resampled(scope.part(_frame_resampling), windows.node, windows.levels)
    shape = (*scope.feed().size, windows.shape[2])
    return Images(result, shape, windows.levels)


def _patches(plan: MixPlan) -> np.ndarray:
    patch = (0, 0, *plan.mask.shape) if plan.patch is None else plan.patch.tolist()
    return np.tile(np.array(patch, np.int32), (len(plan.partner), 1))


def _shrunk(shape: Shape, scope: Scope[np.ndarray], partners: Node) -> Node:
    def resampling(patches: np.ndarray) -> _Resampling:
        whole = np.tile(shape[:2], (len(patches), 1))
        return _Resampling(whole, 0 * whole, whole, patches[:, 2:])

    return fn.slice(
        _resampled(scope.part(resampling), partners, levels=False),
        start=scope.argument(lambda patches: -patches[:, :2]),
        shape=shape[:2],
        axes=[0, 1],
        out_of_bounds_policy="pad",
    )


def _first_only(plan: MixPlan) -> list[np.ndarray]:
    mask = np.ascontiguousarray(plan.mask.numpy()[..., None])
    return [mask] + [mask[:1, :1].copy()] * (len(plan.partner) - 1)


def _mix(scope: Scope[MixPlan], images: Images) -> Images:
    own = fn.cast(images.node, dtype=types.FLOAT) if images.levels else images.node
    partners = fn.permute_batch(own, indices=scope.argument(lambda plan: np.int32(plan.partner.numpy())))
    if scope.feed().boxes is None:
        partners = scope.part(_patches).where(
            lambda patches: (patches[:, 2:] != images.shape[:2]).any(1),
            partial(_shrunk, images.shape),
            partners,
        )
        # The mask is sent once and repeated on the device.
        first = scope.argument(lambda plan: np.zeros(len(plan.partner), np.int32))
        mask = fn.permute_batch(scope.input(_first_only), indices=first)
    else:
        (y, x), box = grid(scope, images.shape), _field(scope, "boxes").input(np.float32)
        inside = ((y >= box[0]) & (y < box[2])) & ((x >= box[1]) & (x < box[3]))
        mask = inside * _field(scope, "mask").input(np.float32) + (inside ^ True)
    mixed = mask * own + (1 - mask) * partners
    return replace(images, node=to_levels(mixed) if images.levels else mixed)
