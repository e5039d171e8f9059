"""A child that is forked after torch has used its threads must not wait for them."""

import subprocess
import sys

from tests.pipelines.samples import encoded, noise, write

PROGRAM = """
import multiprocessing, sys, numpy as np, torch, fastaug as fa
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
torch.set_num_threads(2)
torch.ones(1 << 20).add_(1)
arrays = np.random.default_rng(0).integers(0, 256, (40000, 8, 8, 3), np.uint8), np.arange(40000) % 10
tensors = torch.from_numpy(arrays[0]).permute(0, 3, 1, 2).contiguous(), torch.from_numpy(arrays[1])
cases = [
    (arrays, {"pipeline": "resident", "transform": fa.RandomCrop(8, 1), "mixer": fa.Mixup(10), "limit": 900}),
    (arrays, {"pipeline": "resident", "size": 128, "limit": 600, "transform": fa.Normalize(0.5, 0.5)}),
    (tensors, {"pipeline": "stream", "transform": lambda images: 1 - images, "dtype": torch.float16}),
    (torch.utils.data.TensorDataset(*tensors), {"limit": 35000}),
    (arrays, {"mixer": fa.Mixup(10)}),
    (ImageFolder(sys.argv[1], T.Compose([T.RandomResizedCrop(224), T.ToTensor(), T.Lambda(torch.neg)])), {}),
]

def sums():
    for source, options in cases:
        loader = fa.Loader(source, 256, shuffle=True, seed=0, device="cpu", **options)
        yield next(iter(loader))[0].numpy().sum(dtype=float), len(loader)
        loader.preload()

expected = list(sums())

def child():
    import faulthandler
    faulthandler.dump_traceback_later(60, exit=True)
    assert list(sums()) == expected

(process := multiprocessing.get_context("fork").Process(target=child)).start()
process.join()
sys.exit(process.exitcode)
"""


def test_a_loader_gives_the_same_batches_in_a_forked_child(tmp_path):
    write(tmp_path, {"a/0.png": encoded(noise(300, 300))})
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True, timeout=280
    )
    assert result.returncode == 0, result.stderr
