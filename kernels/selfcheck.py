"""A quick self-check of one back end on one device, against the kornia back end on the CPU."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from fastaug.kernels import dispatch, rectifier
from fastaug.kernels.dali.support import LACKING_STEPS, refusal
from fastaug.kernels.draws import Draws, derive_seed, uniform_in_torch
from fastaug.kernels.masks import Recipe, Shape, seeds_for
from fastaug.kernels.plan import (
    STEP_WIDTH,
    Border,
    Erase,
    Filter,
    FramePlan,
    MixPlan,
    Plan,
    Step,
    moved,
)

_SIZE = (33, 47)  # more than one block of any kernel, and a multiple of none
_WARP = (0.96875, 0.25, -2.8, -0.25, 0.96875, 6.7, 0x30A0F0)  # no pixel centre lands on a tie
_EXACT = {
    Step.NEAREST: _WARP,
    Step.BITS: (150, 0xFC),
    Step.AUTOCONTRAST: (2.0**-10,),
    Step.EQUALIZE: (),
    Step.HOLE: (9, 0, 41, 0, 14, -3, 0x30A0F0),
    Step.ADD: (140, 128),
}
_ROUNDED = {
    Step.BICUBIC: _WARP,
    Step.BILINEAR: _WARP,
    Step.BRIGHTNESS: (1.3, 0.5),
    Step.CONTRAST: (0.6,),
    Step.COLOR: (1.7, 0.5),
    Step.SHARPNESS: (1.9,),
    Step.HUE: (-0.3,),
    Step.BYTE_HUE: (-0.3,),
    Step.FADING: _WARP[:6],
    Step.BLUR: (1.2, 2, 4),
}
_PARAMETERS: dict[Step, tuple[float, ...]] = {Step.SKIP: (), **_EXACT, **_ROUNDED}
_COUNT = len(_PARAMETERS)


def _steps(chains: list[list[Step]]) -> Tensor:
    """(len(chains), depth, STEP_WIDTH)"""
    rows = [
        [(kind, *_PARAMETERS[kind], *[0] * STEP_WIDTH)[:STEP_WIDTH] for kind in chain] for chain in chains
    ]
    return torch.tensor(rows, dtype=torch.float64)


def _without[AnyPlan: Plan | FramePlan | MixPlan](kinds: Collection[Step], plan: AnyPlan) -> AnyPlan:
    if not isinstance(plan, Plan) or plan.steps is None:
        return plan
    skipped = torch.isin(plan.steps[..., :1], torch.tensor(list(kinds)))
    return replace(plan, steps=plan.steps * ~skipped, kinds=plan.kinds.difference(kinds))


def _cases() -> Iterator[tuple[str, Plan | FramePlan | MixPlan, float]]:
    """A name, a plan, and by how many levels two right results may differ."""
    every, exact, n = frozenset(Step), list(_EXACT), torch.arange(_COUNT)
    chains = [
        [exact[(i + depth * (1 + i // len(exact))) % len(exact)] for depth in range(3)] for i in range(_COUNT)
    ]
    yield "chains of exact ops", Plan(_SIZE, steps=_steps(chains)[:, None], kinds=every), 0
    # An op that may be a level off comes last, where no later op can enlarge that.
    last = _steps([[Step.NEAREST, Step.SKIP, kind] for kind in _PARAMETERS])
    yield "warps and enhance ops", Plan(_SIZE, steps=last[:, None], kinds=every), 1
    window = Plan(
        (30, 40),
        offset=torch.stack([n - 4, 12 - 2 * n], 1),
        mirror=n % 2 == 0,
        flip=n % 3 == 0,
        border_fill=(9, 99, 199),
    )
    for border in Border:
        yield f"a crop with {border.name.lower()} padding", replace(window, border=border), 0
    blend = replace(
        window,
        steps=torch.stack([_steps(chains), last], 1),
        kinds=every,
        weights=torch.tensor([[0.2, 0.5, 0.3]], dtype=torch.float32).expand(_COUNT, -1),
        hole=torch.stack([n - 3, 4 * n, n + 9, 4 * n + 9], 1),
        hole_fill=(200, 100, 50),
        mean=(0.1, 0.2, 0.3),
        std=(1.0, 2.0, 4.0),
    )
    # Triton compiles another kernel without these two, and that one is the usual.
    yield "a blend of chains", _without((Step.BYTE_HUE, Step.FADING), blend), 1
    inset = n % 15  # any more would leave no box
    box = torch.stack([inset, 2 * inset, 33 - 2 * inset, 47 - 3 * inset], 1)
    corners = torch.cat([box[:, :2], box[:, :2] + box[:, 2:]], 1)
    erased = Plan(
        (20, 16),
        offset=0 * box[:, :2],
        erase=torch.stack([corners - 9, corners], 1),
        erase_keys=n,
        erase_fill=(-1, 0.5, 2),
    )
    for mode in Erase:
        yield f"erasing with {mode.name.lower()}", replace(erased, erase_mode=mode), 0.001
    yield "a resized crop", FramePlan((16, 20), box, box.double()), 1
    # The two sizes take the axes in both orders. A level that is off after the first may grow in the second.
    for size in ((16, 20), (7, 45)):
        yield "a filter for each image", FramePlan(size, box, box.double(), n % len(Filter)), 2
    mask = torch.full(_SIZE, 0.3, dtype=torch.float32)
    yield "a mix", MixPlan(n.roll(3), mask), 1
    yield "a mix with a box for each image", MixPlan(n.roll(3), n % 4 / 4, boxes=corners), 1
    mask = torch.ones_like(mask)
    mask[5:16, 7:27] = 0
    yield "a mix with a shrunk patch", MixPlan(n.roll(3), mask, torch.tensor([5, 7, 11, 20])), 1


def _levels(plan: Plan | FramePlan | MixPlan, images: Tensor, backend: str, device: torch.device) -> Tensor:
    plan, images = moved(plan, device), images.to(device)
    if isinstance(plan, MixPlan):
        result = dispatch.mix(plan, images, backend=backend)
    else:
        result = dispatch.execute([plan], images, backend=backend)
    return result.cpu().double() * (1 if result.dtype == torch.uint8 else 255)


def _wrong_pixels(backend: str, device: torch.device) -> str | None:
    noise = uniform_in_torch(0, torch.arange(_COUNT), 3 * _SIZE[0] * _SIZE[1]).view(_COUNT, *_SIZE, 3)
    images = (20 + 200 * noise.square()).to(torch.uint8).permute(0, 3, 1, 2)
    for name, plan, bound in _cases():
        if backend == "dali" and refusal(plan := _without(LACKING_STEPS, plan)):
            continue
        try:
            expected = _levels(plan, images, "kornia", torch.device("cpu"))
            error = (_levels(plan, images, backend, device) - expected).abs().max().item()
        except Exception as failure:  # a compiler or a driver may raise anything
            return f"the {backend} back end failed on {name}: {type(failure).__name__}: {failure}"
        if not error <= bound:
            return f"the {backend} back end is {error:.3g} levels off on {name}"
    return None


def triton_failure(device: torch.device) -> str | None:
    """None if Triton's smallest kernel, which draws random numbers, builds and runs right on `device`."""
    seed, ids = derive_seed("parity"), torch.arange(_COUNT, device="cpu")
    try:
        from fastaug.kernels.triton.draws import uniform

        drawn = uniform(seed, ids.to(device), 200).cpu()
    except Exception as failure:  # most often, there is no C compiler for Triton's launcher
        return f"the triton back end cannot run: {type(failure).__name__}: {failure}"
    right = torch.equal(drawn, uniform_in_torch(seed, ids, 200))
    return None if right else "the triton back end draws the wrong random numbers"


def _triton_results(device: torch.device) -> Iterator[tuple[str, Tensor, Tensor]]:
    """What each of Triton's other kernels gives on `device`, and what the CPU's does."""
    from fastaug.kernels.numba.masks import fill_mask
    from fastaug.kernels.triton.draws import boxes, flat_dirichlet, hashes
    from fastaug.kernels.triton.masks import draw_mask

    draws = Draws(derive_seed("parity"), torch.arange(_COUNT))
    seed, ids, sizes = draws.seed, draws.ids.to(device), torch.tensor([_SIZE], dtype=torch.float64)
    yield "hashes", hashes(seed, ids), draws.hashes()
    yield "weights", flat_dirichlet(seed, ids, 3), draws.dirichlet(1, 3)
    ranges = (0.08, 1.0), (0.75, 1.5)
    yield "boxes", boxes(seed, ids, sizes.to(device), *ranges), draws.boxes(sizes, *ranges)
    seeds, share, mask = seeds_for(seed), torch.tensor(0.3), torch.empty(_SIZE, dtype=torch.float32)
    for shape in (Shape.BLEND, Shape.BOX, Shape.PATCH):
        recipe = Recipe(range(shape, shape + 1), 1.0, (0.1, 0.8), 3.0, 1.0)
        fill_mask(0, seeds[:], (int(shape), 1), 0.3, recipe.scale, recipe.p, mask.numpy())
        yield "masks", draw_mask(recipe, seeds, ids, _SIZE, share.to(device), None)[0], mask
    yield "activations", *rectifier.trial(device)


def _wrong_results(device: torch.device) -> str | None:
    try:
        for name, drawn, expected in _triton_results(device):
            if not torch.allclose(drawn.cpu().double(), expected.double()):
                return f"the triton back end gives the wrong {name}"
    except Exception as failure:
        return f"the triton back end failed: {type(failure).__name__}: {failure}"
    return None


def disagreement(backend: str, device: torch.device | str) -> str | None:
    """None if `backend` gets every primitive, frame and mix right on `device`; otherwise what went wrong."""
    with torch.device("cpu"):
        problem = _wrong_pixels(backend, device := torch.device(device))
        if problem is None and backend == "triton":
            return triton_failure(device) or _wrong_results(device)
    return problem
