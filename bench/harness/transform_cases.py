"""The lines of the transforms' matrix: every transform, with the settings that its peers get too."""

from collections.abc import Callable
from functools import partial

import fastaug as fa
from fastaug.augment.base import Transform
from fastaug.kernels.plan import Size

FACTOR, TURN, SIGMA, DEGREES, SHEAR, SHIFT, THRESHOLD, BITS, PADDING = 1.3, 0.1, 1.0, 17.0, 0.2, 5, 128, 4, 4
BLUR_SIDE, SIGMAS, JITTER, GREY_ODDS = (
    9,
    (0.1, 2.0),
    (0.4, 0.4, 0.4, 0.1),
    0.2,
)  # the first is `Op`'s for SIGMA
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHRINK, ENLARGE, BILINEAR, COMPOSE = "Resize to 3/4", "Resize to 3/2", "rotate, bilinear", "Compose"
MAGNITUDES = {
    **dict.fromkeys(("identity", "flip", "invert", "autocontrast", "equalize", "grayscale")),
    **{"solarize": THRESHOLD, "posterize": BITS, "hue": TURN, "blur": SIGMA, "rotate": DEGREES},
    **dict.fromkeys(("brightness", "contrast", "color", "sharpness"), FACTOR),
    **{"shear_x": SHEAR, "shear_y": SHEAR, "translate_x": SHIFT, "translate_y": SHIFT},
}
POLICIES = ("RandAugment", "AutoAugment", "TrivialAugmentWide", "HeavyAugment", "FixMatchAugment")
# The lines that treat all images alike, and so may be given to torchvision as one batch.
FIXED = {*MAGNITUDES, BILINEAR, "cutout", "Normalize", "CenterCrop", SHRINK, ENLARGE}


class Sizes:
    """The settings that depend on the images' size."""

    def __init__(self, size: Size) -> None:
        self.whole, self.hole, self.kernel = size, min(size) // 2, min(size) // 10 | 1
        self.centre, self.smaller, self.larger = (
            (int(size[0] * share), int(size[1] * share)) for share in (7 / 8, 3 / 4, 3 / 2)
        )
        self.corner = (size[0] // 2 - self.hole // 2, size[1] // 2 - self.hole // 2)  # of a centred hole
        self.hole_share = self.hole**2 / (size[0] * size[1])


def ours(sizes: Sizes) -> dict[str, Callable[..., Transform]]:
    """What builds each line's transform."""
    typical = [fa.RandomCrop(sizes.whole, PADDING), fa.RandomHorizontalFlip(), fa.Normalize(MEAN, STD)]
    return {
        **{name: partial(fa.Op, name, magnitude) for name, magnitude in MAGNITUDES.items()},
        BILINEAR: partial(fa.Op, "rotate", DEGREES, interpolation="bilinear"),
        "cutout": partial(fa.Op, "cutout", sizes.hole),
        "Normalize": partial(fa.Normalize, MEAN, STD),
        "CenterCrop": partial(fa.CenterCrop, sizes.centre),
        SHRINK: partial(fa.Resize, sizes.smaller),
        ENLARGE: partial(fa.Resize, sizes.larger),
        "RandomHorizontalFlip": fa.RandomHorizontalFlip,
        "RandomCrop": partial(fa.RandomCrop, sizes.whole, PADDING),
        "RandomResizedCrop": partial(fa.RandomResizedCrop, sizes.whole),
        "Cutout": partial(fa.Cutout, sizes.hole),
        "ColorJitter": partial(fa.ColorJitter, *JITTER),
        "RandomGrayscale": partial(fa.RandomGrayscale, GREY_ODDS),
        "GaussianBlur": partial(fa.GaussianBlur, sizes.kernel, SIGMAS),
        "RandomApply": partial(fa.RandomApply, [fa.ColorJitter(*JITTER)]),
        COMPOSE: partial(fa.Compose, typical),
        **{name: getattr(fa, name) for name in ("AugMix", *POLICIES)},
    }
