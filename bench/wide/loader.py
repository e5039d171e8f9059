"""Every pipeline through `Loader`, beside whichever of DataLoader, DALI and FFCV can read the same source."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms.functional import pil_to_tensor

import fastaug as fa
from bench.harness.corpora import Corpora, Corpus
from bench.harness.timing import Row, Setting, Speed, Work, compared, on_threads, speeds
from bench.peers import loaders as peers
from fastaug.common.extras import is_installed
from fastaug.kernels.draws import Draws
from fastaug.pipelines.engines.select import PIPELINES
from fastaug.pipelines.pack import pack

_FORMS = {
    "arrays": "arrays",
    "dataset": "a Dataset of PIL images",
    "folder": "JPEG folders",
    "shards": "a tar shard",
    "raw_beton": "raw .beton",
    "jpeg_beton": "JPEG .beton",
}
_SHARE_OF_SECONDS = 0.2  # for each contender, as there are many
_CHECKED = 3  # images
_LEVELS = 0.5  # mean difference from Pillow's decoding and the kornia back end
_OTHER_DECODER_LEVELS = 2.0  # for FFCV's fast inverse DCT, and nvJPEG
_TWO_THREADS, _FLAT = 1.7, 0.9


@dataclass(frozen=True)
class Case:
    """An epoch of `count` images, cropped to `side` and flipped. Photographs get a resized crop."""

    form: str
    side: int
    batch_size: int
    count: int
    dtype: torch.dtype = torch.uint8
    photos: bool = False
    augmix: bool = False

    def __str__(self) -> str:
        size = f"photos to {self.side}" if self.photos else f"{self.side}x{self.side}"
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{_FORMS[self.form]}, {size}, batch {self.batch_size:,}, {dtype}" + ", AugMix" * self.augmix

    def transform(self, backend: str | None = None) -> fa.Compose:
        crop = fa.RandomResizedCrop(self.side) if self.photos else fa.RandomCrop(self.side, peers.PADDING)
        policy = [fa.AugMix(all_ops=True)] if self.augmix else []  # with the enhance ops, since timm has them
        return fa.Compose([crop, fa.RandomHorizontalFlip(), *policy], backend=backend)


_FLOAT = torch.float32
CASES = (
    Case("arrays", 32, 1, 1024),
    Case("arrays", 32, 128, 4096),
    Case("arrays", 32, 1024, 4096, _FLOAT),
    Case("arrays", 75, 128, 2048, _FLOAT),
    Case("dataset", 32, 1, 1024),
    Case("dataset", 32, 128, 4096, _FLOAT),
    Case("folder", 32, 1, 1024),
    Case("folder", 32, 128, 4096, _FLOAT),
    Case("folder", 32, 1024, 4096),
    Case("folder", 64, 128, 2048),
    Case("folder", 224, 1, 120, photos=True),
    Case("folder", 224, 128, 256, _FLOAT, photos=True),
    Case("shards", 32, 128, 4096),
    Case("shards", 75, 128, 256, photos=True),
    Case("raw_beton", 32, 1, 8192),
    Case("raw_beton", 32, 128, 8192),
    Case("raw_beton", 32, 1024, 8192, _FLOAT),
    Case("jpeg_beton", 64, 128, 2048),
    Case("jpeg_beton", 224, 1, 256, photos=True),
    Case("jpeg_beton", 224, 128, 256, photos=True),
)
BACK_END_CASES = (
    Case("arrays", 32, 128, 512, _FLOAT, augmix=True),
    Case("folder", 224, 8, 16, _FLOAT, photos=True, augmix=True),
)
THREAD_CASES = (
    (Case("arrays", 32, 1024, 8192, _FLOAT, augmix=True), ("resident", "stream")),
    (Case("folder", 64, 128, 2048), ("stream",)),
    (Case("jpeg_beton", 224, 128, 256, photos=True), ("resident", "stream", "dali", "ffcv")),
)
GROWTH_CASES = (
    (Case("folder", 32, 128, 1024), ("stream", "dali")),
    (Case("raw_beton", 32, 128, 4096, _FLOAT, augmix=True), ("resident", "stream", "ffcv")),
)
PACKING_CASES = (
    ("32x32 JPEG files, stored raw", 32, 8192, "raw"),
    ("photos as JPEG, which FFCV encodes again", None, 256, "jpeg"),
)


class Matrix:
    def __init__(self, setting: Setting, scratch: Path) -> None:
        self._setting, self._device, self._scratch = setting, setting.device, scratch
        self._corpora = Corpora(setting.data, scratch)
        self._ffcv: dict[Path, Any] = {}  # each compiles for seconds, so one serves every batch size

    def _corpus(self, case: Case) -> Corpus:
        return self._corpora(None if case.photos else case.side, case.count)

    def _speeds(self, works: dict[str, Work]) -> dict[str, Speed]:
        seconds = self._setting.seconds * _SHARE_OF_SECONDS
        found = speeds(list(works.values()), seconds, self._device, warm_up=0, rounds=3)
        return dict(zip(works, found, strict=True))

    def ours(self, case: Case, pipeline: str, backend: str | None = None, workers: int | None = None) -> Work:
        """With Loader's own choice of threads, unless `workers` is given. Its pixels are checked first."""
        corpus = self._corpus(case)
        loader = fa.Loader(
            getattr(corpus, case.form), case.batch_size, transform=case.transform(backend), shuffle=True,
            seed=0, dtype=case.dtype, device=self._device, pipeline=pipeline, num_workers=workers,
        )  # fmt: skip
        images, labels, draws = next(loader.with_draws())
        other_decoder = pipeline == "ffcv" or (pipeline == "dali" and images.is_cuda)
        allowed = _OTHER_DECODER_LEVELS if other_decoder and loader.source.encoded else _LEVELS
        for image, label, ids in zip(images[:_CHECKED].cpu(), labels, draws.ids.cpu()[:, None], strict=False):
            original = pil_to_tensor(corpus.picture(int(ids)))
            expected = case.transform("kornia")(original, draws=Draws(draws.seed, ids))
            levels = (image * (255.0 if image.is_floating_point() else 1.0) - expected).abs().mean()
            assert label == corpus.labels[int(ids)] and levels <= allowed, f"{case}, {pipeline}: {levels}"
        return peers.epochs(loader, self._device)

    def theirs(self, case: Case) -> dict[str, Work]:
        corpus, device, works = self._corpus(case), self._device, {}
        source = getattr(corpus, case.form)
        if case.form in ("arrays", "dataset", "folder"):
            stages = peers.torchvision_stages(case.side, case.photos, case.augmix)
            in_memory = case.form != "folder"
            dataset = (
                peers.InMemory(corpus.arrays[0], corpus.labels, stages)
                if in_memory
                else ImageFolder(source, stages)
            )
            loader = peers.data_loader(dataset, case.batch_size, device)
            works["DataLoader" + " with timm" * case.augmix] = peers.epochs(loader, device, case.dtype)
        if case.form in ("arrays", "folder", "shards") and not case.augmix and is_installed("dali"):
            graph = peers.dali_crop_and_flip(source, case.batch_size, case.side, case.photos, case.dtype)
            works["DALI"] = peers.dali_epochs(graph, case.count, case.batch_size, device)
        if case.form.endswith("beton") and is_installed("ffcv"):
            if source not in self._ffcv:
                stages = peers.ffcv_crop_and_flip(case.side, case.photos)
                self._ffcv[source] = peers.ffcv_loader(source, case.batch_size, stages, device)
            # With more threads than images, FFCV's spin for milliseconds a batch.
            loader, threads = self._ffcv[source], min(case.batch_size, torch.get_num_threads())
            loader.batch_size, loader.num_workers = case.batch_size, threads
            works["FFCV"] = peers.epochs(loader, device, case.dtype)
        return works

    def _line(self, table: str, case: Case, ours: dict[str, Work], theirs: dict[str, Work]) -> Iterator[Row]:
        found = self._speeds(ours | theirs)
        for column in ours:
            row = compared(f"{column}: {case}", found[column], {peer: found[peer] for peer in theirs}, 1.0)
            yield replace(row, cell=(table, str(case), column))

    def pipelines(self, case: Case) -> Iterator[Row]:
        names = [name for name in PIPELINES[1:] if name != "ffcv" or case.form.endswith("beton")]
        if theirs := self.theirs(case):
            ours = {name: self.ours(case, name) for name in filter(is_installed, names)}
            yield from self._line("Loader with crop and flip, by pipeline", case, ours, theirs)

    def back_ends(self, case: Case) -> Iterator[Row]:
        if find_spec("timm"):
            needs = {
                "triton" if self._device.type == "cuda" else "numba": True,
                "kornia": find_spec("kornia"),
            }
            names = [name for name, present in (needs | {"dali": is_installed("dali")}).items() if present]
            ours = {name: self.ours(case, "dali" if name == "dali" else "stream", name) for name in names}
            yield from self._line("Loader with AugMix, by back end", case, ours, self.theirs(case))

    def _against_itself(
        self, table: str, case: Case, pipeline: str, works: dict[str, Work], target: float
    ) -> Row:
        (_, ours), (peer, theirs) = self._speeds(works).items()
        row = compared(f"{pipeline}: {case}, against {peer}", ours, {peer: theirs}, target)
        return replace(row, cell=(table, str(case), pipeline))

    def threads(self, case: Case, pipeline: str) -> Row:
        def on(count: int) -> Work:
            with on_threads(count):
                work = self.ours(case, pipeline, workers=count if count > 1 else 0)
            return on_threads(count)(work)

        works = {"two": on(2), "one thread": on(1)}
        return self._against_itself("Loader on two threads against one", case, pipeline, works, _TWO_THREADS)

    def growth(self, case: Case, pipeline: str) -> Row:
        tenfold = replace(case, count=10 * case.count)
        works = {"all": self.ours(tenfold, pipeline), "a tenth of the data": self.ours(case, pipeline)}
        return self._against_itself("Loader's speed at ten times the data", case, pipeline, works, _FLAT)

    def packing(self, name: str, corpus: Corpus, encoding: str) -> Row:
        path = self._scratch / "packed.beton"

        def ours() -> int:
            return pack(corpus.folder, path, encoding=encoding, overwrite=True)[0].samples

        mode = "raw" if encoding == "raw" else "jpg"
        theirs = peers.ffcv_writer(ImageFolder(corpus.folder), self._scratch / "written.beton", mode)
        found = self._speeds({"ours": ours, "FFCV's writer": theirs})
        last = fa.pipelines.open_source(path)[corpus.count - 1]
        assert (last[0] == corpus.picture(corpus.count - 1)).all() and last[1] == corpus.labels[-1], name
        return compared(f"fastaug pack: {name}", found.pop("ours"), found, 1.0)

    def rows(self) -> Iterator[Row]:
        for case in CASES:
            yield from self.pipelines(case)
        for case in BACK_END_CASES:
            yield from self.back_ends(case)
        for case, names in THREAD_CASES if self._device.type == "cpu" else ():
            yield from (self.threads(case, name) for name in filter(is_installed, names))
        for case, names in GROWTH_CASES:
            yield from (self.growth(case, name) for name in filter(is_installed, names))
        if is_installed("ffcv"):
            for name, side, count, encoding in PACKING_CASES:
                yield self.packing(name, self._corpora(side, count), encoding)


def rows(setting: Setting) -> Iterator[Row]:
    if (setting.data / "photos").is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            yield from Matrix(setting, Path(scratch)).rows()
