"""Where a module's random numbers come from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from fastaug.augment.settings import Configurable, Setting, optional
from fastaug.common import checks
from fastaug.common.ranks import rank
from fastaug.kernels.draws import Draws, derive_seed


class Seeded(Configurable):
    """A module that draws: from the `Draws` it is handed, else from its seed, else from torch's generator."""

    position: Tensor
    seed = Setting(optional(checks.integer), -(2**63))

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        self.seed = seed
        self._devices_checked: set[torch.device] = set()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "seed" and value is not None:
            # Samples drawn so far. A device tensor, so that a replayed graph moves on.
            self.register_buffer("position", torch.zeros((), dtype=torch.int64))
        elif name == "seed" and hasattr(self, "position"):
            del self.position

    def _draws(self, given: Draws | None, count: int, device: torch.device) -> Draws:
        """Draws for `count` samples. Its own seed overrides that of `given`, but not the sample ids."""
        if given is not None:
            if given.ids.shape != (count,):
                raise ValueError(f"draws holds {given.ids.numel()} ids for {count} images")
            return Draws(given.seed if self.seed is None else derive_seed(self.seed), given.ids.to(device))
        if self.seed is None:
            first = torch.randint(1 << 62, (1,), device=device)
            return Draws(
                derive_seed(rank()), first if count == 1 else first + torch.arange(count, device=device)
            )
        if (position := self.position).device != device:
            with torch.inference_mode(False):
                position = self.position = position.to(device)
        ids = position + torch.arange(count, device=device)
        position.add_(count)
        # A worker's copy of the position restarts every epoch; its seed is new for each worker and epoch.
        worker = get_worker_info()
        return Draws(derive_seed(self.seed, rank(), worker.seed if worker else -1), ids)

    @contextmanager
    def _checking(self, device: torch.device) -> Iterator[bool]:
        """Whether to check values: always on a CPU, but elsewhere, where the host waits, until they pass."""
        yield device.type == "cpu" or (device not in self._devices_checked and can_wait_for(device))
        self._devices_checked.add(device)

    def _check_values(self, check: Callable[..., None], values: Tensor, *arguments: object) -> None:
        with self._checking(values.device) as due:
            if due:
                check(values, *arguments)


def can_wait_for(device: torch.device) -> bool:
    return device.type != "meta" and not (device.type == "cuda" and torch.cuda.is_current_stream_capturing())
