"""Files of weights that users bring. Reading one runs no code."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn


def read_weights(path: str) -> dict[str, Tensor]:
    """A state dict, from a .safetensors file or from what torch.save wrote."""
    try:
        if path.endswith(".safetensors"):
            return load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError):
        raise ValueError(
            f"{path} is damaged, or holds more than tensors; save a state_dict() alone"
        ) from None
    inner = [key for key in ("state_dict", "model") if isinstance(state, Mapping) and key in state]
    state = state[inner[0]] if len(inner) == 1 else state
    if not isinstance(state, Mapping) or not all(isinstance(each, Tensor) for each in state.values()):
        raise ValueError(f"{path} does not hold one state dict; save a state_dict() alone")
    wrapped = all(name.startswith("module.") for name in state)  # by DistributedDataParallel
    return {name.removeprefix("module.") if wrapped else name: each for name, each in state.items()}


def load_weights(model: nn.Module, path: str) -> None:
    try:
        model.load_state_dict(read_weights(path))
    except RuntimeError as error:
        raise ValueError(f"{path} does not fit the model: {' '.join(str(error).split()):.300}") from None


def exported_notes(path: str) -> dict:
    """What `fastaug export` wrote beside the weights, if it wrote this file."""
    if Path(path).suffix != ".safetensors":
        return {}
    with safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {}).get("fastaug", "{}"))
