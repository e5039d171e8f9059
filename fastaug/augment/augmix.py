"""AugMix (Hendrycks et al., 2020), with the magnitudes of its reference implementation."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fastaug.augment.base import Transform
from fastaug.augment.draft import Draft, with_drawn_filters
from fastaug.augment.ops import ENHANCE_OPS, SIZED_OPS, WARPS, kinds_of, lower
from fastaug.augment.pointwise import Fill
from fastaug.augment.settings import FILL, INTERPOLATION, Interpolation, Setting
from fastaug.common import checks
from fastaug.kernels.device_tables import constant
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import STEP_WIDTH, Color, Plan, Size, Step

AUGRMIXAT_OPS = ("autocontrast", "equalize", "solarize", *WARPS)
AUGMIX_OPS = (*AUGRMIXAT_OPS, "posterize")

# An op's magnitudes at levels from 0.1 to 10. Warps also get a random sign.
_MAGNITUDES: dict[str, Callable[[np.ndarray, Size], np.ndarray]] = {
    **dict.fromkeys(("identity", "autocontrast", "equalize", "invert"), lambda level, size: 0 * level),
    "posterize": lambda level, size: 4 - np.floor(0.4 * level),
    "solarize": lambda level, size: 256 - np.floor(25.6 * level),
    "rotate": lambda level, size: np.floor(3 * level),
    **dict.fromkeys(("shear_x", "shear_y"), lambda level, size: 0.03 * level),
    "translate_x": lambda level, size: np.floor(level * size[1] / 30),
    "translate_y": lambda level, size: np.floor(level * size[0] / 30),
    **dict.fromkeys(ENHANCE_OPS, lambda level, size: 0.1 + 0.18 * level),
}
_LEVELS = 256  # the continuous level is drawn from this many evenly spaced values
_MAX_DEPTH = 3


@lru_cache(maxsize=256)
def _op_steps(name: str, severity: float, size: Size, interpolation: str, fill: Color) -> np.ndarray:
    """A step for every level and sign of one op."""
    levels = 0.1 + (severity - 0.1) * (np.arange(_LEVELS) + 0.5) / _LEVELS
    magnitudes = np.outer(_MAGNITUDES[name](levels, size), (1, -1 if name in WARPS else 1))
    distinct, rows = np.unique(magnitudes.ravel(), return_inverse=True)
    steps = [lower(name, magnitude, size, interpolation, fill) for magnitude in distinct.tolist()]
    return np.array(steps, np.float64)[rows]


def _step_table(ops: tuple[str, ...], severity: float, size: Size, interpolation: str, fill: Color) -> Tensor:
    """Row 0 does nothing; the others are every op, level and sign, all equally likely."""
    steps = [
        _op_steps(name, severity, size if name in SIZED_OPS else (1, 1), interpolation, fill) for name in ops
    ]
    return torch.from_numpy(np.concatenate([np.zeros((1, STEP_WIDTH)), *steps]))


def _depth_thresholds() -> Tensor:
    return torch.arange(_MAX_DEPTH) / _MAX_DEPTH


def _ops(name: str, names: Sequence[str]) -> tuple[str, ...]:
    if not names or isinstance(names, str):
        raise ValueError(f"{name} must be a list of at least one name")
    return tuple(checks.choice("op", each, _MAGNITUDES) for each in names)


class AugMix(Transform):
    """Blend each image with `mixture_width` chains of random ops.

    Chains have `chain_depth` ops, or 1 to 3 if that is -1. The ops are the original nine, those and the
    four enhance ops with `all_ops`, or the names in `ops`.
    """

    severity = Setting(checks.number, 0.1, 10)
    mixture_width = Setting(checks.integer)
    chain_depth = Setting(lambda name, depth: -1 if depth == -1 else checks.integer(f"{name} (or -1)", depth))
    alpha = Setting(checks.positive)
    interpolation = INTERPOLATION
    fill = FILL
    ops = Setting(_ops)

    def __init__(
        self,
        severity: float = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = False,
        interpolation: Interpolation = "bilinear",
        fill: Fill = None,
        *,
        ops: Sequence[str] | None = None,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed, backend=backend)
        self.severity, self.mixture_width, self.chain_depth = severity, mixture_width, chain_depth
        self.alpha, self.interpolation, self.fill, self.all_ops = alpha, interpolation, fill, all_ops
        if ops is not None:
            if all_ops:
                raise ValueError(
                    "ops must be a list of all that are wanted, and cannot be combined with all_ops"
                )
            self.ops = ops

    @property
    def all_ops(self) -> bool:
        return self.ops == AUGMIX_OPS + ENHANCE_OPS

    @all_ops.setter
    def all_ops(self, wanted: bool) -> None:
        self.ops = AUGMIX_OPS + ENHANCE_OPS if wanted else AUGMIX_OPS

    def _choices(self, batch: Draft) -> tuple[Tensor, frozenset[Step]]:
        """A table as that of `_step_table`, and the kinds of step in it."""
        settings = self.ops, self.severity, batch.size, self.interpolation, self.fill
        return constant(batch.device, _step_table, *settings), kinds_of(self.ops, self.interpolation)

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        draws, (table, kinds) = self._own_draws(batch, draws), self._choices(batch)
        width, depth = self.mixture_width, _MAX_DEPTH if self.chain_depth == -1 else self.chain_depth
        uniform = draws.uniform(width * (depth + 1)).view(batch.count, width, depth + 1)
        rows = (uniform[..., 1:] * (table.shape[0] - 1)).long().add_(1)
        if self.chain_depth == -1:
            rows *= uniform[..., :1] > constant(batch.device, _depth_thresholds)
        steps = table.index_select(0, rows.view(-1)).view(batch.count, width, depth, STEP_WIDTH)
        steps = with_drawn_filters(steps, self.interpolation, draws)

        blend = draws.child("blend").dirichlet(self.alpha, 2)
        chains = draws.child("chains").dirichlet(self.alpha, width)
        weights = torch.cat([blend[:, :1], blend[:, 1:] * chains], dim=1)
        batch.add(Plan(batch.size, steps=steps, kinds=kinds, weights=weights))

    def extra_repr(self) -> str:
        return f"severity={self.severity}, mixture_width={self.mixture_width}, ops={self.ops}"
