"""`fastaug doctor`."""

import importlib
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from itertools import chain

import torch

from fastaug import __version__
from fastaug.cli.gpu_check import cards
from fastaug.common.extras import EXTRAS, is_installed
from fastaug.common.precision import default_precision
from fastaug.common.ranks import resolve_device
from fastaug.kernels.dispatch import default_backend
from fastaug.kernels.selfcheck import disagreement
from fastaug.pipelines import open_source, splits, summary, unreadable
from fastaug.pipelines.presets import public_name
from fastaug.training.data import OwnData, RunData
from fastaug.training.learner import training_on
from fastaug.training.pixel_check import with_proven_pixels
from fastaug.training.selfcheck import choose_fast_paths
from fastaug.training.settings.spec import resolve

Finding = tuple[str, str]  # a verdict, and what it is about
OK, FOUND, ABSENT, SKIPPED, PROBLEM = "ok", "found", "absent", "skipped", "PROBLEM"
_LIBRARIES = ("torch", "torchvision", "kornia", "numba", "numpy", "pillow", "safetensors")


def _tried(subject: str, check: Callable[[], str | None]) -> Finding:
    try:
        problem = check()
    except Exception as error:  # a broken install, a compiler or a driver may raise anything
        problem = f"{type(error).__name__}: {error}"
    return (OK, subject) if problem is None else (PROBLEM, f"{subject}: {problem}")


def _library(name: str, verdict_if_absent: str) -> Finding:
    try:
        return OK, f"{name} {metadata.version(name)}"
    except metadata.PackageNotFoundError:
        return verdict_if_absent, f"{name} is not installed; install it with: pip install {name}"


def _extra(pipeline: str) -> Finding:
    module, _, command = EXTRAS[pipeline]
    advice = f"install it with: {command}"
    if not is_installed(pipeline):
        return ABSENT, f"{module}, for the {pipeline} pipeline; {advice}"
    try:
        importlib.import_module(f"fastaug.pipelines.engines.{pipeline}")
    except Exception as error:
        return PROBLEM, f"{module} does not load ({type(error).__name__}: {error}); {advice}"
    # FFCV's own __version__ is out of date, and DALI's distribution is named after its CUDA version.
    version = metadata.version(module) if pipeline == "ffcv" else importlib.import_module(module).__version__
    return OK, f"{module} {version}, for the {pipeline} pipeline"


def _versions() -> Iterator[Finding]:
    yield OK, f"fastaug {__version__}, Python {platform.python_version()}, {platform.platform()}"
    yield from (_library(name, PROBLEM) for name in _LIBRARIES)
    yield _library("triton", ABSENT)
    yield from map(_extra, ("dali", "ffcv"))


def _hardware(device: torch.device) -> Iterator[Finding]:
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    found = list(cards())
    for card, problem in found:
        yield (
            (OK, f"{card}, with torch built for {build}")
            if problem is None
            else (PROBLEM, f"{card}: {problem}")
        )
    if not found:
        yield ABSENT, f"an NVIDIA card; torch is built for {build}"
    choice = f"the {default_backend(device)} back end and {default_precision(device)}"
    yield OK, f"training on {device} would use {choice}, with {torch.get_num_threads()} threads"


def _parity(device: torch.device) -> Iterator[Finding]:
    checks = [("numba", torch.device("cpu")), ("kornia", device)]
    if device.type == "cuda" and _library("triton", ABSENT)[0] == OK:
        checks.append(("triton", device))
    if device.type in ("cpu", "cuda") and is_installed("dali"):
        checks.append(("dali", device))
    for backend, where in checks:
        yield _tried(f"pixels of the {backend} back end on {where}", partial(disagreement, backend, where))
    if device.type == "cuda":
        yield _tried(f"training on {device} through every fast path", partial(_fast_paths, device))
    else:
        yield SKIPPED, "the triton back end and CUDA graphs, which need a CUDA device"


def _fast_paths(device: torch.device) -> str | None:
    """The checks that a long run starts with, on a small one."""
    spec = resolve(device=str(device), epochs=10**6, batch_size=8, limit=10, steps=2)
    with training_on(device):
        learner, dropped = with_proven_pixels(spec, data := RunData(spec, OwnData()))
        dropped += choose_fast_paths(learner.step, data.feed.first_batch(), race_over=None)
    return "; ".join(dropped) or None


def _files(data: str, pixel_range: tuple[float, float] | None) -> Iterator[Finding]:
    whole = True
    try:
        yield from (
            (FOUND, line) for line in summary({each: open_source(data, each) for each in splits(data)})
        )
        for line in unreadable(data, pixel_range=pixel_range):
            whole = False
            yield PROBLEM, line
    except (ValueError, OSError, ImportError) as error:
        yield PROBLEM, str(error)
    else:
        if whole:
            yield OK, f"every image of {public_name(data)} can be read"


@dataclass(frozen=True)
class Doctor:
    """Check the installation, the card, and that every back end gives the right pixels on it."""

    data: str | None = None
    """Also say what this data set holds, decode every image, and list those that cannot be read."""
    pixel_range: tuple[float, float] | None = None
    """The stored values that mean black and white, for images that do not say."""
    device: str | None = None
    """Such as cpu or cuda:1. By default a GPU if there is one."""

    def run(self) -> int:
        device, problems = resolve_device(self.device), 0
        files = () if self.data is None else _files(self.data, self.pixel_range)
        for verdict, text in chain(_versions(), _hardware(device), _parity(device), files):
            print(f"{verdict:8} {text}", flush=True)
            problems += verdict == PROBLEM
        print(f"Problems found: {problems}." if problems else "No problems found.")
        return int(problems > 0)
