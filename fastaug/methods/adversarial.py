"""Adversarial training: what its methods share, and PGD-AT, TRADES and IAT."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fastaug.attacks.base import Attack
from fastaug.attacks.pgd import PGD
from fastaug.augment.mixers import Mixup
from fastaug.common import checks
from fastaug.methods.base import Batch, Prepared
from fastaug.methods.baselines import Standard
from fastaug.methods.curriculum import Curriculum
from fastaug.methods.losses import kl_divergence
from fastaug.methods.passes import apart
from fastaug.models.outputs import logits_of

_ATTACK_STEP = 2 / 3  # of the work of training on a view, since it needs no gradient of the weights


def chosen_attack(
    attack: Attack | None, loss: str, eps: float | None, step_size: float | None, steps: int | None
) -> Attack:
    """`attack`, or else PGD with this loss, for which the other three are shorthand."""
    shorthand = {"eps": eps, "step_size": step_size, "steps": steps}
    given: dict = {name: value for name, value in shorthand.items() if value is not None}
    if attack is None:
        return PGD(loss=loss, **given)
    if not isinstance(attack, Attack):
        raise TypeError(f"attack must be a fastaug.Attack, such as fa.PGD(), not {type(attack).__name__}")
    if given:
        raise ValueError(f"the attack has its own settings, so give {' and '.join(given)} to it instead")
    return attack


def _shrunk(images: Tensor, scale: float) -> Tensor:
    sides = [max(round(scale * side), 1) for side in images.shape[2:]]
    small = nn.functional.interpolate(images.float(), sides, mode="bilinear", antialias=True)
    return small.clamp_(0, 1).to(images.dtype)


class Adversarial(Standard):
    """A method with an attack, and perhaps a curriculum, during whose clean start it is the standard one."""

    attack: Attack
    _strength: Tensor
    _curriculum = Curriculum()
    _views = 2.0  # that an update passes through the network, for each image

    def __init__(self, *, curriculum: Curriculum | None, **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(curriculum, Curriculum | None):
            raise TypeError(f"curriculum must be a fastaug.Curriculum, not {type(curriculum).__name__}")
        self._curriculum = curriculum or Curriculum()
        if self._curriculum.grow_until:  # a tensor, so that one graph serves all of the growth
            self.register_buffer("_strength", torch.ones(()), persistent=False)

    @property
    def progress(self) -> float:
        return self._progress

    @progress.setter
    def progress(self, done: float) -> None:
        self._progress, lessons = done, self._curriculum
        if lessons.grow_until:
            self._strength.fill_(lessons.strength(done))

    @property
    def is_at_full_strength(self) -> bool:
        return self._curriculum.strength(self.progress) == self._curriculum.scale(self.progress) == 1

    @property
    def phase(self) -> Hashable:
        lessons, done = self._curriculum, self.progress
        return lessons.attacks(done), lessons.strength(done) < 1, lessons.scale(done)

    def effort(self, progress: float) -> float:
        attacking = self._views + _ATTACK_STEP * getattr(self.attack, "steps", 1)
        return self._curriculum.scale(progress) ** 2 * (
            attacking if self._curriculum.attacks(progress) else 1
        )

    def attacked(self, model: nn.Module, batch: Batch) -> Tensor:
        clean, lessons = batch.images, self._curriculum
        found = self.attack(model, clean, batch.labels, draws=batch.draws)
        if lessons.strength(self.progress) < 1:
            found = clean + (found - clean) * self._strength
        if self.attack.norm == "l2" and (scale := lessons.scale(self.progress)) < 1:
            found = clean + (found - clean) * scale  # or each of the fewer pixels would change more
        return found.to(clean.dtype)

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        if (scale := self._curriculum.scale(self.progress)) < 1:
            batch = replace(batch, views={"images": _shrunk(batch.images, scale)})
        if self._curriculum.attacks(self.progress):
            return self.robust_views(model, batch)
        return {"images": batch.images, "labels": batch.labels}

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        attacks = self._curriculum.attacks(self.progress)
        return self.robust_loss(model, prepared) if attacks else super().loss(model, prepared)

    @abstractmethod
    def robust_views(self, model: nn.Module, batch: Batch) -> Prepared: ...

    def robust_loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        return super().loss(model, prepared)

    def _shown(self) -> list[str]:
        return [*super()._shown(), *[f"curriculum={self._curriculum}"] * (self._curriculum != Curriculum())]


class PGDAT(Adversarial):
    """Cross-entropy on adversarial images alone (Madry et al., 2018).

    The attack is PGD on the cross-entropy, with `eps`, `step_size` and `steps`, unless `attack` is given.
    """

    _views = 1.0

    def __init__(
        self,
        *,
        attack: Attack | None = None,
        eps: float | None = None,
        step_size: float | None = None,
        steps: int | None = None,
        curriculum: Curriculum | None = None,
        label_smoothing: float = 0.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(curriculum=curriculum, label_smoothing=label_smoothing, seed=seed)
        self.attack = chosen_attack(attack, "ce", eps, step_size, steps)

    def robust_views(self, model: nn.Module, batch: Batch) -> Prepared:
        return {"images": self.attacked(model, batch), "labels": batch.labels}


class TRADES(Adversarial):
    """Cross-entropy, plus `beta` times KL(clean || adversarial) (Zhang et al., 2019).

    The attack is PGD on that divergence, with `eps`, `step_size` and `steps`, unless `attack` is given.
    """

    def __init__(
        self,
        beta: float = 6.0,
        *,
        attack: Attack | None = None,
        eps: float | None = None,
        step_size: float | None = None,
        steps: int | None = None,
        curriculum: Curriculum | None = None,
        label_smoothing: float = 0.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(curriculum=curriculum, label_smoothing=label_smoothing, seed=seed)
        self.beta = checks.number("beta", beta, low=0)
        self.attack = chosen_attack(attack, "kl", eps, step_size, steps)

    def robust_views(self, model: nn.Module, batch: Batch) -> Prepared:
        return {"clean": batch.images, "adversarial": self.attacked(model, batch), "labels": batch.labels}

    def robust_loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        clean, adversarial = map(logits_of, apart(model, prepared["clean"], prepared["adversarial"]))
        return self._cross_entropy(clean, prepared["labels"]) + self.beta * kl_divergence(clean, adversarial)


class IAT(Adversarial):
    """The mean of Mixup's loss on the clean and on the adversarial batch, mixed apart (Lamb et al., 2019).

    The attack is PGD on the cross-entropy, with `eps`, `step_size` and `steps`, unless `attack` is given.
    """

    def __init__(
        self,
        num_classes: int,
        alpha: float = 1.0,
        *,
        attack: Attack | None = None,
        eps: float | None = None,
        step_size: float | None = None,
        steps: int | None = None,
        curriculum: Curriculum | None = None,
        label_smoothing: float = 0.0,
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(curriculum=curriculum, label_smoothing=label_smoothing, seed=seed)
        self.attack = chosen_attack(attack, "ce", eps, step_size, steps)
        self.mixer = Mixup(num_classes, alpha, backend=backend)

    def robust_views(self, model: nn.Module, batch: Batch) -> Prepared:
        prepared = {}
        for name, view in (("clean", batch.images), ("adversarial", self.attacked(model, batch))):
            prepared[name], prepared[f"{name} labels"] = self.mixer(
                view, batch.labels, draws=batch.draws.child(name)
            )
        return prepared

    def robust_loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        clean, adversarial = map(logits_of, apart(model, prepared["clean"], prepared["adversarial"]))
        return (
            self._cross_entropy(clean, prepared["clean labels"])
            + self._cross_entropy(adversarial, prepared["adversarial labels"])
        ) / 2
