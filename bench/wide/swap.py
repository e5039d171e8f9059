"""The user's own Dataset and transform, with only `DataLoader` changed to `fa.Loader`."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import simplejpeg  # type: ignore[import-untyped]
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import fastaug as fa
from bench.harness.corpora import Corpus, mosaic
from bench.harness.timing import Figures, Row, Setting, compared, percent, race, speeds
from bench.peers.loaders import epochs
from fastaug.common.extras import is_installed
from fastaug.pipelines.sources.folders import images_under

_BATCH, _BATCHES_PER_THREAD = 64, 8
_LARGE_SIZE, _LARGE_FILES, _LARGE_BATCH = (3000, 4000), 4, 4
_MODEL, _PRETRAINED, _TURNS = "resnet18.a1_in1k", True, 3
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_RECIPE_TARGET, _USUAL_TARGET, _LARGE_TARGET, _CHANGED_SHARE = 3.0, 2.0, 1.25, 0.01
_STANDARD_ERRORS, _REDUCED_LEVELS = 5, 0.5


def _ending(*steps: Any) -> transforms.Compose:
    return transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(_MEAN, _STD)])


def _recipes() -> Iterator[tuple[str, Any, float]]:
    """A name, the transform and its target."""
    if is_installed("timm"):
        from timm.data import create_transform

        policy = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        theirs = create_transform(224, is_training=True, interpolation="bicubic", **policy)
        yield "timm's training recipe", theirs, _RECIPE_TARGET
    crop = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
    trivial = transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR)
    theirs = transforms.Compose([_ending(*crop, trivial), transforms.RandomErasing(0.1)])
    yield "torchvision's training recipe", theirs, _RECIPE_TARGET
    yield "ColorJitter with a hue", _ending(*crop, transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)), _USUAL_TARGET
    yield "torchvision's AugMix", _ending(*crop, transforms.AugMix()), _USUAL_TARGET


class _Own(Dataset):
    """As users write one."""

    def __init__(self, paths: list[str], transform: Callable[[Image.Image], Tensor]) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index % 10


def _ours(dataset: ImageFolder, batch_size: int, setting: Setting) -> fa.Loader:
    """It streams, so that every epoch decodes every file, as with data that is too large to keep."""
    threads = torch.get_num_threads()
    return fa.Loader(
        dataset, batch_size, num_workers=threads, pipeline="stream", seed=0, device=setting.device
    )


def _theirs(dataset: Dataset, batch_size: int, setting: Setting) -> DataLoader:
    return DataLoader(
        dataset, batch_size, num_workers=torch.get_num_threads(), persistent_workers=True,
        pin_memory=setting.device.type == "cuda", generator=torch.Generator().manual_seed(0),
    )  # fmt: skip


def _traits(loader: Iterable[Any]) -> Tensor:
    """For each image of an epoch: its label, colour, contrast, sharpness, and share of zeros."""
    rows = []
    for images, labels in loader:
        flat, edges = images.flatten(1), images.diff().abs().flatten(1)
        columns = (*images.mean((2, 3)).T, flat.std(1), edges.mean(1), (flat == 0).float().mean(1))
        rows.append(torch.stack([labels.cpu(), *(column.cpu() for column in columns)], 1))
    return torch.cat(rows)


def _check_alike(name: str, ours: fa.Loader, theirs: DataLoader) -> None:
    """The draws differ, so what each image looks like must agree on average."""
    gaps = _traits(ours) - _traits(theirs)
    allowed = _STANDARD_ERRORS * gaps.std(0) / len(gaps) ** 0.5
    if gaps[:, 0].any() or (gaps.mean(0).abs() > allowed).any():
        raise AssertionError(f"{name}: the images differ from DataLoader's by {gaps.mean(0).tolist()}")


def _bare_decoding(paths: list[str]) -> int:
    def decode(path: str) -> None:
        simplejpeg.decode_jpeg(Path(path).read_bytes())

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return len(list(pool.map(decode, paths)))


def _recipe_row(recipe: str, transform: Any, target: float, corpus: Corpus, setting: Setting) -> Row:
    dataset, name = ImageFolder(corpus.folder, transform), f"{recipe}, photographs to 224"
    ours, theirs = _ours(dataset, _BATCH, setting), _theirs(dataset, _BATCH, setting)
    works = [
        epochs(ours, setting.device),
        epochs(theirs, setting.device),
        partial(_bare_decoding, corpus.paths),
    ]
    mine, peer, bare = speeds(works, setting.seconds, setting.device)
    _check_alike(name, ours, theirs)
    ceiling = f"{bare.images_per_s / peer.images_per_s:.1f}x"
    return replace(compared(name, mine, {"DataLoader": peer}, target), facts={"Decoding alone": ceiling})


def _own_row(name: str, dataset: _Own, target: float, setting: Setting) -> Row:
    ours = fa.Loader(
        dataset, _BATCH, num_workers=torch.get_num_threads(), persistent_workers=True, seed=0,
        device=setting.device,
    )  # fmt: skip
    theirs, name = _theirs(dataset, _BATCH, setting), f"A Dataset's own `__getitem__`, {name}"
    peers, check = {"DataLoader": epochs(theirs, setting.device)}, partial(_check_alike, name, ours, theirs)
    return race(name, epochs(ours, setting.device), peers, setting, check=check, target=target)


def _own_rows(photos: Corpus, setting: Setting) -> Iterator[Row]:
    recipe, transform, _ = next(_recipes())
    yield _own_row(recipe, _Own(photos.paths, transform), _USUAL_TARGET, setting)
    small = list(islice(images_under(setting.data / "cifar10-jpeg"), 8 * len(photos.paths)))
    steps = _ending(transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.RandAugment())
    yield _own_row("RandAugment at 32x32", _Own(small, steps), _USUAL_TARGET, setting)
    yield _own_row("nothing that can be fused", _Own(photos.paths, partial(transform)), 1.0, setting)


def _changed_predictions(photos: list[str], folder: Path, setting: Setting) -> Figures:
    import timm

    model = timm.create_model(_MODEL, pretrained=_PRETRAINED).eval().to(setting.device)
    (folder / "class").mkdir(parents=True)
    for number, path in enumerate(photos):
        for turn in range(_TURNS):  # the model is less sure of a turned photograph, which is the harder test
            turned = Image.open(path).convert("RGB").rotate(90 * turn, expand=True)
            turned.save(folder / f"class/{number}-{turn}.jpg", quality=95)
    dataset = ImageFolder(folder, timm.data.create_transform(**timm.data.resolve_model_data_config(model)))
    changed, worst = 0, 0.0
    with torch.inference_mode():
        for (images, _), (expected, _) in zip(
            _ours(dataset, 16, setting), DataLoader(dataset, 16), strict=True
        ):
            expected = expected.to(setting.device)
            changed += int((model(images).argmax(1) != model(expected).argmax(1)).sum())
            worst = max(worst, _levels_apart(images, expected))
    if worst > _REDUCED_LEVELS:
        raise AssertionError(f"an image is {worst:.3g} levels from that of timm's evaluation transform")
    facts = {"Images": len(dataset), "Changed": percent(changed / len(dataset), most=_CHANGED_SHARE)}
    return Figures("Predictions under timm's evaluation transform", f"timm/{_MODEL}", {**facts})


def _levels_apart(images: Tensor, expected: Tensor) -> float:
    """The mean difference of the normalised image that differs most."""
    levels = (images.cpu() - expected.cpu()).abs().mean((2, 3)) * torch.tensor(_STD) * 255
    return levels.mean(1).max().item()


def _drafted(path: str) -> Image.Image:
    """At the smallest scale that leaves enough pixels, which is far less exact than ours."""
    image = Image.open(path)
    image.draft("RGB", (256, 256))
    return image.convert("RGB")


def _large_row(kind: str, make: Callable[[int], Image.Image], scratch: Path, setting: Setting) -> Row:
    files = [str(scratch / f"{kind}-{number}.jpg") for number in range(_LARGE_FILES)]
    for number, file in enumerate(files):
        make(number).save(file, quality=90)
    count = _LARGE_BATCH * _BATCHES_PER_THREAD * torch.get_num_threads()
    folder, name = Corpus(files, count, scratch / kind).folder, f"12 megapixels to 224, {kind}"
    dataset = ImageFolder(folder, _ending(transforms.Resize(256), transforms.CenterCrop(224)))
    ours = _ours(dataset, _LARGE_BATCH, setting)
    theirs = _theirs(ImageFolder(folder, dataset.transform, loader=_drafted), _LARGE_BATCH, setting)

    def check() -> None:
        expected, _ = next(iter(DataLoader(dataset, _LARGE_BATCH)))
        if (levels := _levels_apart(next(iter(ours))[0], expected)) > _REDUCED_LEVELS:
            raise AssertionError(f"{name}: an image is {levels:.3g} levels from Pillow's full decode")

    peers = {"DataLoader, Pillow with draft": epochs(theirs, setting.device)}
    return race(
        name, epochs(ours, setting.device), peers, setting, check=check, target=_LARGE_TARGET, warm_up=0
    )


def rows(setting: Setting) -> Iterator[Row | Figures]:
    if not (root := setting.data / "photos").is_dir():
        return
    photos = list(images_under(root))

    def enlarged(number: int) -> Image.Image:
        return Image.open(photos[number]).convert("RGB").resize(_LARGE_SIZE[::-1])

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        corpus = Corpus(photos, _BATCH * _BATCHES_PER_THREAD * torch.get_num_threads(), scratch / "photos")
        for recipe in _recipes():
            yield _recipe_row(*recipe, corpus, setting)
        yield from _own_rows(corpus, setting)
        yield _large_row("fine detail throughout", partial(mosaic, root, _LARGE_SIZE), scratch, setting)
        yield _large_row("smooth", enlarged, scratch, setting)
        if is_installed("timm"):
            yield _changed_predictions(photos, scratch / "turned", setting)
