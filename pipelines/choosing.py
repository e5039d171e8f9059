"""Finding a pipeline by name, and picking one for a job."""

import importlib
import importlib.util
import logging

from fastaug.pipelines.pipeline import Job, Pipeline
from fastaug.pipelines.resident import free_memory, resident_bytes

_MODULES = {
    "resident": ("resident", "ResidentPipeline"),
    "stream": ("stream", "StreamPipeline"),
    "dali": ("dali_pipeline", "DaliPipeline"),
    "ffcv": ("ffcv_pipeline", "FfcvPipeline"),
}
PIPELINES = ("auto", *_MODULES)
# The module that each needs, and a command that installs it whether or not there is a clone of fastaug.
EXTRAS = {
    "dali": ("nvidia.dali", 'pip install "nvidia-dali-cuda120>=2.4,<3"'),
    "ffcv": (
        "ffcv",
        "sudo apt-get install g++ pkg-config libopencv-dev libturbojpeg0-dev"
        " && pip install opencv-python-headless setuptools tqdm && pip install --no-deps ffcv==1.0.2",
    ),
}
_RESIDENT_SHARE = 0.25  # of the free memory; the model has yet to claim its own
_RESIDENT_BYTES = 4 << 30  # more would keep the first batch waiting for minutes
logger = logging.getLogger("fastaug")


def is_installed(pipeline: str) -> bool:
    try:
        return pipeline not in EXTRAS or importlib.util.find_spec(EXTRAS[pipeline][0]) is not None
    except ModuleNotFoundError:  # its parent package
        return False


def require(pipeline: str) -> None:
    if not is_installed(pipeline):
        module, command = EXTRAS[pipeline]
        raise ImportError(f"the {pipeline} pipeline needs {module}; install it with: {command}")


def pick(job: Job) -> tuple[str, str]:
    """The best pipeline for `job`, and why."""
    if not job.source.repeatable:
        return "stream", "a Dataset may give new pixels at every read"
    needed, room = resident_bytes(job), min(free_memory(job) * _RESIDENT_SHARE, _RESIDENT_BYTES)
    reason = f"{needed / 2**20:,.0f} MiB decoded, with room for {room / 2**20:,.0f} MiB on {job.device}"
    if needed <= room:
        return "resident", reason
    on_gpu = job.device.type == "cuda" and job.source.encoded and is_installed("dali")
    return "dali" if on_gpu else "stream", reason


def build(name: str, job: Job) -> tuple[str, Pipeline]:
    """The pipeline called `name`, or the best for `job` if that is "auto", and its name."""
    if name == "auto":
        name, reason = pick(job)
        logger.info("Using the %s pipeline for %s: %s", name, job.source.name, reason)
    module, builder = _MODULES[name]
    return name, getattr(importlib.import_module(f"fastaug.pipelines.{module}"), builder)(job)
