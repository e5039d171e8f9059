"""Calls that torch records or rewrites: `torch.compile`, tracing, exporting and `torch.func`.

None of them can see into a kernel, and a tracer would keep the example's result or draws as a constant.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.jit import is_tracing
from torch.overrides import has_torch_function_unary

from fastaug.kernels.numba.runtime import threads

# Unlike the public way, this also notices `torch.func` when the images are not among its arguments.
_any_function_transform = getattr(torch._C, "_are_functorch_transforms_active", None)


def _in_function_transform(images: Tensor) -> bool:
    if _any_function_transform is None:
        return torch.func.debug_unwrap(images) is not images
    return _any_function_transform()


def is_ordinary(images: Any) -> bool:
    """A quick test that a call needs no `detour`."""
    return not (
        is_dynamo_compiling()
        or type(images) is not Tensor
        or has_torch_function_unary(images)
        or is_tracing()
        or _in_function_transform(images)
        or (threads.in_forked_child and threads.is_stranded())
    )


def _recorder(images: Tensor) -> str | None:
    if torch.compiler.is_exporting():
        return "torch.export"
    if is_dynamo_compiling():
        return "torch.compile"
    if is_tracing():
        return "torch.jit.trace"
    if _in_function_transform(images):
        return "torch.func (vmap, grad)"
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")  # slow to import
    return "torch.fx" if hasattr(images, "fake_mode") or (proxies and proxies.get_proxy_mode()) else None


def refusal(module: nn.Module, tool: str) -> RuntimeError:
    return RuntimeError(
        f"{type(module).__name__} cannot run under {tool}, which sees neither its draws nor its kernels; "
        "call it on the images first. Normalize, Resize and CenterCrop can be traced and exported"
    )


def detour(
    module: Any, images: Any, arguments: tuple, draws: Any, in_torch: Callable[[Tensor], Tensor] | None = None
) -> Any:
    """`module._run(*arguments, draws)`, of which `images` is the first tensor, in the way that is safe now.

    `in_torch` is the same in plain torch, for a module that has such a form.
    """
    if not is_dynamo_compiling() and isinstance(images, Proxy):
        tracer: Any = images.tracer
        if not (path := tracer.path_of_module(module)):
            raise RuntimeError(f"torch.fx keeps {type(module).__name__} whole; put it in an nn.Sequential")
        return tracer.create_proxy("call_module", path, arguments, {"draws": draws})
    if not isinstance(images, Tensor):
        call = partial(module._run, *arguments, draws)  # on a PIL image, or for its error
        return threads.on_new_team(call) if threads.is_stranded() else call()
    if (tool := _recorder(images)) is None:
        call = partial(module._run, *arguments, draws)
        return threads.on_new_team(call) if images.is_cpu and threads.is_stranded() else call()
    if in_torch is not None and tool == "torch.jit.trace":
        # `in_torch` makes the trace refuse other values of the sizes that it reads.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
            return in_torch(images if torch.onnx.is_in_onnx_export() else _fixed_dtype(images))
    if in_torch is not None:
        return in_torch(images)
    if tool == "torch.compile":
        return torch.compiler.disable(detour)(module, images, arguments, draws)
    raise refusal(module, tool)


def _fixed_dtype(images: Tensor) -> Tensor:
    """The images through a step that fails for any other dtype, or a trace would take levels for floats."""
    as_given, as_traced = images.detach()[:0], images.detach()[:0].to(images.dtype)
    return images + as_given.heaviside(as_traced).sum()


def fixed_size(images: Tensor) -> tuple[Tensor, tuple[int, int]]:
    """The height and width as numbers, and the images through a step that fails for any other size."""
    height, width = int(images.shape[-2]), int(images.shape[-1])
    return images.expand(-1, -1, height, width), (height, width)
