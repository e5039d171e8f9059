"""What one batch asks of a GPU, counted with no GPU: launches and bytes, drawing included.

The CUDA code path runs on the `meta` device. A launch is a Triton kernel, or a torch operator that is neither
a view nor an allocation; on a card a sort or an FFT may be several kernels. Bytes are the sizes of the
tensors that each launch takes and gives, so they ignore caches and what a kernel reads twice or not at all.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from math import prod
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fastaug as fa
from bench.harness.images import CLASSES
from bench.harness.timing import Facts, Figures, Setting
from fastaug.augment.augmix import AUGRMIXAT_OPS
from fastaug.kernels import dispatch
from fastaug.kernels.draws import Draws

BATCH = 128
_SIDES = (32, 224)
_META = torch.device("meta")
_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view"}
Call = Callable[[Tensor, Tensor], Any]  # on images and labels


def _bytes(values: Any) -> int:
    """An expanded tensor counts once."""
    return sum(
        each.itemsize * prod(side for side, stride in zip(each.shape, each.stride(), strict=True) if stride)
        for each in tree_leaves(values)
        if isinstance(each, Tensor) and each.is_meta
    )


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operators: list[str] = []
        self.kernels: list[str] = []
        self.bytes = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operator(*args, **kwargs or {}), operator.overloadpacket.__name__
        if _bytes(result) and not operator.is_view and name not in _NO_KERNEL:
            self.operators.append(name)
            self.bytes += _bytes((args, kwargs, result))
        return result

    def launch(self, kernel: Any, *arguments: Any, **options: Any) -> None:
        self.kernels.append(kernel.fn.__name__)
        self.bytes += _bytes(arguments)


@contextmanager
def _meta_as_cuda(tally: Tally) -> Iterator[None]:
    """Choose Triton, as a card would, and tally its launches in place of running them."""
    default = dispatch.default_backend
    with ExitStack() as stack:
        stack.enter_context(patch("fastaug.kernels.triton.backend.check_device"))
        stack.enter_context(
            patch("triton.KernelInterface.__getitem__", lambda kernel, grid: partial(tally.launch, kernel))
        )
        for name, module in list(sys.modules.items()):
            if name.startswith("fastaug.") and vars(module).get("default_backend") is default:
                stack.enter_context(patch.object(module, "default_backend", lambda device: "triton"))
        stack.enter_context(tally)
        yield


def count(call: Call, images: Tensor) -> tuple[Tally, Any]:
    """The tally and the result of a second call, since the first copies tables to the device."""
    labels = torch.empty(len(images), dtype=torch.int64, device=_META)
    for tally in (Tally(), Tally()):
        with _meta_as_cuda(tally):
            result = call(images, labels)
    return tally, result


def _transform(members: list, backend: str) -> Call:
    transform = fa.Compose(members, backend=backend)
    return lambda images, labels: transform(images)


def _mixer(kind: Callable[..., Call], backend: str) -> Call:
    return kind(CLASSES, backend=backend)


def _simsiam(side: int) -> list:
    return [
        fa.RandomResizedCrop(side, scale=(0.2, 1.0)),
        fa.RandomHorizontalFlip(),
        fa.RandomApply([fa.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        fa.RandomGrayscale(0.2),
        *([fa.RandomApply([fa.GaussianBlur(23)], 0.5)] if side >= 224 else []),
    ]


def _augrmixat(backend: str) -> Call:
    """As in a training step, which hands both the same draws. The attack's view is not made here."""
    augment, mixer = fa.AugMix(ops=AUGRMIXAT_OPS, backend=backend), fa.RMix(CLASSES, backend=backend)
    draws = Draws(0, torch.arange(BATCH, device=_META))
    return lambda images, labels: mixer((images, augment(images, draws=draws), images), labels, draws=draws)


def cases(side: int) -> Iterator[tuple[str, Callable[[str], Call], torch.dtype, int]]:
    """A name, what makes the call for a back end, the images' dtype, and how many batches must be read."""
    transforms: dict[str, list] = {
        "Crop and flip": [fa.RandomCrop(side, padding=side // 8), fa.RandomHorizontalFlip()],
        "AugMix": [fa.AugMix()],
        "RandAugment": [fa.RandAugment()],
        "SimSiam's view": _simsiam(side),
        "RandomResizedCrop": [fa.RandomResizedCrop(side)],
    }
    for name, members in transforms.items():
        yield name, partial(_transform, members), torch.uint8, 1
    for mixer in (fa.Mixup, fa.CutMix, fa.ResizeMix, fa.FMix, fa.RMix):
        yield mixer.__name__, partial(_mixer, mixer), torch.float32, 1
    yield "AugMix plus RMix on three views", _augrmixat, torch.float32, 2


def rows(setting: Setting) -> Iterator[Figures]:
    if find_spec("triton") is None:
        return
    for side in _SIDES:
        for name, build, dtype, reads in cases(side):
            images = torch.empty(BATCH, side, side, 3, dtype=dtype, device=_META).permute(0, 3, 1, 2)
            ours, result = count(build("triton"), images)
            facts: Facts = {
                "Launches": len(ours.operators) + len(ours.kernels),
                "Of them Triton's": len(ours.kernels),
                "MB": ours.bytes / 1e6,
                "Least MB": (reads * _bytes(images) + _bytes(result)) / 1e6,
            }
            if find_spec("kornia"):
                theirs, _ = count(build("kornia"), images)
                facts["Kornia back end, launches"] = len(theirs.operators) + len(theirs.kernels)
                facts["Kornia back end, MB"] = theirs.bytes / 1e6
            line = f"{name}, {side}x{side}, {str(dtype).removeprefix('torch.')}"
            yield Figures(f"Launches and bytes on a GPU for a batch of {BATCH}, counted", line, facts)
