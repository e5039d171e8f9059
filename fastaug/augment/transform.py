"""What all transforms share, and `Compose`."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from fastaug.augment import checks
from fastaug.augment.seeding import Seeded
from fastaug.kernels import backends
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Plan, Size


class Batch:
    """What a transform may know while it draws. One is passed through all members of a `Compose`."""

    def __init__(self, count: int, channels: int, size: Size, device: torch.device) -> None:
        self.count, self.channels, self.size, self.device = count, channels, size, device
        self.plans: list[Plan] = []
        self.uses: Counter[str] = Counter()

    def add(self, plan: Plan) -> None:
        if plan.steps is not None and any(earlier.mean is not None for earlier in self.plans):
            raise ValueError("Normalize must come after the ops that need pixels in [0, 1]")
        self.plans.append(plan)
        self.size = plan.size


class Transform(Seeded, ABC):
    """A module on (N, C, H, W) or (C, H, W) images, uint8 or float in [0, 1]. Each image gets its own draw."""

    def __init__(self, *, seed: int | None = None, backend: str | None = None) -> None:
        super().__init__(seed)
        self.backend = backends.check_backend(backend)

    @abstractmethod
    def draw(self, batch: Batch, draws: Draws | None) -> None:
        """Add this transform's plans to `batch`."""

    def _own_draws(self, batch: Batch, given: Draws | None) -> Draws:
        # Keyed by class and not by place, so that adding a transform leaves the others' draws alone.
        name = type(self).__name__
        batch.uses[name] += 1
        return self._draws(given, batch.count, batch.device).child(f"{name} {batch.uses[name]}")

    def plans(self, images: Tensor, draws: Draws | None = None, count: int | None = None) -> list[Plan]:
        """Draw the plans for an (N, C, H, W) batch, or for `count` images like those, reading no pixel."""
        total, channels, height, width = images.shape
        batch = Batch(total if count is None else count, channels, (height, width), images.device)
        self.draw(batch, draws)
        return batch.plans

    def forward(self, images: Tensor, *, draws: Draws | None = None) -> Tensor:
        batch = checks.batch(images)
        # Inside a model, an attack's random start may lie just outside the range.
        if batch.dtype != torch.uint8 and not batch.requires_grad and self._may_read(batch.device):
            checks.unit_range(batch)
        result = backends.execute(self.plans(batch, draws), batch, backend=self.backend)
        return result if images.ndim == 4 else result[0]


class Compose(Transform):
    """Transforms in sequence, fused into as few passes as possible. Its seed serves members that have none."""

    def __init__(
        self, transforms: Iterable[Transform], *, seed: int | None = None, backend: str | None = None
    ) -> None:
        members = list(transforms)
        for member in members:
            if not isinstance(member, Transform):
                raise TypeError(
                    f"Compose fuses fastaug transforms only, not {type(member).__module__}.{type(member).__name__}; chain others with torch.nn.Sequential"
                )
        wanted = {member.backend for member in members if member.backend}
        if backend is None and len(wanted) > 1:
            raise ValueError(f"a Compose runs on one backend, but its members ask for {sorted(wanted)}")
        super().__init__(seed=seed, backend=backend or next(iter(wanted), None))
        self.transforms = nn.ModuleList(members)

    def draw(self, batch: Batch, draws: Draws | None) -> None:
        if self.seed is not None:
            draws = self._draws(draws, batch.count, batch.device)
        for member in self.transforms:
            assert isinstance(member, Transform)
            member.draw(batch, draws)
