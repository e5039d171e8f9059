"""Policy files: both shapes against Pillow, the ways that people type them, and mistakes."""

import json
import pickle
from itertools import product

import pytest
import torch
from PIL import ImageOps

import fastaug as fa
from tests.augment.outcomes import IMAGE, PICTURE, assert_drawn_from, odds, ours
from tests.kernels.reference import pillow_op

GREY = (125, 123, 114)
SUB_POLICIES = [[["ShearX", 0.3, 0.9], ["AutoContrast", 1, None]], [["Posterize", 0.5, 0.25]]]
CLEAN = json.dumps({"sub_policies": SUB_POLICIES}, indent=1)


@pytest.fixture
def load(tmp_path):
    def written(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / "policy.json").write_bytes(text.encode() if isinstance(text, str) else text)
        return fa.load_policy(tmp_path / "policy.json", seed=0)

    return written


def test_sub_policies_are_equally_likely_and_their_ops_independent(load):
    sheared = [(pillow_op(PICTURE, "shear_x", shear), 0.15) for shear in (0.24, -0.24)]
    first = [(ImageOps.autocontrast(picture), weight) for picture, weight in [*sheared, (PICTURE, 0.7)]]
    assert_drawn_from(
        load(CLEAN), odds([*first, (ImageOps.posterize(PICTURE, 5), 0.5), (PICTURE, 0.5)]), 3000
    )


def test_each_layer_gives_one_op_at_its_odds(load):
    layers = [[["Solarize", 0.3, 6], ["Equalize", 0], ["RandFlip", 0.7]], [["Brightness", 1, 3]]]
    first = [(ImageOps.solarize(PICTURE, 128), 0.3), (ImageOps.mirror(PICTURE), 0.35), (PICTURE, 0.35)]
    expected = odds((pillow_op(picture, "brightness", 0.55), weight) for picture, weight in first)
    assert_drawn_from(load({"max_level": 12, "layers": layers}), expected, 3000)


@pytest.mark.parametrize(
    ("op", "level", "name", "magnitudes"),
    [
        ("TranslateX", 0.8, "translate_x", (0.27 * 26, -0.27 * 26)),
        ("TranslateY", 0, "translate_y", (0.45 * 22, -0.45 * 22)),
        ("TranslateYAbs", 0.3, "translate_y", (3, -3)),
        ("Rotate", 0.75, "rotate", (15, -15)),
        ("Posterize2", 0.5, "posterize", (2,)),
        ("Sharpness", 1, "sharpness", (1.9,)),
    ],
)
def test_levels_have_fast_autoaugments_ranges(load, op, level, name, magnitudes):
    expected = odds((pillow_op(PICTURE, name, each, fill=(1, 2, 3)), 1) for each in magnitudes)
    assert_drawn_from(load({"fill": [1, 2, 3], "sub_policies": [[[op, 1, level]]]}), expected, 200)


def test_a_padded_crop_takes_every_offset(load):
    padded = ImageOps.expand(PICTURE, 4, GREY)
    crops = (padded.crop((x, y, x + 26, y + 22)) for x, y in product(range(9), repeat=2))
    assert_drawn_from(load([[["RandCrop", 1]]]), odds((crop, 1) for crop in crops), 3000)


@pytest.mark.parametrize(("op", "side"), [("RandCutout", 16), ("Cutout", 5)])
def test_a_cutout_centres_on_every_pixel_and_later_ops_see_it(load, op, side):
    def cut(left, top):
        picture = PICTURE.copy()
        picture.paste(GREY, (left, top, left + side, top + side))
        return ImageOps.invert(picture)

    expected = odds((cut(x - side // 2, y - side // 2), 1) for x, y in product(range(26), range(22)))
    assert_drawn_from(load([[[op, 1, 1], ["invert", 1]]]), expected)


TYPED = {
    "snake case": CLEAN.replace("ShearX", "shear_x").replace("AutoContrast", "auto_contrast"),
    "other cases": CLEAN.replace("ShearX", " shear-X ").replace("sub_policies", "SubPolicies"),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "powershell": CLEAN.encode("utf-16"),
    "a bare list": SUB_POLICIES,
    "objects": [
        [dict(zip(("op", "Probability", "level"), entry, strict=True)) for entry in chain]
        for chain in SUB_POLICIES
    ],
}


@pytest.mark.parametrize("form", TYPED)
def test_files_as_people_type_them_load_the_same(load, form):
    assert ours(load(TYPED[form]), 50) == ours(load(CLEAN), 50)


GOOD = ["Invert", 0.5]
MISTAKES = {
    r'sub-policy 2, entry 2 \["SheerX", 1, 0\]: unknown op .* did you mean shear_x': [
        [GOOD],
        [GOOD, ["SheerX", 1, 0]],
    ],
    "layer 1, entry 2 .*probability must be between 0 and 1, not 50": {"layers": [[GOOD, ["Flip", 50]]]},
    'sub-policy 1, entry 1 .*at most 1; .* set "max_level"': [[["Rotate", 1, 7]]],
    "entry 1 .*level is missing": [[["Rotate", 1]]],
    "entry 1 .*number without quotes": [[["Rotate", "0,5", 1]]],
    "entry 1 .*must be finite": '[[["Rotate", 1, NaN]]]',
    "entry 1 .*too large": [[["Rotate", 1, 10**400]]],
    "entry 1 .*unknown key 'magnitude'": [[{"op": "Rotate", "probability": 1, "magnitude": 1}]],
    r'sub-policy 1, entry 1 "Invert": an entry is \[op': [GOOD],
    "layer 2: its probabilities must sum to 1, not 0.5": {"layers": [[GOOD, GOOD], [GOOD]]},
    "layer 1: expected a list of entries": {"layers": [[]]},
    "expected a list of sub-policies": [],
    "101 entries, and the limit is 100": [[GOOD] * 101],
    'either "sub_policies" or "layers"': {"layers": [[GOOD, GOOD]], "sub_policies": [[GOOD]]},
    "'layers' appears twice": '{"layers": [], "layers": []}',
    "not JSON at line 2, column 3": '[[["Invert", 1]\n  ["Flip", 1]]]',
    "not JSON in UTF-8": b"\x93NUMPY",
    "not JSON in UTF-8: .*while decoding a JSON array": "[" * 100_000,
    "at most 4 MiB": " " * (5 << 20),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_with_its_file_and_entry(load, message):
    with pytest.raises(ValueError, match=rf"policy\.json: .*{message}") as caught:
        load(MISTAKES[message])
    assert "\n" not in str(caught.value)


def test_a_loaded_policy_pickles_and_reads_no_device(load):
    policy = load([[["RandCrop", 1], ["Cutout", 0.5, 1], ["TranslateX", 1, 0.2]]])
    assert torch.equal(pickle.loads(pickle.dumps(policy))(IMAGE), policy(IMAGE))
    assert policy(IMAGE.to("meta")).shape == IMAGE.shape
