"""How long it takes to open as many sharded samples as ImageNet has, with and without their stored index."""

import io
import json
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from bench.harness.timing import Facts, Figures, Setting
from bench.wide.startup import _python
from fastaug.pipelines import Loader

_TABLE = "Making a Loader on WebDataset shards of 8x8 JPEGs, in a fresh process"
_SHARDS, _WRITTEN, _PER_SHARD, _CLASSES = 1024, 16, 1270, 1000
_TARGET_S = 5.0


def write_shard(path: Path, count: int) -> Path:
    """The index never looks at a picture, so they can all be one tiny one."""
    Image.radial_gradient("L").resize((8, 8)).convert("RGB").save(picture := io.BytesIO(), "JPEG")
    with tarfile.open(path, "w") as archive:
        for number in range(count):
            label = number % _CLASSES
            for field, data in (("cls", b"%d" % label), ("jpg", picture.getvalue())):
                member = tarfile.TarInfo(f"n{label:08}_{number}.{field}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path


def _start(folder: Path, shards: int, per_shard: int, cache: Path) -> Facts:
    run = json.loads(_python("-m", __name__, folder, FASTAUG_CACHE=str(cache)).splitlines()[-1])
    assert run["labels"] == shards * (np.arange(per_shard) % _CLASSES).sum(), "the labels are wrong"
    return {"Samples": run["samples"], "Seconds": run["seconds"], "Memory added, MiB": run["mebibytes"]}


def rows(setting: Setting) -> Iterator[Figures]:
    shards, written, per_shard = (_SHARDS, _WRITTEN, _PER_SHARD) if setting.seconds else (4, 2, 8)
    with tempfile.TemporaryDirectory() as scratch:
        few, many, cache = (Path(scratch, name) for name in ("few", "many", "cache"))
        few.mkdir()
        many.mkdir()
        files = [write_shard(few / f"{number:04}.tar", per_shard) for number in range(written)]
        yield Figures(_TABLE, f"The first start, on {written} shards", _start(few, written, per_shard, cache))
        # Indexing them all would take minutes. A link loads its index just as a shard of its own does.
        for number in range(shards):
            (many / f"{number:04}.tar").symlink_to(files[number % written])
        facts = _start(many, shards, per_shard, cache)
        facts["Target, s"] = f"{_TARGET_S:g}" + ", missed" * (float(facts["Seconds"]) > _TARGET_S)
        yield Figures(_TABLE, f"A later start, on {shards:,} links to those shards", facts)


def _measure(folder: str) -> dict[str, float]:
    process = psutil.Process()
    before, start = process.memory_info().rss, time.perf_counter()
    source = Loader(folder, 256, shuffle=True, device="cpu").source
    seconds, added = time.perf_counter() - start, (process.memory_info().rss - before) / 2**20
    return {
        "samples": len(source),
        "labels": int(source.labels.sum()),
        "seconds": seconds,
        "mebibytes": added,
    }


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1])))
