"""The DALI back end: each plan is one run of a graph of DALI operators, on the CPU or a CUDA device.

DALI takes most parameters from the host, so on a GPU a call waits for its plan and cannot be captured.
"""

from functools import partial
from typing import Any

import torch
from nvidia.dali import fn
from torch import Tensor

from fastaug.kernels.dali.graph import Graph, Node, Scope, Shelf, to_torch
from fastaug.kernels.dali.stages import AnyPlan, Images, apply, structure
from fastaug.kernels.dali.support import check_supported
from fastaug.kernels.plan import MixPlan, moved

_shelf = Shelf(8)


def check_device(device: torch.device) -> None:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"the dali backend runs on the CPU or a CUDA device, but the images are on {device}")


def define(levels: bool, scope: Scope[tuple[AnyPlan, Any]]) -> Node:
    """The graph for a plan and (N, H, W, C) images. `levels` asks for a uint8 result."""
    example = scope.feed()[1]
    _, height, width, channels = example.shape
    node = fn.external_source(lambda: scope.feed()[1], device=scope.device, layout="HWC")
    images = Images(node, (height, width, channels), example.itemsize == 1)
    return apply(scope.part(lambda feed: feed[0]), images, levels).node


def execute(plan: AnyPlan, images: Tensor, index: Tensor | None, out: Tensor) -> None:
    check_supported(plan)
    pixels = (images if index is None else images[index]).detach().permute(0, 2, 3, 1)
    pixels = (pixels if pixels.dtype == torch.uint8 else pixels.float()).contiguous()
    # Given a torch tensor, even one on the CPU, DALI asks for the current CUDA device's stream.
    feed = (moved(plan, torch.device("cpu")), pixels if pixels.is_cuda else pixels.numpy())
    levels = out.dtype == torch.uint8
    # The batch size is only a ceiling, so nearby sizes share a graph.
    settings = (max(64, 1 << (len(pixels) - 1).bit_length()), torch.get_num_threads(), pixels.device)
    key = (structure(plan), pixels.shape[1:], pixels.dtype, levels, settings)
    with (
        _shelf.lend(key, partial(Graph, partial(define, levels), feed, *settings)) as graph,
        torch.cuda.device_of(pixels),
    ):
        graph.submit(feed)
        out.copy_(to_torch(graph.collect(), out.device))


frame = execute


def mix(plan: MixPlan, images: Tensor, out: Tensor) -> None:
    execute(plan, images, None, out)
