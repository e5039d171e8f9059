"""Decoding and framing on threads. Nothing here touches a GPU."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from fastaug.kernels.numba.resize import run_frame
from fastaug.pipelines.decode import jpeg, jpeg_batches
from fastaug.pipelines.decode.frames import filters_of, frame_all
from fastaug.pipelines.job import Job
from fastaug.pipelines.order import Request

_THREAD_NAME = "fastaug-decode"


def even_parts(count: int, threads: int, longest: int | None = None) -> list[slice]:
    """`range(count)` in a part for each thread, or in as many for each as keep a part within `longest`."""
    rounds = 1 if longest is None else -(-count // (longest * threads))
    parts = min(count, threads * rounds)
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def run_ahead[Key, Result](
    groups: Iterable[tuple[Key, Sequence[Callable[[], Result]]]], threads: int, ahead: int
) -> Generator[tuple[Key, list[Result]], None, None]:
    """Run each group's tasks on threads and yield the results in order, `ahead` groups behind."""
    if not ahead:
        yield from ((key, [task() for task in tasks]) for key, tasks in groups)
        return
    pool = ThreadPoolExecutor(threads, _THREAD_NAME)
    pending: deque[tuple[Key, list[Future[Result]]]] = deque()

    def oldest() -> tuple[Key, list[Result]]:
        key, futures = pending.popleft()
        return key, [future.result() for future in futures]

    try:
        for key, tasks in groups:
            pending.append((key, [pool.submit(task) for task in tasks]))
            if len(pending) > ahead:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        # The garbage collector may close this on one of the pool's threads, which cannot wait for itself.
        pool.shutdown(wait=not threading.current_thread().name.startswith(_THREAD_NAME), cancel_futures=True)


def _filled_from_small_jpegs(job: Job, request: Request, out: np.ndarray) -> bool:
    if (found := jpeg_batches.read(job.source, request.indices, job.source_pixels)) is None:
        return False
    plan = job.frame(request, np.full((len(out), 2), found.size))
    if plan is None:
        return jpeg.decode_all(found.files, out)
    if not jpeg.decode_all(found.files, images := np.empty((len(out), *found.size, 3), np.uint8)):
        return False
    window, box = plan.window.contiguous().numpy(), plan.box.contiguous().numpy()
    run_frame(images[:, None], np.arange(len(out)), window, box, out[:, None], 0, len(out), filters_of(plan))
    return True


def fill(job: Job, request: Request, part: slice, out: np.ndarray) -> None:
    """Put `part` of a batch, framed, into that part of (N, H, W, C) `out`."""
    source, indices, out = job.source, request.indices[part], out[part]
    if source.array is not None and job.framing is None:
        out[:] = source.array[indices]
        return
    request = request.part(part)
    if _filled_from_small_jpegs(job, request, out):
        return
    pictures = [source.picture(index) for index in indices.tolist()]
    sizes = np.array([picture.size for picture in pictures], np.int64)
    plan = job.frame(request, sizes)
    if plan is None:
        for picture, target in zip(pictures, out, strict=True):
            target[:] = picture.pixels()
        return
    frame_all(pictures, plan, out)
