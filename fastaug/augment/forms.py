"""The form of an image: a tensor's dtype, or `PIL`."""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

Form = torch.dtype | None
PIL = None


def is_float(form: Form) -> bool:
    return form is not PIL and form.is_floating_point


def is_pil(image: Any) -> bool:
    return "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image)


def form_of(image: Any) -> Form:
    return image.dtype if isinstance(image, Tensor) else PIL


def from_pil(image: Any) -> Tensor:
    """(C, H, W) uint8."""
    if image.mode not in ("RGB", "L"):
        raise ValueError(f'a PIL image must have the mode RGB or L, not {image.mode}; call .convert("RGB")')
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def to_pil(levels: Tensor) -> Any:
    from PIL import Image

    return Image.fromarray(levels.permute(1, 2, 0).squeeze(2).numpy())
