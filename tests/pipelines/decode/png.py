"""A PNG decoder written from the specification, so that PngSuite is not checked against Pillow itself."""

import struct
import zlib
from collections import defaultdict

import numpy as np

_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def _unfiltered(kind, row, above, step):
    for i in range(len(row)):
        left, up, corner = (row[i - step], above[i], above[i - step]) if i >= step else (0, above[i], 0)
        paeth = min((left, up, corner), key=lambda value: abs(left + up - corner - value))
        row[i] = (row[i] + (0, left, up, (left + up) // 2, paeth)[kind]) % 256
    return row


def over_white(data):
    """(H, W, 3) float64 levels."""
    chunks, at = defaultdict(bytes), 8
    while at < len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        chunks[name] += data[at + 8 : at + 8 + length]
        at += length + 12
    width, height, depth, color, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[color]
    samples, stream = np.zeros((height, width, channels), int), iter(zlib.decompress(chunks[b"IDAT"]))
    for top, left, down, across in _ADAM7 if interlaced else [(0, 0, 1, 1)]:
        part = samples[top::down, left::across]
        bits = part.shape[1] * channels * depth
        row = [0] * -(-bits // 8)
        for line in part:
            row = _unfiltered(next(stream), [next(stream) for _ in row], row, max(channels * depth // 8, 1))
            digits = np.unpackbits(np.array(row, np.uint8))[:bits].reshape(-1, channels, depth)
            line[:] = digits @ (1 << np.arange(depth)[::-1])
    if color == 3:
        return np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)[samples[..., 0]].astype(float)
    unit = samples / (2**depth - 1)
    if color >= 4:
        unit = unit[..., :-1] * unit[..., -1:] + 1 - unit[..., -1:]
    return 255 * np.broadcast_to(unit, (height, width, 3))
