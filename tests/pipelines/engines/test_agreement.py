"""With one seed, every pipeline gives the labels and pixels that Pillow and the transforms define."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional as reference

import fastaug as fa
from fastaug.augment.framing import split_framing
from tests.pipelines.samples import (
    RESIZE_TOLERANCE,
    assert_within,
    augmentation,
    encoded,
    everything,
    picture,
    write,
)

SIZES = [(40, 40), (33, 47), (200, 90), (64, 301), (20, 25), (375, 500), (97, 97)]


@pytest.fixture(scope="module", params=["PNG", "JPEG", "photos"])
def mixed(request, tmp_path_factory, real_data):
    """A folder in which each image, of its own size, is a class; and those images as Pillow decodes them."""
    if request.param == "photos":
        files = [path.read_bytes() for path in sorted(real_data("photos").glob("*/*.JPEG"))[::5]]
    else:
        files = [encoded(picture(*size, seed=seed), request.param) for seed, size in enumerate(SIZES)]
    root = write(
        tmp_path_factory.mktemp("mixed"), {f"{i:02}/image.jpg": data for i, data in enumerate(files)}
    )
    return root, [Image.open(path).convert("RGB") for path in sorted(root.glob("*/*"))]


def test_size_is_torchvisions_resize_and_centre_crop(load, pipeline, mixed):
    root, originals = mixed
    images, labels = everything(load(root, 5, size=48))
    expected = [reference.center_crop(reference.resize(image, 48), 48) for image in originals]
    assert labels == list(range(len(originals)))
    assert_within(images, expected, RESIZE_TOLERANCE[pipeline])


def test_a_random_resized_crop_is_pillows_of_the_drawn_box(load, pipeline, mixed):
    (root, originals), crop = mixed, fa.RandomResizedCrop((56, 64))
    loader = load(root, 5, transform=crop, shuffle=True, seed=2)
    batches, expected = [], []
    for images, labels, draws in [*loader.with_draws(), *loader.with_draws()]:
        batches.append((images, labels))
        chosen = [originals[label] for label in labels]
        plan = split_framing(crop)[0].plan(torch.tensor([image.size[::-1] for image in chosen]), draws)
        for image, box in zip(chosen, plan.window.tolist(), strict=True):
            expected.append(reference.resized_crop(image, *box, [56, 64]))
    assert_within(everything(batches)[0], expected, RESIZE_TOLERANCE[pipeline])


@pytest.mark.parametrize("mixer", [None, fa.RMix(num_classes=3)], ids=["plain", "mixed"])
def test_batches_are_what_the_transforms_make_of_the_files(load, numbered, device, mixer):
    paths = sorted(numbered(23).glob("*/*.png"))
    stored = torch.from_numpy(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2).to(device)
    options = {"shuffle": True, "seed": 4, "device": device}
    in_order = fa.Loader((stored, torch.arange(23)), 6, pipeline="resident", **options)
    loader = load(numbered(23), 6, transform=augmentation(), mixer=mixer, **options)
    for (images, labels), (clean, indices, draws) in zip(loader, in_order.with_draws(), strict=True):
        expected = augmentation()(clean, draws=draws), indices // 10
        expected = mixer(*expected, draws=draws) if mixer else expected
        torch.testing.assert_close(labels, expected[1])
        torch.testing.assert_close(images, expected[0], atol=1 / 255, rtol=0)


@pytest.mark.parametrize("interpolation", ["nearest", "bicubic", "random"])
@pytest.mark.parametrize("crops", [False, True])
def test_each_filter_gives_what_it_gives_on_a_single_image(load, mixed, interpolation, crops):
    root, originals = mixed
    resize = (fa.RandomResizedCrop if crops else fa.Resize)(48, interpolation=interpolation)
    transform = fa.Compose([resize, fa.CenterCrop(40)])
    loader = load(root, 1, transform=transform, seed=2, limit=7)
    for images, labels, draws in [*loader.with_draws(), *loader.with_draws()]:
        expected = transform(reference.pil_to_tensor(originals[labels[0]])[None], draws=draws)
        assert_within(everything([(images, labels)])[0], expected.permute(0, 2, 3, 1), (1, 0.01))
