"""Run in a process of its own, since torch's precision settings cannot all be set back to their defaults."""

import logging
import os
import pickle
import random
import sys
import warnings

import numpy as np
import torch
from torch import backends

import fastaug as fa
from fastaug.common.allocator import keep_freed_pages
from tests.evaluation.problems import problem

LAYERS = (
    backends.cuda.matmul,
    backends.cudnn.conv,
    backends.cudnn.rnn,
    backends.mkldnn.matmul,
    backends.mkldnn.conv,
)


def told(read):
    try:
        return read()
    except RuntimeError:
        return "refused"


def precision():
    old = lambda: backends.cuda.matmul.allow_tf32, lambda: backends.cudnn.allow_tf32
    return [*map(told, (*old, torch.get_float32_matmul_precision)), *(x.fp32_precision for x in LAYERS)]


def state():
    generators = pickle.dumps((torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()))
    settings = backends.fp32_precision, backends.cudnn.benchmark, torch.get_num_threads(), precision()
    return (
        generators,
        settings,
        dict(os.environ),
        list(sys.path),
        list(warnings.filters),
        list(logging.root.handlers),
    )


data, model = problem(4)[:2], fa.create_model("wrn-10-1", 4)
fa.PGD(steps=1)(model, *data)
fa.evaluate(model, data, measures=["fgsm"])  # what importing changes is not ours
assert keep_freed_pages.cache_info().misses == 0
inside = []
model.register_forward_hook(lambda *_: inside.append(precision()))
for holder, name, value in [
    (backends.cudnn, "benchmark", True),
    (backends, "fp32_precision", "tf32"),
    (backends, "fp32_precision", "none"),
    (backends.cuda.matmul, "allow_tf32", True),
    (backends.cudnn, "allow_tf32", False),
    (backends.cuda.matmul, "allow_tf32", False),
    (backends.cuda.matmul, "fp32_precision", "tf32"),
    (backends.mkldnn.conv, "fp32_precision", "bf16"),
    (backends.cudnn.conv, "fp32_precision", "tf32"),
]:
    setattr(holder, name, value)
    before = state()
    fa.PGD(steps=1, seed=0)(model, *data)
    inside.clear()
    fa.evaluate(model, data, measures=["fgsm"])
    assert state() == before, (name, value, before[1], state()[1])
    assert inside and all(seen == [False, False, "highest"] + ["ieee"] * 5 for seen in inside), inside
    if value == "none":  # what was inherited is still inherited
        assert backends.cuda.matmul.fp32_precision == "none"
