"""What an evaluation is asked for, checked before any work is done."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fastaug.attacks.ball import NORMS, checked_radius
from fastaug.attacks.base import Attack
from fastaug.common import checks
from fastaug.common.files import check_free
from fastaug.common.ranks import from_first_rank
from fastaug.evaluation.measures import adversarial
from fastaug.evaluation.measures.corruptions_generated import GeneratedSet
from fastaug.evaluation.measures.corruptions_published import PublishedSet
from fastaug.evaluation.results import STRONG, TITLES
from fastaug.evaluation.samples import Samples
from fastaug.models.custom import imported
from fastaug.pipelines.presets import Preprocessing

DEFAULT_MEASURES = ("clean", *adversarial.PAPER_ATTACKS, "transfer", "occlusion", "worst_case")
MEASURES = (*DEFAULT_MEASURES, "autoattack")
GENERATED = "generated"
Attacks = Mapping[str, Attack] | Sequence[str]


def named_attacks(attacks: Attacks | None, eps: float, norm: str) -> Mapping[str, Attack]:
    """An import path names an attack, or something that makes one from `eps=` and `norm=`."""
    if not (isinstance(attacks, list | tuple) and all(isinstance(each, str) for each in attacks)):
        return {} if attacks is None else attacks  # type: ignore[return-value]
    named = {}
    for path in attacks:
        if (name := path.rpartition(":")[2]) in named:
            raise ValueError(f"two attacks are called {name!r}")
        found = imported(path, "attack")
        named[name] = (
            found(eps=eps, norm=norm) if callable(found) and not isinstance(found, Attack) else found
        )
    return named


@dataclass(frozen=True)
class Request:
    """What to measure. The clean accuracy always is."""

    measures: Collection[str]
    eps: float
    seed: int
    corruptions: str | os.PathLike[str] | None
    corruption_limit: int | None
    norm: str = "linf"
    attacks: Mapping[str, Attack] = field(default_factory=dict)  # the user's own, by name
    radii: Sequence[float | str] = ()
    save_examples: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.measures, str):
            raise TypeError(f"measures must be a list of names, such as [{self.measures!r}]")
        for name in self.measures:
            checks.choice("measure", name, MEASURES)
        checked_radius("eps", self.eps, checks.choice("norm", self.norm, NORMS))
        self._check_attacks()
        self._check_radii()
        self._check_examples()
        checks.integer("seed", self.seed, low=-(2**63))
        if self.corruption_limit is not None:
            checks.integer("corruption_limit", self.corruption_limit)
            if self.corruptions is None:
                raise ValueError(f'corruption_limit needs corruptions: a folder or "{GENERATED}"')

    @property
    def curve(self) -> list[float]:
        """The radii, in rising order."""
        return sorted({checked_radius("a radius", each, self.norm) for each in self.radii})

    def _check_radii(self) -> None:
        if isinstance(self.radii, str) or not isinstance(self.radii, Collection):
            raise TypeError(f"radii must be a list of numbers, such as [{self.radii!r}]")
        if self.curve and "worst_case" not in self.measures:
            raise ValueError("the curve over radii is of the worst case, so add worst_case to the measures")

    @property
    def examples_file(self) -> Path | None:
        return None if self.save_examples is None else Path(self.save_examples).expanduser()

    def _check_examples(self) -> None:
        if (path := self.examples_file) is None:
            return
        if path.suffix != ".npz":
            raise ValueError(f"examples are saved as a NumPy archive, so {path} must end in .npz")
        if not self.attacks and {"clean", "occlusion"}.issuperset(self.measures):
            raise ValueError("there would be no examples to save; add an attack to the measures")
        from_first_rank(lambda: check_free(path, overwrite=True))

    def _check_attacks(self) -> None:
        """They join the worst case, so they must search the same ball."""
        if not isinstance(self.attacks, Mapping):
            raise TypeError(f"attacks must map names to attacks, not be a {type(self.attacks).__name__}")
        for name, attack in self.attacks.items():
            if not isinstance(name, str) or name in (*TITLES, *MEASURES, STRONG, "mce"):
                raise ValueError(
                    f"an attack's name must be text, and not that of a built-in figure: {name!r}"
                )
            if not isinstance(attack, Attack):
                raise TypeError(f"the attack {name!r} must be a fastaug.Attack, not {type(attack).__name__}")
            if (attack.eps, attack.norm) != (self.eps, self.norm):
                raise ValueError(
                    f"{name!r} has eps={attack.eps:g} and norm={attack.norm!r}, but the evaluation "
                    f"has eps={self.eps:g} and norm={self.norm!r}; give both the same"
                )

    def corruption_set(
        self, samples: Samples, size: int | Preprocessing | None, limit: int | None
    ) -> GeneratedSet | PublishedSet | None:
        if self.corruptions is None:
            return None
        if self.corruptions == GENERATED:
            return GeneratedSet(samples, self.corruption_limit, self.seed)
        return PublishedSet(self.corruptions, samples.loader, size, self.corruption_limit or limit)
