"""Cheap lessons first: small images, no attack, and then a growing one."""

from dataclasses import dataclass, fields

from fastaug.common import checks

_HALVED = 2 / 3  # of the time with small images


@dataclass(frozen=True)
class Curriculum:
    """Makes the early steps of adversarial training cheap. Each number is a share of the whole training.

    Up to `clean_until` there is no attack, and the loss is the cross-entropy of the images as they are. From
    there to `grow_until`, the attack's change is scaled up from nothing to its full size. Up to `small_until`
    the images are shrunk, to half their side and then to three quarters, so the model must take any size.
    """

    clean_until: float = 0.0
    grow_until: float = 0.0
    small_until: float = 0.0

    def __post_init__(self) -> None:
        for each in fields(self):
            checks.number(f"{each.name}, a share of the training,", getattr(self, each.name), 0, 1)
        if self.clean_until == 1:
            raise ValueError("clean_until must be below 1, or there would be no attack at all")

    def attacks(self, progress: float) -> bool:
        return progress >= self.clean_until

    def strength(self, progress: float) -> float:
        """The share of the attack's change that is trained on."""
        if not self.attacks(progress):
            return 0.0
        if progress >= self.grow_until:
            return 1.0
        return (progress - self.clean_until) / (self.grow_until - self.clean_until)

    def scale(self, progress: float) -> float:
        """Of the images' sides."""
        return (
            1.0 if progress >= self.small_until else 0.75 if progress >= _HALVED * self.small_until else 0.5
        )
