"""timm's models, named `timm:NAME`, made to take pixels in [0, 1]."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.common import extras
from fastaug.common.precision import autocast
from fastaug.models.weight_files import read_weights

_PREFIX = "timm:"


def is_timm(name: str) -> bool:
    return name.startswith(_PREFIX)


def _registered(name: str) -> str:
    """timm would also follow a name to a hub or a folder, which a run folder is not trusted to choose."""
    timm, name = extras.require("timm"), name.removeprefix(_PREFIX)
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"timm has no model {name!r}; timm.list_models(pretrained=True) names them")
    return name


def published_settings(name: str) -> dict[str, Any]:
    """timm's record of how the model was trained. Nothing is downloaded."""
    timm, name = extras.require("timm"), _registered(name)
    try:
        return timm.get_pretrained_cfg(name).to_dict()
    except (RuntimeError, AttributeError):
        known = ", ".join(timm.list_pretrained(name.partition(".")[0])) or "none"
        raise ValueError(f"timm has no weights called {name!r}; it has {known}") from None


def framing_of(published: Mapping[str, Any], size: int | None = None) -> dict[str, Any]:
    """The options that frame images as timm does for this model, at its own size or at `size`."""
    size = size or min(published["input_size"][1:])
    return {
        "size": size,
        "resize": max(math.floor(size / published["crop_pct"]), size),
        "interpolation": published["interpolation"],
        "squash": published["crop_mode"] == "squash",
    }


@cache
def has_batch_norm(name: str) -> bool:
    with torch.device("meta"):
        network = extras.require("timm").create_model(_registered(name))
    return any(isinstance(module, nn.BatchNorm2d) for module in network.modules())


class TimmClassifier(nn.Module):
    """The normalisation that `network` was trained with, and then `network`. Grey images are taken too."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(network.pretrained_cfg[name]).view(-1, 1, 1))
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            images = (images / 255).to(self.mean.dtype)
        features = self.network.forward_features((images - self.mean) / self.std)
        if not isinstance(features, Tensor):
            return self.network.forward_head(features)
        # The KL attack and the JS loss live on differences between logits, which 16 bits would round away.
        with autocast(images.device, "fp32"):
            return self.network.forward_head(features.to(self.mean.dtype))


def create_timm_model(
    name: str,
    classes: int | None,
    size: int | None = None,
    *,
    pretrained: bool = False,
    weights: str | None = None,
) -> TimmClassifier:
    """With a new head if `classes` is not the number that the weights have. None keeps theirs."""
    published, options = published_settings(name), dict[str, Any]()
    if classes is not None:
        options["num_classes"] = classes
    if size is not None and published["fixed_input_size"]:
        options["img_size"] = size
    create = partial(extras.require("timm").create_model, _registered(name), **options)
    if weights is not None:
        return TimmClassifier(_from_file(create, published, weights, name))
    if not pretrained:
        return TimmClassifier(create())
    if not (published.get("hf_hub_id") or published.get("url")):
        raise ValueError(f"timm has no pretrained weights for {name}; give a file of them as --weights")
    try:
        return TimmClassifier(create(pretrained=True))
    except Exception as error:  # of the network or the hub, each with kinds of its own
        raise OSError(
            f"cannot get the weights of {name} from the model hub ({error!s:.200}); "
            "without a connection, give a file of them as --weights"
        ) from None


def _from_file(
    create: Callable[..., nn.Module], published: Mapping[str, Any], path: str, name: str
) -> nn.Module:
    """Through timm's loader, which renames keys and resizes position embeddings."""
    state, heads = read_weights(path), published["classifier"]
    heads = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    classes = len(state.get(f"{heads[0]}weight", ()))
    try:
        network, twin = (
            create(
                pretrained=True, pretrained_cfg_overlay={"state_dict": dict(state), "num_classes": classes}
            )
            for _ in range(2)
        )
    except (RuntimeError, KeyError, AssertionError, ValueError) as error:
        raise ValueError(f"{path} does not fit {name}: {' '.join(str(error).split()):.300}") from None
    # With a new head, timm passes over missing keys. What it left random differs between two loads.
    for (key, weight), other in zip(network.named_parameters(), twin.parameters(), strict=True):
        if not (key.startswith(heads) or torch.equal(weight, other)):
            raise ValueError(f"{path} does not fit {name}: it has nothing for {key}")
    return network
