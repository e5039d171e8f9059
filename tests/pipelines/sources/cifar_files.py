"""Small data sets in the four layouts in which CIFAR is published."""

import pickle
import struct

import numpy as np

LAYOUTS = ("cifar-10-batches-py", "cifar-10-batches-bin", "cifar-100-python", "cifar-100-binary")
IMAGES = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
LABELS = [index * 7 % 10 for index in range(24)]
NAMES = [f"class_{9 - label}" for label in range(10)]  # not in alphabetical order
SPLITS = {"train": slice(0, 20), "test": slice(20, 24)}


def _python2(value):
    """The opcodes that cPickle wrote for the published files, whose strings are bytes."""
    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        return b"T" + struct.pack("<i", len(data)) + data
    if isinstance(value, int):
        return b"J" + struct.pack("<i", value)
    if isinstance(value, list):
        return b"](" + b"".join(map(_python2, value)) + b"e"
    if isinstance(value, dict):
        return b"}(" + b"".join(_python2(key) + _python2(item) for key, item in value.items()) + b"u"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R"
    dtype = b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    shape = b"".join(map(_python2, value.shape)) + b"\x86"
    return empty + b"(K\1" + shape + dtype + b"\x89" + _python2(value.tobytes()) + b"tb"


def files(layout, protocol=None):
    """By path. Pickles are Python 2's, or this Python's in `protocol`."""

    def pickled(record):
        return b"\x80\2" + _python2(record) + b"." if protocol is None else pickle.dumps(record, protocol)

    hundred, binary = "100" in layout, "bin" in layout
    parts = {f"data_batch_{part + 1}": slice(4 * part, 4 * part + 4) for part in range(5)}
    found = {}
    for name, part in (SPLITS if hundred else parts | {"test_batch": SPLITS["test"]}).items():
        rows, fine = IMAGES[part].transpose(0, 3, 1, 2).reshape(-1, 3072), LABELS[part]
        labels = {"coarse_labels": [1] * len(fine), "fine_labels": fine} if hundred else {"labels": fine}
        if binary:
            found[f"{name}.bin"] = np.column_stack([*labels.values(), rows]).astype(np.uint8).tobytes()
        else:
            found[name] = pickled({"data": rows, "batch_label": name, **labels})
    if binary:
        found["fine_label_names.txt" if hundred else "batches.meta.txt"] = "\n".join([*NAMES, "\n"]).encode()
    elif hundred:
        found["meta"] = pickled({"coarse_label_names": ["a", "b"], "fine_label_names": NAMES})
    else:
        found["batches.meta"] = pickled({"label_names": NAMES})
    return {f"{layout}/{name}": data for name, data in found.items()} | {f"{layout}/readme.html": b"<html>"}
