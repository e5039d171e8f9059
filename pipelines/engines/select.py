"""Finding a pipeline by name, and picking one for a job."""

import importlib
import logging

from fastaug.common.extras import is_installed
from fastaug.pipelines.engines.resident import ResidentPipeline, free_memory, resident_bytes
from fastaug.pipelines.job import Job, Pipeline

_MODULES = {
    "resident": ("resident", "ResidentPipeline"),
    "stream": ("stream", "StreamPipeline"),
    "dali": ("dali", "DaliPipeline"),
    "ffcv": ("ffcv", "FfcvPipeline"),
    "workers": ("processes", "WorkersPipeline"),
}
NAMES = ("auto", *_MODULES)
PIPELINES = tuple(name for name in NAMES if name != "workers")  # those that read more than a Dataset
_RESIDENT_SHARE = 0.25  # of the free memory; the model has yet to claim its own
_RESIDENT_BYTES = 4 << 30  # more would keep the first batch waiting for minutes
_ESTIMATE_SLACK, _SMALLEST_BUDGET = 2, 64 << 20  # what it may keep, where a few headers gave a low estimate
logger = logging.getLogger("fastaug")


def _room(job: Job) -> float:
    return min(free_memory(job) * _RESIDENT_SHARE, _RESIDENT_BYTES)


def pick(job: Job, room: float | None = None) -> tuple[str, str]:
    """The best pipeline for `job`, with `room` bytes for decoded data, and why."""
    if not job.source.repeatable:
        return "stream", "a Dataset may give new pixels at every read"
    needed, room = resident_bytes(job), _room(job) if room is None else room
    reason = f"{needed / 2**20:,.0f} MiB decoded, with room for {room / 2**20:,.0f} MiB on {job.device}"
    if needed <= room:
        return "resident", reason
    on_gpu = job.device.type == "cuda" and job.source.encoded and is_installed("dali")
    return "dali" if on_gpu else "stream", reason


def build(name: str, job: Job) -> tuple[str, Pipeline]:
    """The pipeline called `name`, or the best for `job` if that is "auto", and its name."""
    if name == "auto":
        name, reason = pick(job, room := _room(job))
        logger.info("Using the %s pipeline for %s: %s", name, job.source.name, reason)
        if name == "resident":
            budget = max(_ESTIMATE_SLACK * resident_bytes(job), _SMALLEST_BUDGET)
            return name, ResidentPipeline(job, min(budget, room))
    module, builder = _MODULES[name]
    return name, getattr(importlib.import_module(f"fastaug.pipelines.engines.{module}"), builder)(job)
