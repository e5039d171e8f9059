"""What a figure was measured on."""

import platform
from importlib.metadata import distributions

import torch

from fastaug.common.precision import default_precision

_LIBRARIES = (
    "fastaug",
    "torch",
    "torchvision",
    "triton",
    "numba",
    "kornia",
    "timm",
    "albumentations",
    "pillow",
    "nvidia-dali-cuda120",
    "ffcv",
)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    bf16, threads = " with bf16" * (default_precision(device) == "bf16"), torch.get_num_threads()
    return f"{torch.cpu.get_capabilities()['cpu_name']}{bf16}, {threads} core{'s' * (threads > 1)}"


def versions() -> dict[str, str]:
    installed = {each.name.lower(): each.version for each in distributions()}
    return {"python": platform.python_version()} | {
        name: installed[name] for name in _LIBRARIES if name in installed
    }
