"""Any model by its name: a built-in one, timm's, or a user's own."""

from torch import nn

from fastaug.models.builtin import check_model_name, create_model
from fastaug.models.custom import import_model
from fastaug.models.timm_models import create_timm_model, is_timm, published_settings
from fastaug.models.weight_files import load_weights


def is_import_path(name: str) -> bool:
    return ":" in name and not is_timm(name)


def is_built_in(name: str) -> bool:
    return ":" not in name and not name.startswith("<")


def check_name(name: str, *, pretrained: bool = False) -> None:
    if is_timm(name):
        published_settings(name)
    elif pretrained:
        raise ValueError(
            "--pretrained needs a model of timm's, such as timm:resnet18.a1_in1k; or give --weights"
        )
    elif is_built_in(name):
        check_model_name(name)


def model_named(
    name: str,
    classes: int,
    *,
    channels: int = 3,
    size: int | None = None,
    pretrained: bool = False,
    weights: str | None = None,
) -> nn.Module:
    if is_timm(name):
        return create_timm_model(name, classes, size, pretrained=pretrained, weights=weights)
    model = (
        import_model(name, classes)
        if is_import_path(name)
        else create_model(name, classes, channels=channels)
    )
    if weights is not None:
        load_weights(model, weights)
    return model
