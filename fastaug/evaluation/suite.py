"""Taking the measures, for several models at once, and only those that are not yet known."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from torch import Tensor

from fastaug.attacks.base import Attack
from fastaug.common.precision import has_tf32
from fastaug.common.progress import counting
from fastaug.common.randomness import seeded_generators
from fastaug.common.ranks import rank
from fastaug.evaluation.acquaintance import acquaint
from fastaug.evaluation.examples import Examples
from fastaug.evaluation.measures import adversarial, occlusion
from fastaug.evaluation.measures.corruptions_generated import GeneratedSet
from fastaug.evaluation.measures.corruptions_published import PublishedSet
from fastaug.evaluation.measures.strong import StrongAttack
from fastaug.evaluation.network import Network, pass_table
from fastaug.evaluation.request import Request
from fastaug.evaluation.results import PILOT, STRONG, TITLES, Corruptions, Score
from fastaug.evaluation.samples import Chunk, Samples
from fastaug.evaluation.worst_case import (
    OCCLUSIONS,
    OWN,
    UNBOUNDED,
    Findings,
    radius_test,
    same_set,
    transfer_test,
)
from fastaug.kernels.draws import derive_seed

_PRESSING = {"worst_case": STRONG, "autoattack": "autoattack"}
_WHITE_BOX = {*adversarial.PAPER_ATTACKS, *_PRESSING}
logger = logging.getLogger("fastaug")


@dataclass
class Subject:
    name: str
    network: Network
    findings: Findings
    save: Callable[[], None] = field(default=lambda: None)  # called whenever more is known

    def lacks(self, test: str) -> bool:
        return test not in self.findings.outcomes

    def record(self, test: str, passed: np.ndarray) -> None:
        self.findings.outcomes[test] = passed
        self.save()


class Examination:
    """All ranks go through the same steps, since they all hold the same findings."""

    def __init__(
        self, samples: Samples, subjects: Sequence[Subject], request: Request, *, classes_given: bool = True
    ) -> None:
        """`classes_given` says that the samples are numbered as the models' logits are."""
        self._samples, self._subjects, self._request = samples, subjects, request
        self._classes_given = classes_given
        self._examples = Examples(subjects[0].network) if request.examples_file else None
        members = samples.members()
        for subject in subjects:
            subject.findings.skipped, subject.findings.members = samples.skipped, members

    def run(self, attackers: Sequence[Subject], corruptions: GeneratedSet | PublishedSet | None) -> None:
        """`attackers` are the models whose adversarial examples are tried on the other subjects."""
        with seeded_generators(derive_seed(self._request.seed, rank()), self._samples.loader.device):
            self._run(attackers if "transfer" in self._request.measures else [], corruptions)
        if self._examples and (path := self._request.examples_file):
            self._examples.save(path, self._samples.ids[self._subjects[0].findings.outcomes["clean"]])

    def _keeping(self, attack: str) -> AbstractContextManager:
        """Around an attack within the radius."""
        return self._examples.made_by(attack) if self._examples else nullcontext()

    def _run(self, attackers: Sequence[Subject], corruptions: GeneratedSet | PublishedSet | None) -> None:
        wanted, subjects = self._request.measures, self._subjects
        classes = {}
        for key, each in {id(each): each for each in (*subjects, *attackers)}.items():
            is_source = any(each is one for one in attackers) and any(each is not one for one in subjects)
            classes[key] = acquaint(
                each.name,
                each.network,
                self._samples,
                self._request.seed,
                classes_given=self._classes_given,
                attacked=is_source or bool(self._request.attacks) or not _WHITE_BOX.isdisjoint(wanted),
                pressed=any(each.lacks(test) for name, test in _PRESSING.items() if name in wanted)
                or any(each.lacks(radius_test(radius)) for radius in self._request.curve),
            )
            each.findings.randomised |= each.network.judging_seed is not None
        if "autoattack" in wanted:
            adversarial.check_autoattack(min(classes.values()))
        if "fgsm" in wanted and not has_tf32(self._samples.loader.device):
            for subject in subjects:
                self._clean_and_fgsm(subject)
        self._test("Clean", [(each, "clean") for each in subjects], lambda batch: batch.images)
        for attacker in attackers:
            self._transfer(attacker)
        for subject in subjects:
            for name in adversarial.PAPER_ATTACKS:
                if name in wanted:
                    self._attack(name, subject, [(subject, name)])
            for name, attack in self._request.attacks.items():
                self._own_attack(name, attack, subject)
        if "occlusion" in wanted:
            self._occlude()
        if corruptions is not None:
            self._corrupt(corruptions)
        for subject in subjects:
            if "worst_case" in wanted:
                self._press_on(subject)
            if "autoattack" in wanted:
                self._autoattack(subject, classes[id(subject)])
            for radius in self._request.curve:
                self._press_at(radius, subject)

    def _test(
        self, title: str, tests: Sequence[tuple[Subject, str]], view: Callable[[Chunk], Tensor], top: int = 1
    ) -> None:
        """Show one view of each image to all the subjects that have yet to take their test."""
        if open_tests := [(subject, test) for subject, test in tests if subject.lacks(test)]:
            networks = [subject.network for subject, _ in open_tests]
            table = self._samples.collect(title, lambda batch: pass_table(networks, view(batch), batch, top))
            for (subject, test), passed in zip(open_tests, table.T, strict=True):
                subject.record(test, passed)

    def _attack(self, name: str, attacker: Subject, tests: Sequence[tuple[Subject, str]]) -> None:
        request = self._request
        view = partial(
            adversarial.paper_examples,
            name,
            attacker.network,
            eps=request.eps,
            norm=request.norm,
            seed=request.seed,
        )
        with self._keeping(name if attacker is self._subjects[0] else "transfer"):
            self._test(f"{TITLES[name]} on {attacker.name}", tests, view)

    def _clean_and_fgsm(self, subject: Subject) -> None:
        request, network = self._request, subject.network
        if subject.lacks("clean") and subject.lacks("fgsm") and network.judging_seed is None:
            both = partial(
                adversarial.clean_and_fgsm, network, eps=request.eps, norm=request.norm, seed=request.seed
            )
            with self._keeping("fgsm"):
                clean, fgsm = self._samples.collect(f"{TITLES['fgsm']} on {subject.name}", both).T
            subject.record("clean", clean)
            subject.record("fgsm", fgsm)

    def _own_attack(self, name: str, attack: Attack, subject: Subject) -> None:
        def view(batch: Chunk) -> Tensor:
            draws = batch.draws(self._request.seed, name)
            return attack(subject.network, batch.images, batch.labels, draws=draws)

        subject.findings.outcomes.pop(OWN + name, None)  # its code may have changed since
        with self._keeping(name):
            self._test(f"{name} on {subject.name}", [(subject, OWN + name)], view)

    def _transfer(self, attacker: Subject) -> None:
        """The same examples give the attacker's own white-box figure."""
        name, weights, tests = adversarial.TRANSFER_ATTACK, attacker.findings.setting.weights, []
        for subject in self._subjects:
            if subject is not attacker:
                subject.findings.attackers[weights] = attacker.name
                tests.append((subject, transfer_test(weights)))
            elif name in self._request.measures:
                tests.append((subject, name))
        self._attack(name, attacker, tests)

    def _occlude(self) -> None:
        (untargeted, targeted), subjects, seed = OCCLUSIONS, self._subjects, self._request.seed
        self._test(
            TITLES[untargeted],
            [(each, untargeted) for each in subjects],
            partial(occlusion.blanked, seed=seed),
        )
        if np.ptp(self._samples.labels) == 0:
            logger.warning("Targeted occlusion is left out: it needs images of two classes")
        elif any(each.lacks(targeted) for each in subjects):
            view = partial(occlusion.covered, donors=occlusion.choose_donors(self._samples), seed=seed)
            self._test(TITLES[targeted], [(each, targeted) for each in subjects], view, top=2)

    def _corrupt(self, wanted: GeneratedSet | PublishedSet) -> None:
        identity = wanted.path, wanted.images, wanted.types
        if subjects := [
            each for each in self._subjects if identity not in map(same_set, each.findings.corruptions)
        ]:
            rows = {}
            with counting(f"Corruptions ({wanted.source})", len(wanted.types)) as advance:
                for name in wanted.types:
                    rows[name] = wanted.accuracies(name, [each.network for each in subjects])
                    advance()
            for column, subject in enumerate(subjects):
                scores = {name: Score.of(row[column], wanted.images) for name, row in rows.items()}
                subject.findings.corruptions.append(Corruptions(wanted.source, wanted.path, scores))
        for subject in self._subjects:
            subject.findings.corruptions.sort(key=lambda each: same_set(each) != identity)
            subject.save()

    def _narrowed(self, title: str, standing: np.ndarray, test: Callable[[Chunk], Tensor]) -> np.ndarray:
        """Those of the standing images that also pass `test`."""
        passed = standing.copy()
        if standing.any():
            passed[standing] = self._samples.collect(title, test, standing)
        return passed

    def _strong_attack(self, subject: Subject, eps: float) -> StrongAttack:
        request = self._request
        return StrongAttack(subject.name, subject.network, self._samples, eps, request.norm, request.seed)

    def _press_at(self, radius: float, subject: Subject) -> None:
        """Only the images that the radii on either side leave open are attacked."""
        if subject.lacks(radius_test(radius)):
            known = subject.findings.by_radius()
            possible = known[max(each for each in known if each <= radius)]
            larger = [each for each in known if each >= radius]
            passed = known[min(larger)] if larger else np.zeros_like(possible)
            if (undecided := possible & ~passed).any():
                passed = passed | self._strong_attack(subject, radius).run(undecided)[0]
            subject.record(radius_test(radius), passed)

    def _press_on(self, subject: Subject) -> None:
        findings = subject.findings
        if subject.lacks(STRONG):
            attack = self._strong_attack(subject, self._request.eps)
            with self._keeping(STRONG):
                standing, findings.outcomes[PILOT] = attack.run(findings.standing())
            subject.record(STRONG, standing)
        if subject.lacks(UNBOUNDED):
            test = partial(adversarial.survives_unbounded, subject.network)
            subject.record(
                UNBOUNDED, self._narrowed(f"Unbounded attack on {subject.name}", findings.standing(), test)
            )

    def _autoattack(self, subject: Subject, classes: int) -> None:
        """On all that is right when clean, so that the figure compares with published ones."""
        if subject.lacks("autoattack"):
            right, request = subject.findings.outcomes["clean"], self._request
            passed, title = right.copy(), f"AutoAttack on {subject.name}"
            with self._keeping("autoattack"):
                passed[right] = adversarial.survives_autoattack(
                    title,
                    subject.network,
                    self._samples,
                    right,
                    classes,
                    request.eps,
                    request.norm,
                    request.seed,
                )
            subject.record("autoattack", passed)
