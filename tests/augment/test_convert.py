"""Converted transforms give the original's pixels, and what cannot be converted runs as it is."""

import logging
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import timm.data
import torch
import torchvision.transforms.functional as F
from PIL import Image, ImageFilter
from scipy import stats
from scipy.sparse.csgraph import connected_components
from torchvision import transforms as v1
from torchvision.models import ResNet50_Weights
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

import fastaug as fa
from fastaug.augment.convert import split
from fastaug.augment.framing import split_framing
from fastaug.kernels.draws import Draws
from tests.augment.outcomes import IMAGE, PICTURE, assert_drawn_from, odds
from tests.kernels.samples import noise

IMAGES = noise(6, 3, 22, 26)
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.25)
# Steps whose arguments leave nothing to chance, and the forms of image for which they are fused.
EVERY, LEVELS, ONLY_PIL = "pil uint8 float", "pil uint8", "pil"
STEPS = [
    ("Resize", (13,), EVERY),
    ("Resize", (30, Mode.BILINEAR, 33), EVERY),
    ("Resize", ([9, 40], Mode.NEAREST), ONLY_PIL),
    ("Resize", (9, Mode.BILINEAR, None, False), ONLY_PIL),
    ("Resize", (9, Mode.BICUBIC, None, False), ONLY_PIL),
    ("Resize", (9, Mode.BOX), ""),
    ("CenterCrop", ((25, 9),), EVERY),
    ("RandomCrop", ((28, 30), (1, 2, 3, 4), False, 0, "reflect"), EVERY),
    ("RandomCrop", ((24, 28), 1, False, 1), LEVELS),
    ("RandomResizedCrop", (12, (1, 1), (26 / 22, 26 / 22)), EVERY),
    ("Pad", ([1, 2],), EVERY),
    ("Pad", (-2,), ""),
    ("RandomHorizontalFlip", (1,), EVERY),
    ("RandomVerticalFlip", (1,), EVERY),
    ("RandomRotation", ((33, 33),), LEVELS),
    ("RandomRotation", ((33, 33), Mode.BILINEAR), ONLY_PIL),
    ("RandomRotation", ((33, 33), Mode.NEAREST, True), ""),
    ("RandomAffine", ((9, 9), None, (0.8, 0.8), (7, 7), Mode.NEAREST, 0, (3, 4)), LEVELS),
    ("ColorJitter", ((1.3, 1.3),), LEVELS),
    ("ColorJitter", (0, (0.6, 0.6)), LEVELS),
    ("ColorJitter", (0, 0, 0, (0.1, 0.1)), LEVELS),
    ("ColorJitter", (0, 0, 0, (-0.33, -0.33)), LEVELS),
    ("Grayscale", (1,), LEVELS),
    ("RandomGrayscale", (1,), LEVELS),
    ("GaussianBlur", ((3, 7), 1.5), LEVELS),
    ("RandomInvert", (1,), LEVELS),
    ("RandomAutocontrast", (1,), LEVELS),
    ("RandomAdjustSharpness", (1.5, 1), LEVELS),
]


def applied(conversion, picture):
    """What a loader makes of one picture with the two parts."""
    image = conversion.before(picture) if conversion.before else picture
    if conversion.is_opaque:
        return image
    floats = conversion.dtype is not None and conversion.dtype.is_floating_point
    image = F.to_tensor(image) if floats else F.pil_to_tensor(image)
    return conversion.fused(image) if conversion.fused else image


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(("kind", "arguments", "fused_for"), STEPS, ids=[step[0] for step in STEPS])
def test_each_step_gives_torchvisions_pixels_in_each_form(library, kind, arguments, fused_for):
    step, to_levels = getattr(library, kind)(*arguments), library.PILToTensor()
    for form, steps in {
        "pil": [step, to_levels],
        "uint8": [to_levels, step],
        "float": [to_levels, library.ConvertImageDtype(torch.float32), step],
    }.items():
        if Mode.BOX in arguments and form != "pil":  # which torchvision cannot do
            continue
        original = library.Compose(steps)
        expected, found = original(PICTURE), fa.convert(original)(IMAGE)[0]
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), form
        is_fused = step in split(original, size=(22, 26), same_size=True).fused_steps
        assert is_fused == (form in fused_for), form
        error = (found.float() - expected).abs().max() * (255 if form == "float" else 1)
        assert error <= is_fused + 1e-3, form


def test_v2s_bicubic_on_uint8_is_fused():
    original = v2.Compose([v2.ToImage(), v2.Resize(40, Mode.BICUBIC)])
    assert not split(original, same_size=True).foreign_steps
    assert (fa.convert(original)(IMAGE[0]).float() - original(PICTURE)).abs().max() <= 1


def preset(library, policy):
    to_tensor = [v1.PILToTensor(), v1.ConvertImageDtype(torch.float)]
    if library is v2:
        to_tensor = [v2.PILToTensor(), v2.ToDtype(torch.float, scale=True)]
    return library.Compose(
        [
            library.RandomResizedCrop(16, interpolation=Mode.BILINEAR, antialias=True),
            library.RandomHorizontalFlip(),
            getattr(library, policy)(interpolation=Mode.BILINEAR),
            *to_tensor,
            library.Normalize(MEAN, STD),
            library.RandomErasing(0.1),
            *[v2.ToPureTensor()] * (library is v2),
        ]
    )


POLICIES = ("AutoAugment", "RandAugment", "TrivialAugmentWide")
TIMM = {"is_training": True, "interpolation": "random", "re_prob": 0.25, "re_mode": "pixel", "vflip": 0.1}


@pytest.mark.parametrize(
    "original",
    [
        *(preset(library, policy) for library in (v1, v2) for policy in POLICIES),
        timm.data.create_transform(16, interpolation="bicubic"),
        timm.data.create_transform(16, color_jitter_prob=0.5, grayscale_prob=0.1, **TIMM),
        timm.data.create_transform(16, auto_augment="rand-m9-mstd0.5-inc1", **TIMM),
        timm.data.create_transform(16, auto_augment="original", **TIMM),
    ],
)
def test_the_standard_recipes_are_wholly_fused_behind_a_frame(original):
    conversion = split(original)
    assert conversion.before is None and not conversion.foreign_steps and conversion.dtype == torch.float32
    assert split_framing(conversion.fused)[0].size == (16, 16)
    assert fa.convert(original)(IMAGES).shape == (6, 3, 16, 16)


def test_create_transform_equals_timms_recipe_converted():
    arguments = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_count": 2, **TIMM}
    ours = fa.create_transform(16, seed=3, **arguments)
    converted = fa.convert(timm.data.create_transform(16, **arguments), seed=3)
    assert torch.allclose(ours(IMAGES), converted(IMAGES), atol=1e-6)  # timm's mean is float32


def test_the_transform_of_torchvisions_weights_is_fused():
    original = ResNet50_Weights.DEFAULT.transforms()
    assert not split(original).foreign_steps
    assert (fa.convert(original)(PICTURE) - original(PICTURE)).abs().max() <= 1.001 / 255 / 0.224


def test_containers_keep_their_odds():
    original = v2.RandomChoice([v2.RandomInvert(1), v2.RandomApply([v2.RandomVerticalFlip(1)], 0.25)], [1, 4])
    expected = odds([(F.invert(PICTURE), 1), (F.vflip(PICTURE), 1), (PICTURE, 3)])
    assert not split(original).foreign_steps
    assert_drawn_from(fa.convert(original, seed=0), expected, 1000)


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize(("options", "size"), [({"severity": 10}, (27, 18)), ({"all_ops": False}, (22, 26))])
def test_augmix_has_torchvisions_ops_at_their_odds(library, options, size, monkeypatch):
    original, image = library.AugMix(mixture_width=1, chain_depth=1, **options), noise(1, 3, *size)
    converted = fa.convert(original, seed=0)
    # With all the weight on the one chain, a result shows its op alone.
    monkeypatch.setattr(library.AugMix, "_sample_dirichlet", lambda self, like: torch.eye(like.shape[1])[-1:])
    monkeypatch.setattr(Draws, "dirichlet", lambda self, _, n: torch.eye(n)[-1:].expand(len(self.ids), -1))
    torch.manual_seed(0)
    theirs = torch.stack([original(image[0]) for _ in range(2500)])
    ours = converted(image.expand(len(theirs), -1, -1, -1))
    kinds, members = torch.cat([theirs, ours]).flatten(1).unique(dim=0, return_inverse=True)
    within_a_level = torch.cdist(kinds.float(), kinds.float(), torch.inf) <= 1
    groups = connected_components(within_a_level.numpy())[1][members].reshape(2, -1)
    counts = np.stack([np.bincount(each, minlength=groups.max() + 1) for each in groups])
    assert counts.all() and stats.chi2_contingency(counts).pvalue > 1e-3


@pytest.mark.parametrize("library", [v1, v2], ids=["v1", "v2"])
def test_augmix_blends_as_torchvision_does(library):
    original = library.Compose([library.AugMix(5, 2, alpha=0.5), library.PILToTensor()])
    assert not split(original).foreign_steps
    torch.manual_seed(0)
    theirs = torch.stack([original(PICTURE) for _ in range(600)])
    ours = fa.convert(original, seed=0)(IMAGE.expand(len(theirs), -1, -1, -1))
    distances = [(each.float() - IMAGE).abs().mean((1, 2, 3)).clamp_min(2) for each in (ours, theirs)]
    assert stats.ks_2samp(*distances).pvalue > 1e-3


def test_augmix_with_other_warps_or_on_floats_runs_as_it_is():
    for steps in (
        [v1.AugMix(fill=128)],
        [v2.AugMix(interpolation=Mode.NEAREST)],
        [v1.ToTensor(), v2.AugMix()],
    ):
        assert split(v2.Compose(steps), same_size=True).foreign_steps == steps[-1:]


def test_a_resized_crop_after_a_resize_resamples_twice():
    original = v1.Compose(
        [v1.Resize(11), v1.RandomResizedCrop(20, (1, 1), (13 / 11, 13 / 11)), v1.PILToTensor()]
    )
    for found in (fa.convert(original)(IMAGE[0]), applied(split(original), PICTURE)):
        assert (found.float() - original(PICTURE)).abs().max() <= 2  # a level for each


class Darker(v1.RandomHorizontalFlip):
    def forward(self, image):
        return F.adjust_brightness(image, 0.5)


def edges(picture):
    return picture.filter(ImageFilter.FIND_EDGES)


def shrink_by_content(picture):
    return picture.resize((12 + picture.getpixel((0, 0))[0] % 5, 12))


NEAREST, NORMALIZE = v1.Resize((10, 10), Mode.NEAREST), v1.Normalize(MEAN, STD)


@pytest.mark.parametrize(
    ("steps", "before"),
    [
        ([Darker(), NEAREST, v1.ToTensor()], 1),
        ([NEAREST, edges, v1.ToTensor(), torch.sqrt, NORMALIZE, torch.neg], 0),
        ([edges, v1.RandomVerticalFlip(1), NEAREST, np.array, v1.ToTensor()], 2),
        ([NEAREST, F.to_tensor, NORMALIZE], 0),
        ([NEAREST, F.pil_to_tensor, lambda levels: 255 - levels], 0),
        ([NEAREST, v2.ToImage(), v2.ToDtype(torch.float32), NORMALIZE], 0),
        ([v1.Resize(11, Mode.NEAREST), lambda picture: picture.crop((0, 0, 8, 8)), v1.ToTensor()], 2),
        ([v1.Resize(15, Mode.NEAREST), v1.CenterCrop(9), v1.ToTensor()], 2),
        ([v1.CenterCrop(24), v1.ToTensor(), NORMALIZE], 1),
        ([v1.ToTensor(), torch.sqrt, v1.CenterCrop(8)], None),
        ([NEAREST, v1.ToTensor(), v1.ToPILImage(), edges, v1.ToTensor()], 0),
    ],
)
def test_unknown_steps_run_in_their_places_on_the_type_they_expect(steps, before):
    original = v1.Compose(steps)
    expected, conversion = original(PICTURE), split(original, size=(22, 26))
    assert conversion.dtype == expected.dtype
    assert conversion.is_opaque == (before is None)
    assert conversion.is_opaque or len(conversion.before.steps if conversion.before else ()) == before
    converted = fa.convert(original)
    for found in (converted(PICTURE), applied(conversion, PICTURE)):
        assert found.dtype == expected.dtype and torch.allclose(found, expected, atol=1e-4)


def test_sizes_that_an_unknown_step_leaves_uneven_are_evened_by_what_follows():
    original = v1.Compose([shrink_by_content, NEAREST, v1.ToTensor()])
    expected = torch.stack([original(F.to_pil_image(image)) for image in IMAGES])
    assert torch.allclose(fa.convert(original)(IMAGES), expected)


def test_what_returns_no_image_is_left_whole_or_refused():
    original = v1.Compose([NEAREST, v1.FiveCrop(4)])
    assert split(original).before is original and split(original).is_opaque
    with pytest.raises(ValueError, match="FiveCrop must return one PIL image"):
        fa.convert(original)(IMAGES)


def test_an_edited_policy_is_not_taken_for_the_published_one():
    original = v1.AutoAugment()
    original.policies = [(("Invert", 1.0, None), ("Invert", 0.0, None))]
    assert torch.equal(fa.convert(original)(IMAGES), 255 - IMAGES)


def test_convert_logs_what_it_fused(caplog):
    with caplog.at_level(logging.INFO, "fastaug"):
        fa.convert(v1.Compose([NEAREST, Darker(), v1.ToTensor(), NORMALIZE]))
    assert caplog.messages == ["Fused: Resize, ToTensor, Normalize. Run as it is, on each image: Darker."]


def from_every_generator(image):
    return image * 0 + torch.tensor([random.random(), np.random.rand(), torch.rand(1).item()]).view(3, 1, 1)


def test_foreign_draws_follow_the_sample_and_leave_the_generators_alone():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    images, before = IMAGES / 255, states()
    transform = fa.Compose([fa.RandomHorizontalFlip(), from_every_generator], seed=0)
    whole = transform(images)
    assert states() == before and len(whole[:, :, 0, 0].unique()) == 18
    first, second = (fa.Compose([fa.RandomHorizontalFlip(), from_every_generator], seed=0) for _ in range(2))
    first(images[:2])
    second.load_state_dict(first.state_dict())
    assert torch.equal(pickle.loads(pickle.dumps(second))(images[2:]), whole[2:])


def test_random_apply_calls_a_foreign_step_only_for_the_chosen():
    calls = []
    transform = fa.RandomApply([lambda image: calls.append(1) or 1 - image], 0.5, seed=0)
    transform(IMAGES), calls.clear()
    changed = (transform(IMAGES.repeat(5, 1, 1, 1)) != IMAGES.repeat(5, 1, 1, 1)).flatten(1).any(1)
    assert 0 < len(calls) == changed.sum() < 30


def test_a_member_of_compose_gets_floats_or_else_what_it_accepts():
    expected = torch.stack([F.pil_to_tensor(edges(F.to_pil_image(255 - image))) for image in IMAGES])
    assert torch.equal(fa.Compose([lambda image: 1 - image, edges])(IMAGES), expected)
    assert isinstance(fa.Compose([fa.RandomHorizontalFlip(), edges])(PICTURE), Image.Image)
    assert torch.allclose(
        fa.Compose([torch.sqrt, NORMALIZE])(IMAGES), NORMALIZE((IMAGES / 255).sqrt()), atol=1e-5
    )
    mixed = fa.Compose([fa.Op("invert"), edges, v1.ToTensor(), NORMALIZE])
    assert torch.allclose(mixed(IMAGES), NORMALIZE(expected / 255), atol=1e-5)
    assert mixed(IMAGES[:0], draws=Draws(0, torch.arange(0))).shape == (0, 3, 22, 26)


def test_a_loader_runs_foreign_members_and_resumes_exactly():
    def loader():
        steps = [v1.RandomResizedCrop(8), v1.RandomPerspective(), from_every_generator, fa.RandomErasing()]
        return fa.Loader(
            (IMAGES, torch.arange(6)), 2, True, transform=fa.Compose(steps), seed=0, device="cpu"
        )

    whole, stopped, resumed = [images for images, _ in loader()], loader(), loader()
    next(batches := iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    batches.close()
    assert torch.equal(torch.cat([images for images, _ in resumed]), torch.cat(whole[1:]))


def test_converting_a_function_imports_neither_library():
    code = "import sys, fastaug; fastaug.convert(abs); print({'timm', 'torchvision'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
