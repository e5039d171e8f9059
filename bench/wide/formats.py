"""Tables, Parquet, Arrow and zip archives beside class folders: their speed, and how memory grows."""

import csv
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import fastaug as fa
from bench.harness.corpora import Corpora, Corpus
from bench.harness.timing import Figures, Row, Setting, race
from bench.publish.tables import ROOT
from fastaug.common.extras import is_installed

_PHOTOS, _BATCH, _SIDE = 512, 64, 224
_GROWTH = 10
_ROWS_PER_GROUP = 100  # as Hugging Face writes images
_TARGET = 0.85
_MEMORY = "Peak memory of a fresh process over a shuffled epoch of photos, with an empty cache folder"


def _table(corpus: Corpus) -> Path:
    files = sorted(corpus.folder.glob("*/*"))
    with open(path := corpus.root / "labels.csv", "w", newline="") as file:
        csv.writer(file).writerows((each.relative_to(corpus.root), each.parent.name) for each in files)
    return path


def _zip(corpus: Corpus, method: int) -> Path:
    with zipfile.ZipFile(path := corpus.root / f"{method}.zip", "w", method, compresslevel=1) as archive:
        for each in sorted(corpus.folder.glob("*/*")):
            archive.write(each, each.relative_to(corpus.folder))
    return path


def _arrow_table(corpus: Corpus) -> Any:
    import pyarrow

    images = [{"bytes": Path(path).read_bytes(), "path": os.path.basename(path)} for path in corpus.paths]
    return pyarrow.table({"image": images, "label": corpus.labels})


def _parquet(corpus: Corpus, compression: str) -> Path:
    from pyarrow import parquet

    path = corpus.root / f"{compression}.parquet"
    options = {"row_group_size": _ROWS_PER_GROUP, "compression": compression, "use_dictionary": False}
    parquet.write_table(_arrow_table(corpus), path, **options)
    return path


def _arrow(corpus: Corpus) -> Path:
    from pyarrow import ipc

    table, path = _arrow_table(corpus), corpus.root / "data.arrow"
    with ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table, _ROWS_PER_GROUP)
    return path


_FORMS: dict[str, Callable[[Corpus], Path]] = {
    "CSV table": _table,
    "Zip, stored": partial(_zip, method=zipfile.ZIP_STORED),
    "Zip, deflated": partial(_zip, method=zipfile.ZIP_DEFLATED),
}
if is_installed("pyarrow"):
    _FORMS["Parquet, uncompressed"] = partial(_parquet, compression="none")
    _FORMS["Parquet, Snappy"] = partial(_parquet, compression="snappy")
    _FORMS["Arrow"] = _arrow
_GROWN = ("Zip, stored", "Parquet, Snappy", "Arrow")


def _loader(source: Path | str, device: torch.device | str) -> fa.Loader:
    crop = fa.Compose([fa.RandomResizedCrop(_SIDE), fa.RandomHorizontalFlip()])
    return fa.Loader(source, _BATCH, transform=crop, shuffle=True, seed=0, pipeline="stream", device=device)


def _epoch(loader: fa.Loader) -> int:
    return sum(len(labels) for _, labels in loader)


def _beside_folders(name: str, path: Path, folder: Path, setting: Setting) -> Row:
    def check() -> None:
        ours, theirs = (next(iter(_loader(each, setting.device))) for each in (path, folder))
        assert all(map(torch.equal, ours, theirs)), f"{name} gave another batch than the folders"

    ours, theirs = (partial(_epoch, _loader(each, setting.device)) for each in (path, folder))
    title = f"{name}: shuffled photos, with a resized crop to {_SIDE} and flip"
    return race(
        title, ours, {"fastaug on class folders": theirs}, setting, check=check, target=_TARGET, warm_up=0
    )


def _peak_mebibytes(source: Path, setting: Setting) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "bench.wide.formats", str(source), str(setting.device)]
        environment = os.environ | {"FASTAUG_CACHE": cache}
        return float(subprocess.check_output(command, cwd=ROOT, env=environment).splitlines()[-1])


def _memory(corpora: Corpora, setting: Setting) -> Iterator[Figures]:
    forms = {"Class folders": lambda corpus: corpus.folder} | {
        name: write for name, write in _FORMS.items() if name in _GROWN
    }
    for name, write in forms.items():
        counts = (_PHOTOS, _GROWTH * _PHOTOS)
        peaks = [_peak_mebibytes(write(corpora(None, count)), setting) for count in counts]
        yield Figures(
            _MEMORY, name, {f"{count:,} photos, MiB": peak for count, peak in zip(counts, peaks, strict=True)}
        )


def rows(setting: Setting) -> Iterator[Row | Figures]:
    if not (setting.data / "photos").is_dir():
        return
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, FASTAUG_CACHE=f"{scratch}/cache"):
        corpora = Corpora(setting.data, Path(scratch))
        corpus = corpora(None, _PHOTOS)
        for name, write in _FORMS.items():
            yield _beside_folders(name, write(corpus), corpus.folder, setting)
        yield from _memory(corpora, setting)


if __name__ == "__main__":
    _epoch(_loader(*sys.argv[1:]))
    # Not getrusage, whose peak starts at the parent's.
    print(int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024)
