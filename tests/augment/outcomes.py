"""Comparing what fastaug and another library make of one image, as distributions over results."""

from collections import Counter

import numpy as np
import torch
from scipy import stats

from tests.kernels.reference import to_pillow
from tests.kernels.samples import noise

IMAGE = noise(1, 3, 22, 26)
PICTURE = to_pillow(IMAGE[0].float())


def ours(transform, count):
    """How often each result comes up, by its bytes."""
    results = transform(IMAGE.expand(count, -1, -1, -1).contiguous(memory_format=torch.channels_last))
    return Counter(image.tobytes() for image in results.permute(0, 2, 3, 1).numpy())


def odds(weighted_pictures):
    total = Counter()
    for picture, weight in weighted_pictures:
        total[picture.tobytes()] += weight
    return total


def assert_drawn_from(transform, expected, count=8000):
    """Every result is, bit for bit, one of `expected`, and they come up in proportion to its weights."""
    found = ours(transform, count)
    assert found.keys() <= expected.keys(), f"{len(found.keys() - expected.keys())} results are unknown"
    if len(expected) > 1:
        weights = np.array(list(expected.values()))
        assert (
            stats.chisquare([found[key] for key in expected], weights * count / weights.sum()).pvalue > 1e-3
        )
