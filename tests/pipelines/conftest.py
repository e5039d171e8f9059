from functools import cache

import pytest

import fastaug as fa
from tests.pipelines.samples import write_numbered


@pytest.fixture(autouse=True)
def _small_groups(monkeypatch):
    """Or each of these tiny epochs would be made in one piece. Up to four 12x12 images are still grouped."""
    monkeypatch.setattr("fastaug.pipelines.engines.small_batches._PIXELS_PER_GROUP", 16 * 12 * 12)


@pytest.fixture(params=["resident", "stream", "dali", "ffcv"])
def pipeline(request, extra):
    if module := {"dali": "nvidia.dali", "ffcv": "ffcv"}.get(request.param):
        extra(module)
    return request.param


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    @cache
    def packed(source, split):
        from fastaug.pipelines.pack import pack

        path = tmp_path_factory.mktemp("packed") / "data.beton"
        pack(source, path, split=split, encoding="raw")
        return path

    return packed


@pytest.fixture
def readable(pipeline, packed):
    """The arguments under which this pipeline reads a path. FFCV reads only what has been packed."""

    def readable(source, split=None):
        if pipeline == "ffcv":
            source, split = packed(source, split), None
        return {"source": source, "split": split, "pipeline": pipeline}

    return readable


@pytest.fixture
def load(readable):
    def load(source, batch_size=8, *, split=None, device="cpu", **options):
        return fa.Loader(**readable(source, split), batch_size=batch_size, device=device, **options)

    return load


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """`numbered(count)` is a folder of that many images, sorted by class, whose red level is their index."""
    return cache(lambda count: write_numbered(tmp_path_factory.mktemp("numbered"), count))


@pytest.fixture
def as_rank(monkeypatch):
    """Sets what torchrun sets."""

    def as_rank(rank, world_size):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(world_size))

    return as_rank
