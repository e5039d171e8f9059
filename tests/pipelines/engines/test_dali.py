"""What is peculiar to the `dali` pipeline. Order, sharding and file formats are tested with all pipelines."""

import gc
import pickle
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

import fastaug as fa
from fastaug.kernels import dispatch
from fastaug.pipelines.order import Epoch
from fastaug.pipelines.pack import pack
from tests.kernels.dali_graphs import gpu_operators
from tests.pipelines.samples import (
    assert_same,
    assert_within,
    encoded,
    everything,
    noise,
    picture,
    write,
    write_tar,
)

SIZES = [(40, 40), (33, 47), (90, 60), (64, 101), (20, 25), (75, 100), (57, 57)]
FRAMED = (1, 0.01)  # worst and mean levels from `stream`: both round a resize once, in float32
NVJPEG_MEAN = 1.0
EXACT_OPS = ["equalize", "autocontrast", "solarize", "translate_x"]


@pytest.fixture(autouse=True)
def dali(extra):
    return extra("nvidia.dali")


@pytest.fixture(scope="module")
def files():
    kinds = ["JPEG", "JPEG", "PNG"]
    return [encoded(picture(*size, seed=at), kinds[at % 3]) for at, size in enumerate(SIZES)]


@pytest.fixture(scope="module")
def folder(files, tmp_path_factory):
    return write(
        tmp_path_factory.mktemp("folder"), {f"{at}/image.jpg": file for at, file in enumerate(files)}
    )


def loader(source, pipeline="dali", batch_size=3, **options):
    return fa.Loader(
        source, batch_size, pipeline=pipeline, **{"shuffle": True, "seed": 1, "device": "cpu", **options}
    )


def recipe(backend=None):
    return fa.Compose([fa.RandomResizedCrop(24), fa.RandomHorizontalFlip(), fa.AugMix()], backend=backend)


@pytest.fixture
def only_dali(monkeypatch):
    """Call this to make it an error for pixels to pass through anything but the pipeline's own graph."""

    def only_dali():
        for name in ("execute", "mix"):
            monkeypatch.delattr(dispatch, name)
        monkeypatch.delattr("fastaug.pipelines.engines.dali.resize_image")

    return only_dali


@pytest.mark.parametrize("mixer", [fa.Mixup, fa.CutMix, fa.ResizeMix, fa.FMix, fa.RMix])
def test_one_graph_crops_augments_and_mixes_as_the_kernels_do(numbered, device, only_dali, mixer):
    def epochs(pipeline, backend, device):
        stages = [fa.RandomCrop(10, 2), fa.RandomHorizontalFlip(), fa.AugMix(5, 2, 2, ops=EXACT_OPS)]
        transform = fa.Compose([*stages, fa.Cutout(3), fa.Normalize(0.5, 0.25)], backend=backend)
        options = {"transform": transform, "mixer": mixer(3, backend=backend), "device": device}
        batches = loader(numbered(23), pipeline, 5, **options)
        return [*batches, *batches]

    expected = epochs("stream", None, "cpu")
    only_dali()
    actual = epochs("dali", "dali", device)
    torch.testing.assert_close(actual, expected, check_device=False, check_stride=True)


def test_one_graph_takes_photographs_from_files_to_mixed_batches(real_data, device, only_dali):
    def epoch(pipeline, backend, device):
        transform = fa.Compose([fa.RandomResizedCrop(64), fa.AugMix()], backend=backend)
        options = {"transform": transform, "mixer": fa.RMix(4, backend=backend), "device": device}
        images, targets = zip(*loader(real_data("photos"), pipeline, 8, limit=48, **options), strict=True)
        return torch.cat(images).cpu(), torch.cat(targets).cpu()

    expected, expected_targets = epoch("stream", None, "cpu")
    only_dali()
    images, targets = epoch("dali", "dali", device)
    error = 255 * (images - expected).abs()
    torch.testing.assert_close(targets, expected_targets)
    if device.type == "cuda":
        assert error.mean() <= NVJPEG_MEAN
    else:
        assert error.mean() <= 0.01 and (error <= 1).double().mean() >= 0.999


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("transforms", "mixes"), [("dali", "dali"), ("dali", None), (None, "dali")])
def test_each_stage_follows_its_own_back_end_in_any_dtype(numbered, dtype, transforms, mixes):
    def epoch(pipeline, transforms, mixes):
        options = {"transform": fa.Op("invert", backend=transforms), "mixer": fa.CutMix(3, backend=mixes)}
        return list(loader(numbered(23), pipeline, 8, dtype=dtype, **options))

    actual, expected = epoch("dali", transforms, mixes), epoch("stream", None, None)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_stride=True)


def test_other_peoples_callables_run_after_the_graph(numbered):
    options = {"transform": lambda images: 1 - images, "mixer": fa.CutMix(3, backend="dali"), "size": 12}
    assert_same(loader(numbered(23), **options), loader(numbered(23), "stream", **options))


STEPS = {
    "bicubic": lambda: [fa.RandomResizedCrop(24, interpolation="bicubic"), fa.RandomVerticalFlip()],
    "nearest": lambda: [fa.Resize((24, 24), interpolation="nearest"), fa.RandomErasing(value="random")],
    "timm": lambda: [
        fa.create_transform(
            24, is_training=True, interpolation="bicubic", auto_augment="rand-m9-mstd0.5", re_prob=0.5
        )
    ],
    "affine": lambda: [fa.CenterCrop(20), fa.RandomAffine(20, shear=5, interpolation="bicubic")],
    "choice": lambda: [fa.CenterCrop(20), fa.RandomChoice([fa.Op("invert"), fa.RandomVerticalFlip(1)])],
    "erasing": lambda: [fa.CenterCrop(20), fa.RandomErasing()],
    "foreign": lambda: [fa.CenterCrop(20), lambda image: image.roll(3, -1)],
}


@pytest.mark.parametrize("backend", [None, "dali"])
@pytest.mark.parametrize("name", STEPS)
def test_what_dali_cannot_do_runs_after_its_graph(folder, device, name, backend):
    def epochs(pipeline, backend, device):
        mixer = fa.Mixup(7, cutmix_alpha=1, mode="elem", label_smoothing=0.1, backend=backend)
        transform = fa.Compose(STEPS[name](), backend=backend)
        batches = loader(folder, pipeline, transform=transform, mixer=mixer, device=device)
        assert batches.pipeline == pipeline
        images, targets = zip(*batches, *batches, strict=True)
        assert transform.backend == backend and images[0].device.type == torch.device(device).type
        return torch.cat(images).cpu(), torch.cat(targets).cpu()

    (images, targets), (expected, wanted) = epochs("dali", backend, device), epochs("stream", None, "cpu")
    torch.testing.assert_close(targets, wanted)
    if device.type == "cuda":
        assert 255 * (images - expected).abs().mean() <= 5 * NVJPEG_MEAN  # normalising enlarges a level
    else:
        torch.testing.assert_close(images, expected)


def test_a_dataset_keeps_its_transform_and_dali_decodes_for_it(folder):
    steps = [transforms.RandomResizedCrop(24, interpolation=transforms.InterpolationMode.BICUBIC)]
    dataset = ImageFolder(
        folder, transforms.Compose([*steps, transforms.ToTensor(), transforms.RandomErasing()])
    )
    assert_same(loader(dataset), loader(dataset, "stream"))


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return len(SIZES)

    def __getitem__(self, at):
        return picture(*SIZES[at], seed=at), at


@pytest.fixture(params=["folder", "shards", "raw beton", "jpeg beton", "arrays", "grey arrays", "dataset"])
def source(request, folder, files, tmp_path):
    if request.param == "shards":
        members = {
            f"{at}.{kind}": data
            for at, file in enumerate(files)
            for kind, data in (("jpg", file), ("cls", b"%d" % at))
        }
        return write_tar(tmp_path / "shard.tar", members)
    if request.param.endswith("beton"):
        pack(folder, tmp_path / "data.beton", encoding=request.param.split()[0])
        return tmp_path / "data.beton"
    if request.param.endswith("arrays"):
        channels = 1 if request.param.startswith("grey") else 3
        return np.stack([noise(30, 41, channels, seed) for seed in range(7)]), np.arange(7)
    return folder if request.param == "folder" else Pictures()


@pytest.mark.parametrize("backend", [None, "dali"])
def test_every_source_gives_what_stream_gives(source, backend):
    for stages in ([fa.RandomResizedCrop((16, 18))], [fa.Resize(18), fa.CenterCrop(9)]):
        images, labels = everything(loader(source, transform=fa.Compose(stages, backend=backend)))
        expected, expected_labels = everything(loader(source, "stream", transform=fa.Compose(stages)))
        assert labels == expected_labels
        assert_within(images, expected, FRAMED if backend else (0, 0))


def test_batches_that_pass_through_untouched_are_never_overwritten(device):
    images = np.stack([noise(seed=seed) for seed in range(60)])
    stored = images.copy()
    batches = loader((images, np.arange(60)), shuffle=False, dtype=torch.uint8, device=device)
    kept = list(batches)
    for batch, _ in batches:
        batch.zero_()
    assert np.array_equal(everything(kept)[0], stored)
    assert np.array_equal(images, stored)


def _among_good_files(root, odd):
    good = encoded(picture(48, 56), "JPEG")
    return write(root, {f"class/{at:02}.jpg": odd if at == 13 else good for at in range(30)})


def test_a_file_that_only_decoding_shows_to_be_damaged_is_named(tmp_path, device):
    damaged = bytearray(encoded(picture(48, 56), "JPEG"))
    table = damaged.index(b"\xff\xc4")
    damaged[table + 5 : table + 21] = b"\xf0" * 16  # more codes than a Huffman table can have
    batches = loader(_among_good_files(tmp_path, damaged), shuffle=False, device=device)
    with pytest.raises(ValueError, match=re.escape(str(tmp_path / "class/13.jpg"))):
        list(batches)
    assert batches.state_dict()["position"] == 12
    _among_good_files(tmp_path, encoded(picture(48, 56), "JPEG"))
    assert len(list(batches)) == 10


def test_a_file_that_dali_refuses_but_a_viewer_shows_is_loaded(tmp_path):
    from nvidia.dali import Pipeline, fn

    whole = encoded(picture(48, 56, seed=1), "JPEG")
    odd = whole[:3] + b"\0" + whole[4:]  # its first marker is lost
    with Pipeline(1, 1, None) as bare:
        bare.set_outputs(fn.decoders.image(fn.external_source(lambda: [np.frombuffer(odd, np.uint8)])))
    with pytest.raises(RuntimeError):
        bare.run()
    root = _among_good_files(tmp_path, odd)
    images, _ = everything(loader(root, shuffle=False))
    assert np.array_equal(images, [Image.open(path) for path in sorted(root.glob("*/*"))])


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"num_workers": 3, "prefetch_factor": 5}], ids=str)
def test_threads_and_prefetching_change_nothing(folder, options):
    expected = loader(folder, "stream", 1, transform=recipe())
    assert_same(loader(folder, "dali", 1, transform=recipe(), **options), expected)


def test_a_used_loader_can_be_pickled(folder):
    used = loader(folder, transform=recipe())
    list(used)
    assert_same(pickle.loads(pickle.dumps(used)), used)


def test_dropped_loaders_take_their_threads_with_them(folder):
    def threads_after(loaders):
        for _ in range(loaders):
            next(iter(loader(folder, size=16, num_workers=2)))
        gc.collect()
        return psutil.Process().num_threads()

    before = threads_after(2)
    assert threads_after(20) <= before + 2


def test_a_program_may_end_in_the_middle_of_an_epoch(folder):
    program = "import sys, fastaug; it = iter(fastaug.Loader(sys.argv[1], size=8, pipeline='dali')); next(it)"
    result = subprocess.run(
        [sys.executable, "-c", program, folder], capture_output=True, text=True, timeout=100
    )
    assert result.returncode == 0
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("backend", [None, "dali"])
@pytest.mark.parametrize("holds_files", [True, False])
def test_the_gpu_graph_keeps_pixels_on_the_gpu(folder, backend, holds_files):
    from fastaug.pipelines.engines import dali_files
    from fastaug.pipelines.engines.dali import DaliPipeline

    options = {"transform": recipe(backend), "mixer": fa.RMix(7, backend=backend)}
    job = loader(folder if holds_files else Pictures(), **options).job
    pipeline = DaliPipeline(replace(job, device=torch.device("cuda")))
    (request,) = Epoch(np.arange(3), 3, 0, 0, job.device)
    used = gpu_operators(pipeline.define, pipeline.feed(request, dali_files.read(job, request.indices)))
    assert "Resize" in used
    # A decoder that is given a region would leave chroma-subsampled files to the CPU.
    assert {name for name in used if "decoders" in name} == ({"decoders__Image"} if holds_files else set())
    assert (used >= {"Flip", "WarpAffine", "Equalize", "PermuteBatch"}) == (backend == "dali")


@pytest.mark.gpu
@pytest.mark.parametrize("size", [None, 32])
def test_nvjpeg_decodes_each_kind_of_jpeg_as_pillow_does(tmp_path, size):
    image = picture(96, 128)
    kinds = [
        {"subsampling": 0},
        {"subsampling": 1},
        {"subsampling": 2},
        {"progressive": True},
        {"keep_rgb": True},
    ]
    files = [encoded(image, "JPEG", **kind) for kind in kinds]
    files += [encoded(image.convert(mode), "JPEG") for mode in ("L", "CMYK")] + [encoded(image)]
    write(tmp_path, {f"class/{at}.jpg": file for at, file in enumerate(files)})
    actual, _ = everything(loader(tmp_path, size=size, device="cuda"))
    expected, _ = everything(loader(tmp_path, "stream", size=size))
    assert np.abs(actual - expected).mean((1, 2, 3)).max() <= NVJPEG_MEAN


@pytest.mark.gpu
def test_a_cuda_graph_can_be_captured_beside_a_live_loader(folder):
    batches = iter(loader(folder, "dali", 1, size=16, device="cuda"))
    images, _ = next(batches)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        doubled = 2 * images
    images.copy_(next(batches)[0])
    graph.replay()
    assert torch.equal(doubled, 2 * images)
