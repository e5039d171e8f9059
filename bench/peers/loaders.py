"""DataLoader, DALI and FFCV, each set up as its own examples are. A piece of work is one whole epoch."""

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stderr
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from bench.harness.timing import Work, on_threads

PADDING = 4
_AHEAD = 2  # batches, which is the default of DALI and of fastaug
Graph = Callable[[str], tuple[Any, Any]]  # from the decoder's device to DALI's images and labels


class InMemory(Dataset):
    """As torchvision keeps CIFAR."""

    def __init__(self, images: np.ndarray, labels: Sequence[int], transform: Any = None) -> None:
        self.images, self.labels, self.transform = images, labels, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = Image.fromarray(self.images[index])
        return self.transform(image) if self.transform else image, self.labels[index]


def epochs(
    loader: Iterable[Sequence[Tensor]], device: torch.device, dtype: torch.dtype | None = None
) -> Work:
    """Levels travel as bytes, and become floats a batch at a time."""
    images = None  # as in a training loop, the last batch lives on into the next epoch

    def work() -> int:
        nonlocal images
        count = 0
        for batch, _ in loader:
            images = batch.to(device, non_blocking=True)
            count += len(images if dtype in (None, images.dtype) else images.to(dtype).div_(255))
        return count

    return work


def data_loader(dataset: Dataset, batch_size: int, device: torch.device) -> DataLoader:
    """Single images are faster without workers, which hand each batch over through shared memory."""
    workers = torch.get_num_threads() if batch_size > 1 else 0
    return DataLoader(
        dataset, batch_size, shuffle=True, num_workers=workers, persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
    )  # fmt: skip


def torchvision_stages(side: int, resized: bool, augmix: bool = False) -> Any:
    """Crop, flip and, if asked for, timm's AugMix, from a PIL image to uint8."""
    from torchvision import transforms

    crop = transforms.RandomResizedCrop(side) if resized else transforms.RandomCrop(side, PADDING)
    policy = []
    if augmix:
        from timm.data.auto_augment import augment_and_mix_transform

        options = {"interpolation": Image.Resampling.BILINEAR, "translate_pct": 0.3, "img_mean": (0, 0, 0)}
        policy = [augment_and_mix_transform("augmix-m3-w3", options | {"translate_const": side // 3})]
    return transforms.Compose([crop, transforms.RandomHorizontalFlip(), *policy, transforms.PILToTensor()])


def dali_pipeline(graph: Graph, batch_size: int, device: torch.device) -> Any:
    from nvidia.dali import Pipeline

    place, device_id = ("mixed", device.index or 0) if device.type == "cuda" else ("cpu", None)
    pipeline = Pipeline(batch_size, torch.get_num_threads(), device_id, seed=0, prefetch_queue_depth=1)
    with pipeline:
        pipeline.set_outputs(*graph(place))
    return pipeline


def from_dali(outputs: Sequence[Any]) -> list[Tensor]:
    """Uncopied, as by DALI's iterator."""
    from nvidia.dali.plugin.pytorch.torch_utils import to_torch_tensor

    return [to_torch_tensor(output.as_tensor(), copy=False) for output in outputs]


def dali_epochs(graph: Graph, count: int, batch_size: int, device: torch.device) -> Work:
    pipeline, batches = dali_pipeline(graph, batch_size, device), count // batch_size

    def work() -> int:
        for step in range(batches + _AHEAD):
            if step < batches:
                pipeline.schedule_run()
            if step >= _AHEAD:
                from_dali(pipeline.outputs())
        return batches * batch_size

    return work


def dali_crop_and_flip(source: Any, batch_size: int, side: int, resized: bool, dtype: torch.dtype) -> Graph:
    """For a folder, a shard, or (images, labels)."""
    from nvidia.dali import fn, types

    def read(place: str) -> tuple[Any, Any]:
        if isinstance(source, tuple):
            order = cycle(np.random.default_rng(0).permutation(len(source[1])).reshape(-1, batch_size))
            batches = ([part[rows] for part in source] for rows in order)
            images, labels = fn.external_source(batches, num_outputs=2, layout=["HWC", ""])
            return images if place == "cpu" else images.gpu(), labels
        if source.is_dir():
            files, labels = fn.readers.file(file_root=str(source), shuffle_after_epoch=True)
        else:
            files, labels = fn.readers.webdataset(paths=str(source), ext=["jpg", "cls"], random_shuffle=True)
        return (fn.decoders.image_random_crop if resized else fn.decoders.image)(files, device=place), labels

    def graph(place: str) -> tuple[Any, Any]:
        (images, labels), flip = read(place), fn.random.coin_flip()
        if resized:
            images = fn.resize(images, size=[side, side])
        else:
            corner = fn.random.uniform(values=list(range(-PADDING, PADDING + 1)), shape=2, dtype=types.INT32)
            images = fn.slice(images, start=corner, shape=[side] * 2, axes=[0, 1], out_of_bounds_policy="pad")
        if dtype == torch.uint8:
            return fn.flip(images, horizontal=flip), labels
        return fn.crop_mirror_normalize(images, mirror=flip, std=255.0, output_layout="HWC"), labels

    return graph


def import_ffcv() -> None:
    """FFCV would set torch's thread count."""
    with on_threads(torch.get_num_threads()):
        import ffcv  # noqa: F401
    from fastaug.kernels.numba.runtime.ffcv_guard import guard_if_imported

    guard_if_imported()


def ffcv_crop_and_flip(side: int, resized: bool) -> list[Any]:
    import_ffcv()
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
    from ffcv.transforms import RandomHorizontalFlip, RandomTranslate

    if resized:
        return [RandomResizedCropRGBImageDecoder((side, side)), RandomHorizontalFlip()]
    return [SimpleRGBImageDecoder(), RandomHorizontalFlip(), RandomTranslate(PADDING)]


def ffcv_loader(path: Path, batch_size: int, stages: list[Any], device: torch.device) -> Any:
    from ffcv.fields.decoders import IntDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import Squeeze, ToDevice, ToTensor, ToTorchImage

    def sent() -> list[Any]:
        return [ToTensor(), *([ToDevice(device)] if device.type == "cuda" else [])]

    pipelines = {"image": [*stages, *sent(), ToTorchImage()], "label": [IntDecoder(), *sent(), Squeeze()]}
    threads = torch.get_num_threads()
    return Loader(
        str(path), batch_size, threads, order=OrderOption.RANDOM, pipelines=pipelines, drop_last=False
    )


def ffcv_writer(dataset: Any, path: Path, mode: str) -> Work:
    import_ffcv()
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    def work() -> int:
        fields = {"image": RGBImageField(write_mode=mode), "label": IntField()}
        with redirect_stderr(io.StringIO()):  # its progress bar
            DatasetWriter(str(path), fields, num_workers=torch.get_num_threads()).from_indexed_dataset(
                dataset
            )
        return len(dataset)

    return work
