"""Nested state as a safetensors file with a checksum. Reading one runs no code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

_CHECKSUM = "checksum"


def _checksum(tensors: Mapping[str, Tensor], notes: Mapping[str, str]) -> str:
    layout = [(name, str(tensor.dtype), [*tensor.shape]) for name, tensor in sorted(tensors.items())]
    total = zlib.crc32(json.dumps([layout, sorted(notes.items())]).encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, total)
    return f"crc32:{total:08x}"


def encoded(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> bytes:
    layout = torch.contiguous_format  # and copies, because the format refuses tied weights
    dense = {name: each.detach().to("cpu", copy=True, memory_format=layout) for name, each in tensors.items()}
    texts = {name: json.dumps(value) for name, value in notes.items()}
    return save(dense, texts | {_CHECKSUM: _checksum(dense, texts)})


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the notes. Files of format 1 have no checksum."""
    try:
        with safe_open(path, "pt") as file:
            # Copies, or they would change with the file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            texts = dict(file.metadata() or {})
        expected = texts.pop(_CHECKSUM, None)
        if (expected or "state" in texts) and expected != _checksum(tensors, texts):
            raise ValueError("its checksum is wrong")
        return tensors, {name: json.loads(text) for name, text in texts.items() if name != "format"}
    except (SafetensorError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def taken_apart(state: Any, tensors: dict[str, Tensor], path: str = "") -> Any:
    """The state as JSON, in which each tensor is the name under which it has been put into `tensors`."""
    if isinstance(state, Tensor):
        tensors[path] = state
        return {"tensor": path}
    if isinstance(state, Mapping):
        pairs = [
            [key, taken_apart(each, tensors, f"{path}.{key}".lstrip("."))] for key, each in state.items()
        ]
        return {"dict": pairs}
    if isinstance(state, list | tuple):
        items = [taken_apart(each, tensors, f"{path}.{at}") for at, each in enumerate(state)]
        return items if isinstance(state, list) else {"tuple": items}
    if not isinstance(state, str | int | float | None):
        raise TypeError(
            f"a checkpoint holds tensors, numbers and text, but {path} is a {type(state).__name__}"
        )
    return state


def put_together(skeleton: Any, tensors: Mapping[str, Tensor]) -> Any:
    match skeleton:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": pairs}:
            return {key: put_together(each, tensors) for key, each in pairs}
        case {"tuple": items}:
            return tuple(put_together(items, tensors))
        case list():
            return [put_together(each, tensors) for each in skeleton]
    return skeleton
