import random
import sys

import numpy as np
import pytest
import torch

import fastaug as fa
from fastaug.evaluation import describe
from fastaug.evaluation.measures.corruptions_generated import _corrupted, corrupted
from fastaug.evaluation.measures.corruptions_published import _CIFAR_CLASSES
from fastaug.evaluation.results import CORRUPTIONS
from fastaug.evaluation.samples import Chunk
from tests.evaluation.problems import Linear, problem, save_folders

CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
ONLY = {"measures": []}


def noisy(images, level):
    """Five severities, one after the other."""
    images = images.repeat(5, 1, 1, 1)
    severity = torch.arange(1, 6).repeat_interleave(len(images) // 5).view(-1, 1, 1, 1)
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(level))
    return (images + level * severity * noise).clamp(0, 255).byte()


def error(model, images, labels):
    return (model(images.contiguous() / 255).argmax(1) != labels.repeat(5)).double().mean().item()


def save_cifar_c(folder, images, labels, types=CORRUPTIONS):
    folder.mkdir()
    np.save(folder / "labels.npy", labels.repeat(5).numpy().astype(np.uint8))
    sets = {name: noisy(images, 5 + 3 * number) for number, name in enumerate(types)}
    for name, stack in sets.items():
        np.save(folder / f"{name}.npy", stack.permute(0, 2, 3, 1).contiguous().numpy())
    return sets


def test_cifar_c_gives_the_errors_of_a_plain_loop(tmp_path):
    images, labels, patterns = problem(30, classes=10)
    model, sets = Linear(patterns), save_cifar_c(tmp_path / "CIFAR-10-C", images, labels)
    result = fa.evaluate(model, (images, labels), corruptions=tmp_path, batch_size=16, **ONLY)
    (found,) = result.corruptions
    expected = {name: error(model, stack, labels) for name, stack in sets.items()}
    assert len(set(expected.values())) > 10
    assert {name: score.error for name, score in found.types.items()} == pytest.approx(expected)
    assert result["mce"] == pytest.approx(np.mean(list(expected.values())))
    assert (found.source, found.generated, found.mean.samples) == ("CIFAR-10-C", False, 30)
    assert "mCE of 19 types" in describe(result)


@pytest.mark.parametrize(
    "names",
    [CIFAR10, [name.title() for name in CIFAR10], list("0123456789"), _CIFAR_CLASSES[100].split()],
    ids=["cifar10", "capitals", "numbers", "cifar100"],
)
def test_cifar_c_labels_follow_the_models_class_order(tmp_path, names):
    images, labels, patterns = problem(len(names), classes=len(names))
    sets = save_cifar_c(tmp_path / "C", images, labels, ["fog"])
    order = random.Random(0).sample(range(len(names)), len(names))
    clean = images, np.array(names)[labels]
    result = fa.evaluate(
        Linear(patterns[order]), clean, classes=[names[i] for i in order], corruptions=tmp_path / "C", **ONLY
    )
    assert result["mce"] == pytest.approx(error(Linear(patterns), sets["fog"], labels))
    assert result["mce"] < 0.6


@pytest.mark.parametrize("count", [10, 100])
def test_cifars_class_names_are_complete_and_in_its_alphabetical_order(count):
    names = _CIFAR_CLASSES[count].split()
    assert names == sorted(set(names)) and len(names) == count


def test_tiny_imagenet_c_is_matched_by_class_name_and_can_be_limited(tmp_path):
    images, labels, patterns = problem(8)
    names, folder = ["n03", "n01", "n04", "n02"], tmp_path / "Tiny-ImageNet-C"
    sets = {"snow": noisy(images, 10), "contrast": noisy(images, 60)}
    for name, stack in sets.items():
        for severity, part in enumerate(stack.chunk(5), 1):
            save_folders(folder / name / str(severity), part, labels, names)
    model, options = Linear(patterns), {"classes": names, "corruptions": folder, **ONLY}
    (found,) = fa.evaluate(model, (images, labels), **options).corruptions
    expected = {name: error(model, stack, labels) for name, stack in sets.items()}
    assert {name: score.error for name, score in found.types.items()} == pytest.approx(expected)
    assert fa.evaluate(model, (images, labels), limit=4, **options).corruptions[0].mean.samples == 4
    with pytest.raises(ValueError, match=r"not among .* n04"):
        fa.evaluate(model, (images, labels), **options | {"classes": ["n03", "n01", "cat", "n02"]})
    (folder / "contrast" / "4").rename(folder / "contrast" / "four")
    with pytest.raises(FileNotFoundError, match="contrast has no folder for severity 4"):
        fa.evaluate(model, (images, labels), **options)


def _truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: _truncate(folder / "fog.npy"), "fog.npy"),
        (lambda folder: np.save(folder / "fog.npy", np.zeros((10, 8, 8, 3), np.uint8)), "at 5 severities"),
        (lambda folder: np.save(folder / "snow.npy", np.zeros((50, 9, 9, 3), np.uint8)), "the clean ones"),
        (lambda folder: np.save(folder / "labels.npy", np.arange(50)), "has 50 classes"),
        (lambda folder: np.save(folder / "labels.npy", np.array([{}] * 50)), "labels.npy"),
        (lambda folder: (folder / "labels.npy").unlink(), "expected labels.npy"),
        (lambda folder: folder.rename(folder.with_name("gone")), "does not exist"),
    ],
)
def test_a_faulty_set_is_refused_before_any_work(tmp_path, spoil, message):
    images, labels, patterns = problem(10, classes=10)
    save_cifar_c(tmp_path / "C", images, labels, ["snow", "fog"])
    spoil(tmp_path / "C")
    model = Linear(patterns)
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises((OSError, ValueError), match=message):
        fa.evaluate(model, (images, labels), corruptions=tmp_path / "C")


def test_class_names_that_are_not_all_cifars(tmp_path, caplog):
    images, labels, patterns = problem(10, classes=10)
    sets = save_cifar_c(tmp_path / "C", images, labels, ["fog"])
    arguments, options = (Linear(patterns), (images, labels)), {"corruptions": tmp_path / "C", **ONLY}
    with pytest.raises(ValueError, match="none called airplane, automobile"):
        fa.evaluate(*arguments, classes=["plane", "car", *CIFAR10[2:]], **options)
    result = fa.evaluate(*arguments, classes=list("abcdefghij"), **options)
    assert result["mce"] == pytest.approx(error(Linear(patterns), sets["fog"], labels))
    assert "taken as the model's own" in caplog.text


def test_generated_corruptions_are_labelled_and_match_the_library(extra):
    library = extra("imagecorruptions")
    images, labels, patterns = problem(4, side=32)
    model, state = Linear(patterns), np.random.get_state()[1].copy()
    result = fa.evaluate(model, (images, labels), corruptions="generated", **ONLY)
    assert np.array_equal(np.random.get_state()[1], state)
    (found,) = result.corruptions
    assert found.generated and set(found.types) == set(library.get_corruption_names("all"))
    assert "imagecorruptions-imaug" in describe(result) and "CIFAR" not in describe(result)
    pictures = images.permute(0, 2, 3, 1).numpy()
    for name in (
        "defocus_blur",
        "zoom_blur",
        "contrast",
        "pixelate",
        "jpeg_compression",
    ):  # these draw nothing
        stack = np.stack(
            [library.corrupt(each, severity, name) for severity in range(1, 6) for each in pictures]
        )
        expected = error(model, torch.from_numpy(stack).permute(0, 3, 1, 2), labels)
        assert found.types[name].error == pytest.approx(expected)
    assert result["mce"] > 0


@pytest.mark.parametrize("channels", [1, 3])
def test_each_generated_image_depends_only_on_its_id_and_the_seed(extra, channels):
    extra("imagecorruptions")
    images, labels, _ = problem(2, side=32, channels=channels)
    batch, random_types = Chunk(images / 255, labels, torch.arange(2)), []
    for name in CORRUPTIONS:
        both = corrupted(batch, name, 3, seed=0)
        assert both.shape == images.shape
        assert torch.equal(both[1:], corrupted(batch.rows(slice(1, 2)), name, 3, seed=0)), name
        random_types += [name] * (not torch.equal(both, corrupted(batch, name, 3, seed=1)))
    assert {"gaussian_noise", "impulse_noise", "glass_blur", "frost"} <= set(random_types)


def test_spatter_that_misses_an_image_leaves_it_alone(extra):
    extra("imagecorruptions")
    grey = np.full((32, 32, 3), 100, np.uint8)
    results = [_corrupted(grey, "spatter", 1, seed) for seed in range(40)]
    assert min(image.min() for image in results) >= 99  # water only brightens
    assert 0 < sum(np.array_equal(image, grey) for image in results) < 40


def test_small_images_cannot_be_corrupted(extra):
    extra("imagecorruptions")
    with pytest.raises(ValueError, match="32x32 or more, not 8x8"):
        fa.evaluate(Linear(), problem(4)[:2], corruptions="generated")


@pytest.mark.parametrize(
    ("module", "options", "extra_name"),
    [
        ("imagecorruptions", {"corruptions": "generated"}, "corruptions"),
        ("pyautoattack", {"measures": ["autoattack"]}, "autoattack"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, options, extra_name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install .*{extra_name}"):
        fa.evaluate(Linear(), problem(4)[:2], **options)
