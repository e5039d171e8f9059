"""The peak memory of a fresh process that streams photographs, for each pipeline and beside its peers."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.harness.corpora import Corpora
from bench.harness.timing import Figures, Setting
from bench.wide.startup import PEERS, in_fresh_process
from fastaug.common.extras import is_installed
from fastaug.pipelines.engines.select import PIPELINES

_PHOTOS = 1024
_TABLE = "Host memory over 1,024 photos, with a resized crop to 224, flip and AugMix, at batch 128 in float32"


def rows(setting: Setting) -> Iterator[Figures]:
    if not (setting.data / "photos").is_dir():
        return
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Corpora(setting.data, Path(scratch))(None, _PHOTOS)
        contenders = {f"fastaug:{name}": f"fastaug, {name}" for name in filter(is_installed, PIPELINES[1:])}
        contenders |= {name: PEERS[name] for name in filter(is_installed, ("torchvision", "dali"))}
        for library, name in contenders.items():
            source = corpus.jpeg_beton if library == "fastaug:ffcv" else corpus.folder
            run = in_fresh_process(library, source, 224, setting)
            yield Figures(_TABLE, name, {"Peak memory, MiB": run["mebibytes"]})
