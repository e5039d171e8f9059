"""Which of a model's logits stands for each class of the data."""

from collections.abc import Mapping, Sequence

from torch import nn

from fastaug.evaluation.imagenet_ids import IMAGENET_IDS
from fastaug.pipelines.sources.labels import class_name, class_numbers, few


def _own_names(model: nn.Module, count: int) -> list[str]:
    """The names in a `classes` attribute or a Hugging Face config, also of a model that has been wrapped."""
    for module in model.modules():
        names = getattr(module, "classes", None)
        if isinstance(by_id := getattr(getattr(module, "config", None), "id2label", None), Mapping):
            names = [by_id.get(label) for label in range(len(by_id))]
        if isinstance(names, list | tuple) and len(names) == count and all(isinstance(n, str) for n in names):
            return list(names)
    return []


def _places(names: Sequence[str], among: Sequence[str]) -> list[int | None]:
    """None for a name that is not there just once. Case counts only where it tells two classes apart."""

    def loose(name: str) -> str:
        return class_name(name).casefold().replace("_", " ")

    telling = any(len(set(map(loose, each))) < len(set(each)) for each in (names, among))
    key = class_name if telling else loose
    places: dict[str, int | None] = {}
    for place, name in enumerate(map(key, among)):
        places[name] = None if name in places else place
    return [places.get(key(name)) for name in names]


def logit_order(
    who: str, model: nn.Module, count: int, names: Sequence[str] | None, classes_given: bool
) -> list[int] | None:
    """For each of the data's class `names`, one of the `count` logits. None if the labels already say it."""
    if names is None or (classes_given and len(names) <= count):
        return None
    if classes_given:
        raise ValueError(f"{who} must give a logit for each of {len(names)} classes, but gives {count}")
    names, numbers = list(names), class_numbers(names)
    own = _own_names(model, count)
    if own == names:
        return None
    found = _places(names, own)
    if (
        None in found
        and count == len(IMAGENET_IDS)
        and set(names) <= set(IMAGENET_IDS)
        and len(names) < count
    ):
        found = _places(names, IMAGENET_IDS)
    order = [place for place in found if place is not None]
    if len(order) == len(names):
        return order
    if count == len(names) and not order:
        return None
    if numbers and not order and min(numbers) >= 0 and max(numbers) < count:
        return numbers
    if numbers == list(range(len(names))):
        return None  # the labels in use may still be few enough
    its_own = f" ({few(own)})" if own else ""
    raise ValueError(
        f"{who} has {count:,} classes{its_own} and the data has {len(names):,} ({few(names)}), "
        "so it is not known which logit is which class; pass classes=, the data's name for each logit"
    )
