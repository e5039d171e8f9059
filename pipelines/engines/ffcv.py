"""The `ffcv` pipeline: FFCV's loader reads a .beton file in our order, through a decoder of our own.

FFCV's stock decoders compile for seconds in every loader, pass over a damaged JPEG in silence, and draw and
resize crops in their own way.
"""

import atexit
import fcntl
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle
from queue import Empty
from typing import Any

import numpy as np
import torch

from fastaug.kernels.numba.resize import resize_image
from fastaug.kernels.numba.runtime.ffcv_guard import guard_if_imported
from fastaug.kernels.plan import FramePlan
from fastaug.pipelines.decode.frames import filters_of
from fastaug.pipelines.decode.picture import naming
from fastaug.pipelines.engines.stream import Buffer, side_stream_for
from fastaug.pipelines.engines.workers import even_parts
from fastaug.pipelines.job import Batches, Job
from fastaug.pipelines.order import Epoch
from fastaug.pipelines.sources.beton import BetonSource


@contextmanager
def keeping_threads() -> Iterator[None]:
    """FFCV sets torch's thread count when it is imported, and in every loader."""
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


with keeping_threads():
    import ffcv
    from ffcv.fields.decoders import SimpleRGBImageDecoder
    from ffcv.loader.epoch_iterator import EpochIterator
    from ffcv.pipeline.compiler import Compiler

    from fastaug.pipelines.engines.ffcv_decode import read_framed, read_whole

guard_if_imported()

_THREAD_NAME = "fastaug-ffcv"
_PIXELS_PER_LOAD = 1 << 20  # small batches are read together, or handing them over would cost the most
_PIXELS_PER_TASK = 1 << 19  # to decode or resize: a few photographs, or a millisecond
_COPIES_PER_DECODE = 16  # raw pixels that can be copied in the time that it takes to decode one


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Kept for good, because FFCV never frees the decoder that it gives a thread."""
    return ThreadPoolExecutor(threads, _THREAD_NAME)


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pools but not their threads


@contextmanager
def _writers_held_off(file: int) -> Iterator[bool]:
    """Whether Linux grants a lease, under which whoever wants to change the file waits until we are done."""
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # to tell of such a wish; the default would kill us
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        granted = True
    except OSError:  # it is someone else's, or open for writing, or on a file system without leases
        granted = False
    try:
        yield granted
    finally:
        if granted:  # closing the file would not end it if a child had been forked meanwhile
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)


@dataclass(frozen=True)
class _Order:
    """What FFCV hands the decoder in place of a batch's bare indices."""

    indices: np.ndarray
    frames: FramePlan | None
    out: np.ndarray  # (N, H, W, C) uint8

    def __len__(self) -> int:
        return len(self.indices)


class _Decoder(SimpleRGBImageDecoder):
    def __init__(self, job: Job, source: BetonSource) -> None:
        super().__init__()
        self._source, self._threads = source, job.threads
        self._records = np.column_stack([source.pointers, source.lengths, source.sizes, source.is_jpeg])
        only_copies = job.framing is None and not source.is_jpeg.any()
        work = job.most_pixels / (_COPIES_PER_DECODE if only_copies else 1)
        self._per_task = max(1, int(_PIXELS_PER_TASK / work))

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, None]:
        return previous_state, None

    def generate_code(self) -> Callable[..., None]:
        return self._decode

    def _decode(self, order: _Order, _memory: None, _metadata: np.ndarray, storage: tuple) -> None:
        """Touching FFCV's map of a file that has been cut would kill the process, so that takes a lease."""
        source, mapped = self._source, np.asarray(storage[0])
        with naming(source.name):
            file = os.open(source.beton, os.O_RDONLY)
        try:
            with _writers_held_off(file) as is_safe:
                with naming(source.name):
                    source.check_unchanged(file)
                self._fill(order, (file, mapped if is_safe else mapped[:0]))
        finally:
            os.close(file)
        if not is_safe:
            with naming(source.name):
                source.check_unchanged(source.beton)

    def _fill(self, order: _Order, file: tuple[int, np.ndarray]) -> None:
        count, frames, out = len(order), order.frames, order.out
        records, done = self._records[order.indices], np.empty(count, np.bool_)
        rgb = out if out.shape[3] == 3 else np.empty((*out.shape[:3], 3), np.uint8)
        if frames is None:
            read = partial(read_whole, file, records, rgb, done)
        else:
            window, box = frames.window.contiguous().numpy(), frames.box.contiguous().numpy()
            read = partial(read_framed, file, records, window, box, filters_of(frames), rgb, done)
        self._in_parts(read, count)
        if rgb is not out:
            out[:] = rgb[..., :1]
        if not done.all():
            for at in np.flatnonzero(~done).tolist():
                self._second_try(order, at)

    def _in_parts(self, read: Callable[[int, int], None], count: int) -> None:
        threads = self._threads if 4 * count > self._per_task else 1
        parts = iter(even_parts(count, threads, self._per_task))

        def work() -> None:
            for part in parts:
                read(part.start, part.stop)

        others = [_pool(self._threads).submit(work) for _ in range(threads - 1)]
        work()
        for other in others:
            other.result()

    def _second_try(self, order: _Order, at: int) -> None:
        """Pillow reads a JPEG that is merely odd, and says what is wrong with one that is damaged."""
        index, frames, out = int(order.indices[at]), order.frames, order.out[at]
        pixels = self._source.pixels(index)
        with naming(self._source.describe(index)):
            if frames is None:
                out[:] = pixels
            else:
                resize_image(
                    pixels, frames.window[at].numpy(), frames.box[at].numpy(), out, filters_of(frames)[at]
                )


class _Reader(EpochIterator):
    """FFCV's reading thread, made to pass errors on, to stop when asked, and to leave the GPU alone."""

    def __init__(
        self, loader: ffcv.Loader, job: Job, source: BetonSource, epoch: Epoch, ring: list[Buffer]
    ) -> None:
        self._job, self._source, self._work = job, source, list(zip(epoch, cycle(ring)))
        # FFCV makes streams on the current device.
        with torch.cuda.device(job.device) if job.device.type == "cuda" else nullcontext():
            super().__init__(loader, epoch.indices)
        atexit.register(self.close)  # Python aborts if it ends while a daemon thread is inside torch

    def run(self) -> None:
        self.name, self.cuda_streams = _THREAD_NAME, [None]
        try:
            for number, (request, buffer) in enumerate(self._work):
                if self.terminate_event.is_set():
                    return
                indices = request.indices
                frames = self._job.frame(request, self._source.sizes[indices])
                self.run_pipeline(number, _Order(indices, frames, buffer.pixels[: len(indices)]), 0, None)
                self.output_queue.put(None)
        except Exception as error:
            self.output_queue.put(error)

    def framed(self) -> Iterator[torch.Tensor]:
        """Framed uint8 (N, C, H, W) batches on the device. Each is valid until the next is asked for."""
        for request, buffer in self._work:
            if (error := self.output_queue.get()) is not None:
                raise error
            yield buffer.send(len(request.indices))
            buffer.wait_until_free()  # taking the next batch lets the thread move on to this buffer

    def close(self) -> None:
        super().close()
        atexit.unregister(self.close)
        with suppress(Empty):
            self.output_queue.get_nowait()  # makes room for the one batch that may be under way
        # The garbage collector may get here on one of our threads, which must not wait for the reader.
        if self.is_alive() and not threading.current_thread().name.startswith(_THREAD_NAME):
            self.join()


def _apart(part: torch.Tensor) -> torch.Tensor:
    """Part of a load as a tensor with a storage of its own, which on a CPU takes no copy."""
    return torch.from_numpy(part.numpy()) if part.is_cpu else part.clone()


class FfcvPipeline:
    def __init__(self, job: Job) -> None:
        if not isinstance(job.source, BetonSource):
            raise ValueError(
                f"the ffcv pipeline reads only .beton files, and {job.source.name} is not one; "
                "make them with: fastaug pack --data SOURCE --out FOLDER"
            )
        self.job, self._source = job, job.source
        self._idle: dict[tuple[int, int], list[Buffer]] = {}  # the last epoch's, since new pages are slow
        fields: dict[str, list[_Decoder] | None] = dict.fromkeys(job.source.fields)
        fields[job.source.fields[job.source.image_field]] = [_Decoder(job, job.source)]
        compiling = Compiler.is_enabled
        Compiler.set_enabled(False)  # the decoder's inner loops are compiled already
        try:
            with keeping_threads(), naming(job.source.name):
                self._loader = ffcv.Loader(
                    str(job.source.beton),
                    len(job.source),  # we cut an epoch into batches ourselves
                    num_workers=1,
                    os_cache=True,
                    seed=0,  # else it would draw one from NumPy's global generator
                    pipelines=fields,
                    batches_ahead=max(job.prefetch, 1),
                )
        finally:
            Compiler.set_enabled(compiling)

    def __reduce__(self) -> tuple[type, tuple[Job]]:
        return FfcvPipeline, (self.job,)  # FFCV's generated code cannot be pickled

    def batches(self, epoch: Epoch) -> Batches:
        job, source = self.job, self._source
        with naming(source.name):
            source.check_unchanged(source.beton)
        per_load = max(1, int(_PIXELS_PER_LOAD / (epoch.batch_size * job.most_pixels)))
        loads = epoch.merged(per_load)
        # One buffer is being filled and one is in use, beside those in the queue.
        count = min(self._loader.batches_ahead + 2, len(loads))
        length = min(loads.batch_size, len(epoch.indices))
        if (ring := self._idle.pop((count, length), None)) is None:
            side_stream = side_stream_for(job.device)
            ring = [Buffer(job, length, side_stream) for _ in range(count)]
        with closing(_Reader(self._loader, job, source, loads, ring)) as reader:
            parts = zip(reader.framed(), epoch.sizes_within(per_load), strict=True)
            framed = (images for load, sizes in parts for images in load.split_with_sizes(sizes))
            for request, images in zip(epoch, framed, strict=True):
                yield job.finish_read(request, _apart(images) if job.only_frames else images)
        self._idle = {(count, length): ring}
