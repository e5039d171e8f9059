"""torchvision's AugMix, which has other magnitudes than the paper's code and always works on tensors."""

import torch
from torch import Tensor

from fastaug.augment.augmix import AugMix
from fastaug.augment.draft import Draft
from fastaug.augment.ops import ENHANCE_OPS, OPS, WARPS, Row, kinds_of, lower, step_row
from fastaug.kernels.device_tables import constant
from fastaug.kernels.plan import BLACK, Size, Step

_TOP_LEVEL = 9
_TRUNCATING = 0  # the offset of a blend


def _magnitude(op: str, share: float, size: Size) -> float:
    if op.startswith("translate"):
        return int(share * size[op == "translate_x"] / 3 + 1e-4)  # a whole number must not fall short
    if op in WARPS:
        return share * (30 if op == "rotate" else 0.3)
    return {"posterize": round(4 - 4 * share), "solarize": 255 - round(255 * share, 4)}.get(op, 0.9 * share)


def _step(op: str, magnitude: float, size: Size) -> Row:
    if op in ENHANCE_OPS:
        return step_row(OPS[op].kind, 1 + magnitude, _TRUNCATING)
    kind, *parameters = lower(op, magnitude, size, "bilinear", BLACK)
    return (Step.FADING if kind == Step.BILINEAR else kind, *parameters)


def _step_table(ops: tuple[str, ...], severity: int, size: Size) -> Tensor:
    rows = [
        _step(op, sign * _magnitude(op, level / _TOP_LEVEL, size), size)
        for op in ops
        for level in range(severity)
        for sign in (1, -1 if op in WARPS + ENHANCE_OPS else 1)
    ]
    return torch.tensor([step_row(Step.SKIP), *rows], dtype=torch.float64)


class TorchvisionAugMix(AugMix):
    """With torchvision's default warps, which are bilinear and fade into black."""

    def _choices(self, batch: Draft) -> tuple[Tensor, frozenset[Step]]:
        table = constant(batch.device, _step_table, self.ops, int(self.severity), batch.size)
        return table, kinds_of(self.ops, "bilinear") - {Step.BILINEAR} | {Step.FADING}
