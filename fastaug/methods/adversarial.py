"""Adversarial training: PGD-AT, TRADES and IAT."""

from torch import Tensor, nn

from fastaug.attacks.base import Attack
from fastaug.attacks.pgd import PGD
from fastaug.augment.mixers import Mixup
from fastaug.common import checks
from fastaug.methods.base import Batch, Method, Prepared
from fastaug.methods.baselines import Standard
from fastaug.methods.losses import cross_entropy, kl_divergence
from fastaug.methods.passes import apart
from fastaug.models.outputs import logits_of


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


def attacked(attack: Attack, model: nn.Module, batch: Batch) -> Tensor:
    return attack(model, batch.images, batch.labels, draws=batch.draws).to(batch.images.dtype)


class PGDAT(Standard):
    """Cross-entropy on adversarial images alone (Madry et al., 2018).

    The attack is PGD on the cross-entropy, with `eps`, `step_size` and `steps`, unless `attack` is given.
    """

    def __init__(
        self,
        *,
        attack: Attack | None = None,
        eps: float | None = None,
        step_size: float | None = None,
        steps: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed=seed)
        self.attack = chosen_attack(attack, "ce", eps, step_size, steps)

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        return {"images": attacked(self.attack, model, batch), "labels": batch.labels}


class TRADES(Method):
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
        seed: int | None = None,
    ) -> None:
        super().__init__(seed=seed)
        self.beta = checks.number("beta", beta, low=0)
        self.attack = chosen_attack(attack, "kl", eps, step_size, steps)

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        adversarial = attacked(self.attack, model, batch)
        return {"clean": batch.images, "adversarial": adversarial, "labels": batch.labels}

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        clean, adversarial = map(logits_of, apart(model, prepared["clean"], prepared["adversarial"]))
        return cross_entropy(clean, prepared["labels"]) + self.beta * kl_divergence(clean, adversarial)


class IAT(Method):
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
        seed: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(seed=seed)
        self.attack = chosen_attack(attack, "ce", eps, step_size, steps)
        self.mixer = Mixup(num_classes, alpha, backend=backend)

    def prepare(self, model: nn.Module, batch: Batch) -> Prepared:
        prepared = {}
        for name, view in (("clean", batch.images), ("adversarial", attacked(self.attack, model, batch))):
            prepared[name], prepared[f"{name} labels"] = self.mixer(
                view, batch.labels, draws=batch.draws.child(name)
            )
        return prepared

    def loss(self, model: nn.Module, prepared: Prepared) -> Tensor:
        clean, adversarial = map(logits_of, apart(model, prepared["clean"], prepared["adversarial"]))
        return (
            cross_entropy(clean, prepared["clean labels"])
            + cross_entropy(adversarial, prepared["adversarial labels"])
        ) / 2
