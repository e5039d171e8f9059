"""What the kernels add before they truncate, so that they give the installed Pillow's pixels."""

import PIL

_IS_EXACT = tuple(map(int, PIL.__version__.split(".")[:2])) >= (13, 1)

# Since 13.1, Pillow rounds the blend behind brightness, contrast, color and sharpness.
BLEND_OFFSET = 0.5 if _IS_EXACT else 0.0
# Its autocontrast also divides integers. This outweighs a float's error, and is less than any true remainder.
STRETCH_OFFSET = 2.0**-10 if _IS_EXACT else 0.0
