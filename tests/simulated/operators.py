"""torch's functions as they treat CUDA tensors: where results live, what is refused, and what waits."""

import threading

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from tests.simulated.ledger import activity
from tests.simulated.memory import CPU, CUDA, device_work, on_device, placed, tensors_in, with_tensors

_DISGUISE = {"device": CUDA, "is_cuda": True, "is_cpu": False}
# Their result, or its shape, depends on values that the host has to fetch.
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__", "is_nonzero"}
_READS |= {"equal", "allclose", "nonzero", "argwhere", "masked_select", "bincount", "unique"}
_READS |= {"unique_consecutive", "inverse", "linalg_inv", "linalg_solve", "__repr__", "__format__"}
# They look at no values, so their tensors may be anywhere.
_INDIFFERENT = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device", "is_same_size"}
_INDIFFERENT |= {"view_as", "expand_as", "reshape_as", "result_type", "_set_grad_enabled"}
_FROM_HOST_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_DIVISIONS = {"div": Tensor.mul, "__truediv__": Tensor.mul, "div_": Tensor.mul_, "__itruediv__": Tensor.mul_}


def _is_cuda(device):
    if isinstance(device, int):
        device = torch.device("cuda", device)
    if (device := torch.device(device)).type == "cuda" and device.index:
        raise RuntimeError(f"CUDA error: invalid device ordinal {device.index}")
    return device.type == "cuda"


def _mixed(name):
    return RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu")


def _transfer(to_device, non_blocking):
    what = "a copy to the device" if to_device else "a copy to the host"
    if non_blocking:
        activity.forbid_in_capture(what)
    else:
        activity.wait(what)


def _attribute(getter, tensor):
    name = getattr(getter.__self__, "__name__", None)
    if name in _DISGUISE and on_device(tensor):
        return _DISGUISE[name]
    value = getter(tensor)
    return placed(value) if name == "grad" and on_device(tensor) else value


def _move(tensor, device, dtype=None, non_blocking=False, memory_format=None, copy=False):
    arrives = on_device(tensor) if device is None else _is_cuda(device)
    crosses = arrives != on_device(tensor)
    if crosses and tensor.numel() and (arrives or torch.device(device) == CPU):
        _transfer(arrives, non_blocking)
    with device_work("to" if arrives else None):
        moved = tensor.to(
            CPU if arrives else device,
            dtype,
            copy=copy or crosses,
            memory_format=memory_format or torch.preserve_format,
        )
    return placed(moved) if arrives else moved


def _to(tensor, *arguments, copy=False, **options):
    device, *rest = torch._C._nn._parse_to(*arguments, **options)
    if arguments and isinstance(arguments[0], Tensor) and on_device(arguments[0]):
        device = CUDA
    return _move(tensor, device, *rest, copy=copy)


def _cuda(tensor, device=None, non_blocking=False, memory_format=None):
    return _move(tensor, CUDA if device is None else device, None, non_blocking, memory_format)


def _copy(target, source, non_blocking=False):
    if isinstance(source, Tensor) and on_device(target) != on_device(source):
        _transfer(on_device(target), non_blocking)
    with device_work("copy_" if on_device(target) else None):
        return target.copy_(source)


def _numpy(tensor, force=False):
    if on_device(tensor) and not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    return (_move(tensor, CPU) if force else tensor).numpy(force=force)


def _pin(tensor, device=None):
    activity.forbid_in_capture("pinning memory")
    return tensor.clone()


_REPLACED = {
    "to": _to,
    "cuda": _cuda,
    "cpu": lambda tensor, memory_format=None: _move(tensor, CPU, memory_format=memory_format),
    "type_as": _to,
    "copy_": _copy,
    "numpy": _numpy,
    "__array__": lambda tensor, dtype=None: _numpy(tensor).astype(dtype or _numpy(tensor).dtype, copy=False),
    "pin_memory": _pin,
}


def _check_indexing(tensor, index, value=None):
    parts = index if isinstance(index, tuple) else (index,)
    indices = tensors_in(parts)
    if not on_device(tensor):
        if any(on_device(each) and each.ndim for each in indices):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        return activity.wait("indexing the host's tensor by the device's")
    masks = [each for each in indices if each.dtype == torch.bool]
    fills = len(masks) == len(indices) == 1 and isinstance(value, int | float)  # torch uses masked_fill_
    if (masks and not fills) or any(on_device(each) and not each.ndim for each in indices):
        activity.wait("indexing by a mask or a scalar tensor")
    from_host = [each for each in tensors_in((indices, value)) if each.ndim and not on_device(each)]
    if from_host or any(isinstance(part, list) for part in parts):
        activity.wait("indexing with data from the host")


def _reads(name, arguments, options):
    if name == "repeat_interleave":
        return "output_size" not in options and bool(tensors_in((arguments[1:] or arguments[:1], options)))
    return name in _READS or (name == "where" and len(arguments) + len(options) == 1)


def _check_operands(name, arguments, options):
    """Of a call with at least one tensor on the device."""
    if name in ("__getitem__", "__setitem__"):
        return _check_indexing(*arguments)
    on_host = [each for each in tensors_in((arguments, options)) if each.is_cpu and not on_device(each)]
    # A host scalar may be an operand, but cannot be written to or joined.
    written = name.endswith("_") and not name.endswith("__") and any(each is arguments[0] for each in on_host)
    if written or any(each.numel() and (each.ndim or name in ("stack", "cat")) for each in on_host):
        raise _mixed(name)
    if _reads(name, arguments, options):
        activity.wait(name)


def _divides_by_number(name, arguments, options):
    return name in _DIVISIONS and not options and isinstance(arguments[1], int | float) and arguments[1] != 0


def _times_reciprocal(name, tensor, divisor):
    """This is how CUDA divides by a number, and it may differ from a division in the last bit."""
    reciprocal = 1 / divisor if tensor.dtype == torch.float64 else float(np.float32(1) / np.float32(divisor))
    return _DIVISIONS[name](tensor, reciprocal)


def _computed_in(tensor):
    autocasts = torch.is_autocast_enabled("cpu") and tensor.dtype != torch.float64
    return torch.get_autocast_dtype("cpu") if autocasts else tensor.dtype


def _16_bit_convolution(*arguments, **options):
    """Summed in float32, as a card does it. A CPU that lacks the type is up to twenty times slower in it."""
    dtype = _computed_in(arguments[0])
    arguments, options = with_tensors(lambda tensor: tensor.to(dtype).float(), (arguments, options))
    with torch.autocast("cpu", enabled=False):
        return torch.conv2d(*arguments, **options).to(dtype)


def _call(function, name, arguments, options):
    if options.pop("pin_memory", False):
        activity.forbid_in_capture("pinning memory")
    if options.get("device") is None and function in _device._device_constructors():
        options |= {"device": _device.CURRENT_DEVICE} if _device.CURRENT_DEVICE else {}
    given = any(map(on_device, tensors_in((arguments, options))))
    arrives = given if options.get("device") is None else _is_cuda(options["device"])
    if name in _FROM_HOST_DATA and (arrives or given):
        data = arguments[-1]
        if not isinstance(data, Tensor):
            data = function(*arguments, **options | {"device": CPU})
        return _move(
            data, CUDA if arrives else options["device"], options.get("dtype"), copy="as" not in name
        )
    if options.get("device") is None and given:
        _check_operands(name, arguments, options)
        arrives = name != "__getitem__" or on_device(arguments[0])
    if not arrives:
        return function(*arguments, **options)
    if options.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if options.get("device") is not None:
        options["device"] = CPU
    with device_work(name):
        if _divides_by_number(name, arguments, options):
            return placed(_times_reciprocal(name, *arguments))
        if name == "conv2d" and _computed_in(arguments[0]).itemsize == 2:
            function = _16_bit_convolution
        return placed(function(*arguments, **options))


class Disguise(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            return _attribute(function, *arguments)
        if name in _INDIFFERENT:
            return function(*arguments, **options)
        if name in _REPLACED:
            return _REPLACED[name](*arguments, **options)
        return _call(function, name, arguments, options)


def install():
    """A mode belongs to one thread, so each new thread enters its own."""
    begin = threading.Thread._bootstrap_inner

    def begin_in_disguise(thread):
        with Disguise():
            begin(thread)

    threading.Thread._bootstrap_inner = begin_in_disguise
    Disguise().__enter__()
