"""How long a fresh process takes to its first batch of crop, flip and AugMix, and how much memory."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.harness import first_batch
from bench.harness.corpora import Corpora
from bench.harness.timing import Facts, Figures, Setting
from bench.publish.tables import ROOT
from fastaug.common.extras import is_installed

_TABLE = "From the end of `import torch` to the first batch"
_TARGET_S = 1.0
_SAMPLES, _PHOTOS = 50_000, 1024
_CACHES = ("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR")
_OPTIONS = ("--version", "--help")
# A row's name, the form of its source, the side of its images, and its peer.
_CASES = [
    ("A bare transform, 32x32", "batch", 32, "torchvision"),
    ("50,000 images of 32x32 in arrays", "arrays", 32, "torchvision"),
    ("50,000 JPEGs of 32x32 in class folders", "folders", 32, "torchvision"),
    ("50,000 images of 32x32 in a raw .beton", "beton", 32, "ffcv"),
    ("1,024 photos, to 224, which stay decoded", "photos", 224, "dali"),
]
PEERS = {"torchvision": "torchvision", "dali": "DALI, without AugMix", "ffcv": "FFCV, without AugMix"}


def _python(*arguments: object, **variables: str) -> str:
    # An installed package has its bytecode on disk.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, env=environment, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def in_fresh_process(
    library: str, source: Path, side: int, setting: Setting, **variables: str
) -> dict[str, float]:
    printed = _python("-m", first_batch.__name__, library, source, side, setting.device, **variables)
    return json.loads(printed.splitlines()[-1])


def _warm(name: str, source: Path, side: int, peer: str, setting: Setting) -> Figures:
    # This also fills the caches.
    images, _ = next(iter(first_batch.with_fastaug(first_batch.opened(source), side, setting.device)))
    run = in_fresh_process("fastaug", source, side, setting)
    assert math.isclose(run["sum"], images.sum(), rel_tol=1e-5), f"{name}: a fresh process gave other pixels"
    seconds = run["seconds"]
    facts: Facts = {
        "fastaug, s": seconds,
        "Target, s": f"{_TARGET_S:g}" + ", missed" * (seconds > _TARGET_S),
        "Peak memory, MiB": run["mebibytes"],
    }
    if is_installed(peer):
        theirs = in_fresh_process(peer, source, side, setting)
        facts |= {"Peer": PEERS[peer], "Its s": theirs["seconds"], "Its MiB": theirs["mebibytes"]}
    return Figures(_TABLE, name, facts)


def _cold(source: Path, scratch: Path, setting: Setting) -> Figures:
    caches = {variable: str(scratch / variable) for variable in _CACHES}
    run = in_fresh_process("fastaug", source, 32, setting, **caches)
    facts: Facts = {"fastaug, s": run["seconds"], "Peak memory, MiB": run["mebibytes"]}
    return Figures(_TABLE, "The class folders on the first run after installing, which compiles", facts)


def _command(option: str) -> Figures:
    start = time.perf_counter()
    _python("-m", "fastaug", option)
    return Figures(
        "The command line", f"`fastaug {option}`", {"Whole process, s": time.perf_counter() - start}
    )


def rows(setting: Setting) -> Iterator[Figures]:
    folders = setting.data / "cifar10-jpeg/train"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        corpora = Corpora(setting.data, scratch)
        corpus = corpora(32, _SAMPLES)
        np.savez(scratch / "arrays.npz", *corpus.arrays)
        np.save(scratch / "batch.npy", corpus.arrays[0][: first_batch.BATCH_SIZE])
        in_fresh_process("fastaug", folders, 32, setting)  # writes the bytecode
        sources = {"batch": scratch / "batch.npy", "arrays": scratch / "arrays.npz"}
        sources |= {"folders": folders, "beton": corpus.raw_beton}
        if (setting.data / "photos").is_dir():
            sources["photos"] = corpora(None, _PHOTOS).folder
        for title, form, side, peer in _CASES:
            if form in sources:
                yield _warm(title, sources[form], side, peer, setting)
        yield _cold(folders, scratch, setting)
    yield from map(_command, _OPTIONS)
