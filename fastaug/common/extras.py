"""The optional libraries, and what to tell a user who lacks one."""

import importlib
import importlib.util
from types import ModuleType
from typing import NamedTuple


class Extra(NamedTuple):
    module: str
    purpose: str
    command: str  # works with or without a clone of fastaug


EXTRAS = {
    "dali": Extra(
        "nvidia.dali", "the dali pipeline and back end", 'pip install "nvidia-dali-cuda120>=2.4,<3"'
    ),
    "ffcv": Extra(
        "ffcv",
        "the ffcv pipeline",
        "sudo apt-get install g++ pkg-config libopencv-dev libturbojpeg0-dev"
        " && pip install opencv-python-headless setuptools tqdm && pip install --no-deps ffcv==1.0.2",
    ),
    "autoattack": Extra("pyautoattack", "AutoAttack", "pip install pyautoattack"),
    "corruptions": Extra("imagecorruptions", "generating corruptions", "pip install imagecorruptions-imaug"),
    "heic": Extra("pillow_heif", "reading HEIC photos", "pip install pillow-heif"),
    "timm": Extra("timm", "timm's models", "pip install timm"),
    "onnxscript": Extra("onnxscript", "writing ONNX", "pip install onnx onnxruntime onnxscript"),
    "onnxruntime": Extra("onnxruntime", "checking an ONNX file", "pip install onnx onnxruntime onnxscript"),
    "pandas": Extra("pandas", "reading tables", "pip install pandas pyarrow"),
    "pyarrow": Extra("pyarrow", "reading Parquet and Arrow files", "pip install pyarrow"),
    "scipy": Extra("scipy", "reading SVHN's files", "pip install scipy"),
    "aiohttp": Extra("aiohttp", "reading http and https addresses", 'pip install "fsspec[http]"'),
    "s3fs": Extra("s3fs", "reading s3 addresses", 'pip install "s3fs>=2025.1"'),
    "tensorboard": Extra("tensorboard", "--tensorboard", "pip install tensorboard"),
}


def is_installed(name: str) -> bool:
    """True also of a name that needs no extra, such as the stream pipeline's."""
    try:
        return name not in EXTRAS or importlib.util.find_spec(EXTRAS[name].module) is not None
    except ModuleNotFoundError:  # its parent package
        return False


def missing(name: str, cause: object = "it is not installed") -> ImportError:
    module, purpose, command = EXTRAS[name]
    return ImportError(f"{module} is needed for {purpose}, but {cause}; install it with: {command}")


def check(name: str) -> None:
    """Raise unless it is installed, without the wait for importing it."""
    if not is_installed(name):
        raise missing(name)


def require(name: str) -> ModuleType:
    check(name)
    try:
        return importlib.import_module(EXTRAS[name].module)
    except ImportError as error:
        raise missing(name, f"it does not load ({error})") from None
