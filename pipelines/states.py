"""The stored format of a loader's `state_dict`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastaug.common import checks
from fastaug.pipelines.sampling import Sampling

MAX_EPOCH = (1 << 31) - 1  # it is the upper half of a sample's id
_MAX_POSITION = 1 << 62
_KEYS = {1: {"seed", "epoch", "position", "num_samples", "shuffle"}}
_KEYS[2] = _KEYS[1] | {"ordered_by", "sampler_seed"}  # of a loader with a sampler


class Order(NamedTuple):
    """What two loaders must share for a position to mean the same in both."""

    num_samples: int
    shuffle: bool
    sampling: Sampling | None

    def stored(self) -> dict[str, Any]:
        sampler = {"ordered_by": self.sampling.name} if self.sampling else {}
        return {"num_samples": self.num_samples, "shuffle": self.shuffle, **sampler}


def state_at(epoch: int, position: int, seed: int, order: Order) -> dict[str, Any]:
    return {
        "version": 2 if order.sampling else 1,
        "seed": seed,
        "epoch": epoch,
        "position": position,
        **order.stored(),
        **(order.sampling.state(epoch, position) if order.sampling else {}),
    }


def place_in(state: Mapping[str, Any], order: Order) -> tuple[int, int]:
    """The epoch and the position, if `state` is that of a loader with this order."""
    version = state.get("version") if isinstance(state, Mapping) else None
    if version not in _KEYS or not state.keys() >= _KEYS[version]:
        raise ValueError("this is not the state of a Loader in format 1 or 2")
    for name, value in ({"ordered_by": None} | order.stored()).items():
        if state.get(name) != value:
            raise ValueError(
                f"the state is of a loader with {name}={state.get(name)}, but this one has {value}"
            )
    last = _MAX_POSITION if order.sampling else order.num_samples
    epoch = checks.integer("epoch", state["epoch"], 0, MAX_EPOCH)
    return epoch, checks.integer("position", state["position"], 0, last)
