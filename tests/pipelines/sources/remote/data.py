"""Small data sets to serve."""

import numpy as np

import fastaug as fa
from tests.pipelines.samples import encoded, everything, noise, write_tar

IMAGES = [noise(seed=seed) for seed in range(8)]
LABELS = [0, 1, 2, 1, 2, 0, 2, 1]


def shard(path, indices, label="{}", padding=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    files = {"padding.bin": np.random.default_rng(0).bytes(padding)} if padding else {}
    for index in indices:
        files |= {
            f"{index}.png": encoded(IMAGES[index]),
            f"{index}.cls": label.format(LABELS[index]).encode(),
        }
    return write_tar(path, files)


def parquet(path, indices, **columns):
    import pyarrow.parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    images = [{"bytes": encoded(IMAGES[index]), "path": None} for index in indices]
    table = pyarrow.table({"image": images, "label": [LABELS[index] for index in indices], **columns})
    pyarrow.parquet.write_table(table, path)
    return path


def assert_holds(source, indices, **options):
    images, labels = everything(fa.Loader(source, 4, device="cpu", **options))
    assert np.array_equal(images, [IMAGES[index] for index in indices])
    assert labels == [LABELS[index] for index in indices]


def cached(cache):
    return sorted(path.name for path in cache.glob("remote/files/*/[!.]*"))
