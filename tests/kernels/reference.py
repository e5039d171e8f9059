"""The right pixels: ops and plans replayed through Pillow, and formulas in float64.

Results are (N, C, H, W) float64 on the CPU, in levels from 0 to 255 (normalised values times 255).
"""

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from scipy.ndimage import map_coordinates
from torchvision.transforms.v2 import functional as tv

from fastaug.kernels.plan import Border, Erase, Filter, FramePlan, Step

_FILTERS = {name: Image.Resampling[name.upper()] for name in ("nearest", "bilinear", "bicubic")}
_ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "color": ImageEnhance.Color,
    "sharpness": ImageEnhance.Sharpness,
}


def levels(images):
    """uint8 images, or floats in [0, 1], in the units of this module."""
    return images.detach().cpu().double() * (1 if images.dtype == torch.uint8 else 255)


def to_pillow(image):
    """From (C, H, W) levels."""
    array = image.round().clamp(0, 255).to(torch.uint8).permute(1, 2, 0).numpy()
    return Image.fromarray(array[..., 0] if array.shape[2] == 1 else array)


def from_pillow(image):
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).double()


def each(function, images):
    """Apply a function from and to Pillow images to a batch."""
    return torch.stack([from_pillow(function(to_pillow(image))) for image in levels(images)])


def _fill_for(image, fill):
    return fill[0] if image.mode == "L" else tuple(fill)


def _affine(image, matrix, interpolation, fill):
    resample = _FILTERS[interpolation]
    return image.transform(
        image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=_fill_for(image, fill)
    )


def _fading(image, matrix):
    """SciPy's bilinear interpolation of an image that lies in black. Its pixel centres are whole numbers."""
    y, x = np.mgrid[: image.height, : image.width] + 0.5
    places = [a * x + b * y + c - 0.5 for a, b, c in (matrix[3:], matrix[:3])]
    planes = [
        map_coordinates(plane, places, order=1, mode="grid-constant") for plane in from_pillow(image).numpy()
    ]
    return to_pillow(torch.from_numpy(np.stack(planes)))


def _on_tensor(function, image, *arguments):
    """torchvision's tensors define hue and blur. Its PIL path first rounds the hue to 8 bits."""
    return to_pillow(255 * function(from_pillow(image) / 255, *arguments))


def _blur(image, sigma, rows, columns):
    return _on_tensor(tv.gaussian_blur, image, [2 * int(columns) + 1, 2 * int(rows) + 1], sigma)


def pillow_op(image, name, magnitude=None, interpolation="nearest", fill=(0, 0, 0)):
    """A named op on a Pillow image, as AugMix's and AutoAugment's own code calls it."""
    if name in _ENHANCERS:
        return _ENHANCERS[name](image).enhance(magnitude)
    if name == "rotate":
        return image.rotate(magnitude, _FILTERS[interpolation], fillcolor=_fill_for(image, fill))
    matrices = {
        "shear_x": (1, magnitude, 0, 0, 1, 0),
        "shear_y": (1, 0, 0, magnitude, 1, 0),
        "translate_x": (1, 0, magnitude, 0, 1, 0),
        "translate_y": (1, 0, 0, 0, 1, magnitude),
    }
    if name in matrices:
        return _affine(image, matrices[name], interpolation, fill)
    if name == "hue":
        return _on_tensor(tv.adjust_hue, image, magnitude)
    if name == "blur":
        return _blur(image, magnitude, *(min(np.ceil(4 * magnitude), side - 1) for side in image.size[::-1]))
    if name == "grayscale":
        return image.convert("L").convert(image.mode)
    if name == "identity":
        return image
    return getattr(ImageOps, {"flip": "mirror"}.get(name, name))(
        image, *[] if magnitude is None else [magnitude]
    )


def pillow_step(image, step):
    """One row of `Plan.steps`, as a list, on a Pillow image."""
    kind, parameters = Step(int(step[0])), step[1:]
    if kind == Step.SKIP:
        return image
    if kind in (Step.NEAREST, Step.BILINEAR, Step.BICUBIC):
        return _affine(image, parameters[:6], kind.name.lower(), int(parameters[6]).to_bytes(3, "little"))
    if kind == Step.FADING:
        return _fading(image, parameters[:6])
    if kind == Step.BYTE_HUE:
        return tv.adjust_hue(image, parameters[0])
    if kind == Step.BLUR:
        return _blur(image, *parameters[:3])
    if kind == Step.HOLE:
        width, _, left, _, height, top, fill = map(int, parameters)
        image = image.copy()
        image.paste(_fill_for(image, fill.to_bytes(3, "little")), (left, top, left + width, top + height))
        return image
    if kind == Step.ADD:
        amount, threshold = map(int, parameters[:2])
        return image.point(lambda level: min(max(level + amount, 0), 255) if level < threshold else level)
    if kind == Step.BITS:
        return ImageOps.posterize(ImageOps.solarize(image, parameters[0]), int(parameters[1]).bit_count())
    return pillow_op(image, kind.name.lower(), parameters[0] if kind >= Step.BRIGHTNESS else None)


def pillow_frame(image, window, box, size, filter=Filter.BILINEAR):
    """One row of a `FramePlan`, as lists, on a Pillow image."""
    top, left, height, width = window
    y, x = box[0] - top, box[1] - left
    inside = (x, y, min(x + box[3], width), min(y + box[2], height))
    return image.crop((left, top, left + width, top + height)).resize(
        size[::-1], _FILTERS[Filter(filter).name.lower()], inside
    )


def _resize(image, window, box, size, whole_levels, filter=Filter.BILINEAR):
    """Floats are not clipped, so for bicubic they must leave room for its overshoot."""
    if whole_levels:
        return from_pillow(pillow_frame(to_pillow(image), window, box, size, filter))
    planes = (Image.fromarray(plane.float().numpy()) for plane in image)
    return torch.cat([from_pillow(pillow_frame(plane, window, box, size, filter)) for plane in planes])


def _crop(image, top, left, size, border, fill):
    pad = max(0, -top, -left, top + size[0] - image.shape[1], left + size[1] - image.shape[2])
    planes = [
        np.pad(
            plane, pad, border.name.lower(), **{"constant_values": level} if border == Border.CONSTANT else {}
        )
        for plane, level in zip(image.numpy(), fill, strict=False)
    ]
    return torch.from_numpy(np.stack(planes))[:, pad + top :, pad + left :][:, : size[0], : size[1]]


def _chain(image, steps):
    picture = to_pillow(image)
    for step in steps.tolist():
        picture = pillow_step(picture, step)
    return from_pillow(picture)


def _replay_one(plan, n, image):
    def color(values):
        return torch.tensor(values[: len(image)], dtype=torch.float64)[:, None, None]

    if plan.offset is not None:
        image = _crop(image, *plan.offset[n].tolist(), plan.size, plan.border, plan.border_fill)
    if plan.mirror is not None and plan.mirror[n]:
        image = image.flip(2)
    if plan.flip is not None and plan.flip[n]:
        image = image.flip(1)
    if plan.steps is not None:
        parts = [image, *(_chain(image, steps) for steps in plan.steps[n])]
        weights = [0, 1] if plan.weights is None else plan.weights[n].tolist()
        image = sum(weight * part for weight, part in zip(weights, parts, strict=True))
    if plan.hole is not None:
        top, left, bottom, right = plan.hole[n].clamp_min(0).tolist()
        image = image.clone()
        image[:, top:bottom, left:right] = color(plan.hole_fill)
    image = image.clone() if plan.mean is None else (image - 255 * color(plan.mean)) / color(plan.std)
    for top, left, bottom, right in [] if plan.erase is None else plan.erase[n].clamp_min(0).tolist():
        assert plan.erase_mode == Erase.CONSTANT, "draws cannot be replayed"
        image[:, top:bottom, left:right] = 255 * color(plan.erase_fill)
    return image


def replay(plans, images):
    """What `backends.execute(plans, images)` should give. Blends are not rounded."""
    batch, whole_levels = list(levels(images)), images.dtype == torch.uint8
    for plan in plans:
        if isinstance(plan, FramePlan):
            filters = [Filter.BILINEAR] * len(batch) if plan.filter is None else plan.filter.tolist()
            rows = zip(batch, plan.window.tolist(), plan.box.tolist(), filters, strict=True)
            batch = [_resize(*row, plan.size, whole_levels, filter) for *row, filter in rows]
        else:
            batch = [_replay_one(plan, n, image) for n, image in enumerate(batch)]
            whole_levels = whole_levels and plan.weights is None and plan.mean is None and plan.erase is None
    return torch.stack(batch)


def mix_formula(plan, images):
    """What `backends.mix(plan, images)` should give. Nothing is rounded."""
    own = levels(images)
    partners = own[plan.partner.cpu()]
    if plan.patch is not None:
        top, left, height, width = plan.patch.tolist()
        whole = (0, 0, *own.shape[2:])
        shrunk = torch.stack([_resize(image, whole, whole, (height, width), False) for image in partners])
        partners[:, :, top : top + height, left : left + width] = shrunk
    mask = plan.mask.cpu().double()
    if plan.boxes is not None:
        shares, mask = mask, torch.ones_like(own)
        for n, (top, left, bottom, right) in enumerate(plan.boxes.tolist()):
            mask[n, :, top:bottom, left:right] = shares[n]
    return mask * own + (1 - mask) * partners
