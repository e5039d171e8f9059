"""What DALI is given for each sample.

Its decoder gets plain JPEG files as they are. Others it would show wrongly (alpha, 16 bits, CMYK) or let
pass when they are cut short, so we decode those, and it gets their pixels under a PPM header.
"""

from typing import NamedTuple

import numpy as np

from fastaug.kernels.plan import Size
from fastaug.pipelines.decode import jpeg_batches
from fastaug.pipelines.job import Job
from fastaug.pipelines.sources.base import Source


class Sample(NamedTuple):
    data: np.ndarray  # an image file's bytes, or (H, W, C) pixels where the source holds no files
    size: Size


def _sample(source: Source, index: int, pass_jpeg: bool) -> Sample:
    picture = source.picture(index)
    if not source.encoded:
        return Sample(picture.pixels(), picture.size)
    file = picture.plain_jpeg if pass_jpeg else None
    if file is None:
        file = b"P6\n%d %d\n255\n" % picture.size[::-1] + picture.pixels().tobytes()
    return Sample(np.frombuffer(file, np.uint8), picture.size)


def read(job: Job, indices: np.ndarray, pass_jpeg: bool = True) -> list[Sample]:
    if pass_jpeg and (found := jpeg_batches.read(job.source, indices, job.source_pixels)):
        return [Sample(np.frombuffer(file, np.uint8), found.size) for file in found.files]
    return [_sample(job.source, index, pass_jpeg) for index in indices.tolist()]
