"""From which images passed which test, to scores, the worst case and the signs of gradient masking."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fastaug.evaluation.measures.adversarial import PAPER_ATTACKS, TRANSFER_ATTACK
from fastaug.evaluation.results import (
    OLD_STRONG,
    PILOT,
    STRONG,
    TITLES,
    Corruptions,
    Evaluation,
    Score,
    Setting,
    Transfer,
)

UNBOUNDED, OWN = "unbounded", "own:"  # the second goes before the name of a user's attack
_RADIUS = "radius:"
OCCLUSIONS = ("occlusion_untargeted", "occlusion_targeted")
_ATTACKS = (*PAPER_ATTACKS, OLD_STRONG, STRONG, "autoattack")
# Soundly trained models lose about 8 points from FGSM to PGD-20, and under 5 more to AutoAttack.
_FGSM_GAP, _WORST_CASE_GAP = 0.2, 0.1
_UNBOUNDED_SHARE = 0.01
_STANDARD_ERRORS = 2


def transfer_test(weights: str) -> str:
    return f"transfer:{weights}"


def radius_test(radius: float) -> str:
    return f"{_RADIUS}{radius!r}"


def same_set(corruptions: Corruptions) -> tuple[str | None, int, tuple[str, ...]]:
    """What two results have in common if one may stand for the other."""
    return corruptions.path, next(iter(corruptions.types.values())).samples, tuple(corruptions.types)


def _score(*tests: np.ndarray) -> Score:
    return Score.of(float(np.mean(tests)), len(tests[0]))


def _gap(higher: np.ndarray, lower: np.ndarray) -> float:
    """How far one accuracy is above another on the same images, or 0 if chance could explain it (McNemar)."""
    ahead = int(higher.sum()) - int(lower.sum())
    return ahead / len(higher) if ahead > _STANDARD_ERRORS * math.sqrt((higher != lower).sum()) else 0.0


def _points(gap: float) -> str:
    return f"{100 * gap:.1f} points"


@dataclass
class Findings:
    """What is known so far of one model under one setting."""

    setting: Setting
    outcomes: dict[str, np.ndarray] = field(default_factory=dict)
    corruptions: list[Corruptions] = field(default_factory=list)
    attackers: dict[str, str] = field(default_factory=dict)  # their names, by their weights
    skipped: list[str] = field(default_factory=list)
    randomised: bool = False
    members: dict[str, np.ndarray] = field(default_factory=dict)  # the places of each class's images

    def recall(self, stored: Iterable[Evaluation]) -> None:
        """Add what was found before under the same setting, where nothing newer is known."""
        for earlier in stored:
            if earlier.setting == self.setting:
                self.outcomes = earlier.outcomes | self.outcomes
                self.randomised |= earlier.randomised
                self.attackers = {each.weights: each.source for each in earlier.transfer} | self.attackers
                known = list(map(same_set, self.corruptions))
                self.corruptions += [each for each in earlier.corruptions if same_set(each) not in known]

    def _transfers(self) -> list[Transfer]:
        return [
            Transfer(name, weights, _score(self.outcomes[transfer_test(weights)]))
            for weights, name in self.attackers.items()
            if transfer_test(weights) in self.outcomes
        ]

    def _own_tests(self) -> dict[str, np.ndarray]:
        return {
            test.removeprefix(OWN): passed for test, passed in self.outcomes.items() if test.startswith(OWN)
        }

    def standing(self) -> np.ndarray:
        """The images that are right when clean and under every attack so far."""
        tests = (
            "clean",
            *_ATTACKS,
            *map(transfer_test, self.attackers),
            *(OWN + name for name in self._own_tests()),
        )
        return np.all([self.outcomes[test] for test in tests if test in self.outcomes], axis=0)

    def by_radius(self) -> dict[float, np.ndarray]:
        """The images that stand at each radius, from 0 upward. A broken one stays broken further out."""
        tests = [test for test in self.outcomes if test.startswith(_RADIUS)]
        found = {float(test.removeprefix(_RADIUS)): self.outcomes[test] for test in tests}
        found |= {0.0: self.outcomes["clean"], self.setting.eps: self.standing()}
        radii = sorted(found)
        return dict(zip(radii, np.logical_and.accumulate([found[each] for each in radii]), strict=True))

    def _masking(self, has_worst_case: bool) -> Iterator[tuple[str, str]]:
        passed = self.outcomes
        if "fgsm" in passed and "pgd20" in passed:
            if gap := _gap(passed["pgd20"], passed["fgsm"]):
                yield "one_step_stronger", f"FGSM is {_points(gap)} stronger than PGD-20"
            if (gap := _gap(passed["fgsm"], passed["pgd20"])) > _FGSM_GAP:
                yield "one_step_much_weaker", f"FGSM is {_points(gap)} weaker than PGD-20"
        if TRANSFER_ATTACK in passed and (transfers := self._transfers()):
            best = min(transfers, key=lambda each: each.score.accuracy)
            if gap := _gap(passed[TRANSFER_ATTACK], passed[transfer_test(best.weights)]):
                yield (
                    "transfer_stronger",
                    f"PGD-10 made for {best.source} is {_points(gap)} stronger than its own",
                )
        if (
            has_worst_case
            and "pgd20" in passed
            and (gap := _gap(passed["pgd20"], self.standing())) > _WORST_CASE_GAP
        ):
            yield "worst_case_much_lower", f"the worst case is {_points(gap)} below PGD-20"
        if PILOT in passed and not passed[PILOT].all():
            yield (
                "gradients_mislead",
                "restarts disagree or random search does better, so the worst case took a longer search",
            )
        if UNBOUNDED in passed and (share := (passed[UNBOUNDED] & self.standing()).mean()) > _UNBOUNDED_SHARE:
            yield "unbounded_attack_fails", f"{share:.1%} of the images survive an attack with no bound"

    def _by_class(self, scores: dict[str, Score]) -> dict[str, dict[str, Score]]:
        tests = {name: self.outcomes[name] for name in ("clean",) if name in scores}
        attacks = {name: self.outcomes[name] for name in PAPER_ATTACKS if name in scores} | self._own_tests()
        if "worst_case" in scores:
            tests["worst_case"] = self.standing()
        elif attacks:
            strongest = min(reversed(attacks), key=lambda name: attacks[name].sum())
            tests[strongest] = attacks[strongest]
        return {
            name: {test: _score(passed[places]) for test, passed in tests.items()}
            for name, places in self.members.items()
        }

    def evaluation(self) -> Evaluation:
        passed, transfers = self.outcomes, self._transfers()
        scores = {name: _score(passed[name]) for name in TITLES if name in passed}
        if all(name in passed for name in OCCLUSIONS):
            scores["occlusion"] = _score(*(passed[name] for name in OCCLUSIONS))
        attacks, own = [], {name: _score(outcome) for name, outcome in self._own_tests().items()}
        if passed.keys() & {OLD_STRONG, STRONG, "autoattack"}:
            scores["worst_case"] = _score(self.standing())
            attacks = [name for name in _ATTACKS if name in passed]
            if {OLD_STRONG, STRONG} <= passed.keys():  # the new one went on from where the old one stopped
                attacks.remove(OLD_STRONG)
            attacks += [*own, *["transfer"] * bool(transfers)]
        has_curve = any(test.startswith(_RADIUS) for test in passed)
        return Evaluation(
            self.setting,
            {name: scores[name] for name in TITLES if name in scores} | own,
            list(self.corruptions),
            transfers,
            attacks,
            dict(self._masking(bool(attacks))),
            dict(passed),
            list(self.skipped),
            self.randomised,
            self._by_class(scores),
            {radius: _score(standing) for radius, standing in self.by_radius().items()} if has_curve else {},
        )
