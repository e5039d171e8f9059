"""Writing a run's model in a form that runs without fastaug, and checking it against the run."""

import copy
import json
import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from fastaug.common import extras
from fastaug.common.files import replacing
from fastaug.models.builtin import TORCHVISION_MODELS, as_torchvision
from fastaug.models.by_name import is_built_in
from fastaug.models.outputs import logits_of
from fastaug.models.timm_models import TimmClassifier

Notes = dict[str, Any]
Reopened = Callable[[Tensor], Tensor]  # the file's model, from pixels in [0, 1] to logits
_BATCH_SIZES = (1, 3)  # neither is the one that is traced
_SLACK = 1e-3  # of the largest logit


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return logits_of(self.model(images))


def _program(model: nn.Module, example: Tensor) -> torch.export.ExportedProgram:
    any_batch = {"images": {0: torch.export.Dim("batch")}}
    try:
        return torch.export.export(_Logits(model).eval(), (example,), dynamic_shapes=any_batch)
    except Exception as error:  # the tracer has many kinds
        raise ValueError(
            "torch.export cannot trace this model for any batch size; try .safetensors"
        ) from error


def _pt2(model: nn.Module, name: str, example: Tensor, notes: Notes, path: Path) -> Reopened:
    with path.open("wb") as file:
        torch.export.save(_program(model, example), file, extra_files={"fastaug.json": json.dumps(notes)})
    with path.open("rb") as file:
        return torch.export.load(file).module()


def _onnx(model: nn.Module, name: str, example: Tensor, notes: Notes, path: Path) -> Reopened:
    extras.check("onnxscript")
    runtime, exporter = extras.require("onnxruntime"), logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)  # it lists operators that no classifier has
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program: Any = torch.onnx.export(
                _program(model, example),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes={"images": {0: "batch"}},
                verbose=False,
            )
    finally:
        exporter.setLevel(level)
    program.model.metadata_props["fastaug"] = json.dumps(notes)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    path.write_bytes(program.model_proto.SerializeToString())
    session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def _safetensors(model: Any, name: str, example: Tensor, notes: Notes, path: Path) -> Reopened:
    """These hold no normalisation, so the notes say which one the weights expect."""
    if is_built_in(name) and name not in TORCHVISION_MODELS:
        raise ValueError(f"neither timm nor torchvision has a {name} for these weights; export .onnx or .pt2")
    plain, mean, std = model, torch.zeros(1, 1, 1), torch.ones(1, 1, 1)
    if is_built_in(name) or isinstance(model, TimmClassifier):
        plain, mean, std = (
            as_torchvision(model, name) if is_built_in(name) else model.network,
            model.mean,
            model.std,
        )
    notes |= {"mean": mean.flatten().tolist(), "std": std.flatten().tolist()}
    weights = {
        key: each.clone(memory_format=torch.contiguous_format) for key, each in plain.state_dict().items()
    }
    save_file(weights, path, {"format": "pt", "fastaug": json.dumps(notes)})
    reopened = copy.deepcopy(plain)
    for weight in reopened.parameters():
        weight.detach().zero_()
    reopened.load_state_dict(load_file(path))
    return lambda images: logits_of(reopened((images - mean) / std))


FORMATS = {".onnx": _onnx, ".pt2": _pt2, ".safetensors": _safetensors}


def _examples(count: int, shape: tuple[int, int, int]) -> Tensor:
    """Smooth like photographs, since noise alone would drive a trained model far from its usual values."""
    coarse = torch.rand(count, shape[0], 7, 7, generator=torch.Generator().manual_seed(count))
    return nn.functional.interpolate(coarse, shape[1:], mode="bilinear").contiguous()


def export(model: Any, settings: Mapping[str, Any], sides: tuple[int, int], out: Path) -> float:
    """For a model from `load_model`. Returns the largest difference in a logit between it and the file."""
    if out.suffix not in FORMATS:
        raise ValueError(f"{out} must end in one of {', '.join(FORMATS)}")
    shape, framing = (settings["channels"], *sides), model.preprocessing
    notes = {
        "model": settings["model"],
        "classes": model.classes,
        "input": {"shape": [None, *shape], "range": [0, 1]},
        "preprocessing": asdict(framing) if framing else {},
    }
    model = model.to(memory_format=torch.contiguous_format).requires_grad_(False)
    with replacing(out) as partial, torch.no_grad():
        reopened, worst = (
            FORMATS[out.suffix](model, settings["model"], _examples(2, shape), notes, partial),
            0.0,
        )
        for images in (_examples(count, shape) for count in _BATCH_SIZES):
            expected = logits_of(model(images))
            gap = (reopened(images) - expected).abs().max().item()
            if not gap <= _SLACK * max(expected.abs().max().item(), 1):
                raise ValueError(
                    f"the exported model's logits are up to {gap:.3g} from the run's; nothing is written"
                )
            worst = max(worst, gap)
    return worst
