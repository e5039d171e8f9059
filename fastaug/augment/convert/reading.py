"""Reading a list of steps into fastaug transforms, while following the form that the images have."""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fastaug.augment.base import Compose, Framer, Transform
from fastaug.augment.convert import known
from fastaug.augment.convert.foreign import Foreign, Unbatchable
from fastaug.augment.crops import RandomHorizontalFlip
from fastaug.augment.draft import Draft
from fastaug.augment.erasing import RandomErasing
from fastaug.augment.forms import PIL, Form
from fastaug.augment.pointwise import Normalize
from fastaug.kernels.device_tables import CPU
from fastaug.kernels.draws import Draws
from fastaug.kernels.plan import Size


class Open(Enum):
    """Stands for the form where no step tells it. It says what an unknown step is offered first."""

    AS_GIVEN = auto()
    # For a Compose, whose members cannot know that Loader hands it uint8. This is what `change` gets.
    FLOATS = auto()


class Part(NamedTuple):
    steps: Sequence[Any]
    transform: Transform | None  # None if they only change the form
    form: Form  # after them
    channels: int = 0  # after them, if trials have shown that


def known_part(step: Any, form: Form) -> Part | None:
    if new_forms := known.retyped(step, form):
        return Part([step], None, new_forms[0])
    if (transform := known.matching(step, form)) is None:
        return None
    return Part([step], transform, transform.result_form(form))


def normalizing_part(step: Any) -> Part | None:
    """For images that may be uint8, which our `Normalize` scales first."""
    part = known_part(step, torch.float32)
    return part if part and isinstance(part.transform, Normalize) else None


def _offers(step: Any, form: Form, unsure: Open | None) -> tuple[Form, ...]:
    if unsure is None:
        return (form,)
    as_given = unsure is Open.AS_GIVEN or form is PIL or known.library_of(step)
    return (form if as_given else torch.float32, torch.float32, torch.uint8, PIL)


def _unknown_part(steps: Sequence[Any], form: Form, unsure: Open | None, trial: Draft) -> Part:
    """The fewest of the leading steps that leave images which can share a batch again."""
    errors = []
    for stop in range(1, len(steps) + 1):
        foreign = Foreign(steps[:stop], _offers(steps[0], form, unsure))
        try:
            channels, _, new_forms = foreign.result(trial.channels, trial.size)
        except Unbatchable as error:
            errors.append(error)
        else:
            return Part(steps[:stop], foreign, new_forms[0] if new_forms else form, channels)
    raise errors[-1]


def read(
    steps: Sequence[Any], form: Form, channels: int, size: Size, unsure: Open | None = None
) -> list[Part]:
    """The parts for images like these. Unknown steps are tried out, to learn what follows them."""
    parts: list[Part] = []
    trial, drawn = Draft(0, channels, size, CPU), 0
    while steps:
        part = known_part(steps[0], form) or (normalizing_part(steps[0]) if unsure else None)
        if part is None:
            for transform in transforms_of(parts[drawn:]):
                transform.draw(trial, Draws(0, torch.zeros(0, dtype=torch.int64, device=CPU)))
            drawn = len(parts)
            part = _unknown_part(steps, form, None if trial.normalized else unsure, trial)
        parts.append(part)
        steps, form, unsure = steps[len(part.steps) :], part.form, unsure if part.form == form else None
    return parts


def transforms_of(parts: Sequence[Part]) -> list[Transform]:
    return [part.transform for part in parts if part.transform is not None]


class AsTensor(Transform):
    """Gives the result this dtype, and touches no pixel."""

    retypes = traceable = True

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def fixed_by(self) -> Hashable:
        return self.dtype

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        batch.form = self.dtype

    def in_torch(self, images: Tensor, normalized: bool) -> Tensor:
        if images.is_floating_point() != self.dtype.is_floating_point:
            images = (images * 255 + 0.5).floor() if images.is_floating_point() else images / 255
        return images.to(self.dtype)

    def extra_repr(self) -> str:
        return f"{self.dtype}"


class Pending(Transform):
    """Steps that are read when images arrive, because their reading depends on the size or the form."""

    retypes = True

    def __init__(self, steps: Sequence[Any], form: Form | Open) -> None:
        super().__init__()
        self.steps, self.form = tuple(steps), form
        self.ours = nn.ModuleList(step for step in steps if isinstance(step, Transform))  # for their state
        self.backend = Compose(self.ours).backend
        self._read: dict[Hashable, list[Part]] = {}

    def draw(self, batch: Draft, draws: Draws | None) -> None:
        form, unsure = (batch.form, self.form) if isinstance(self.form, Open) else (self.form, None)
        key = form, batch.channels, batch.size, None if batch.normalized else unsure
        if key not in self._read:
            self._read[key] = read(self.steps, *key)
        for part in self._read[key]:
            if part.transform is not None:
                part.transform.draw(batch, draws)
            batch.form = part.form

    def extra_repr(self) -> str:
        return ", ".join(map(repr, self.steps))


def _for_any_form(step: Any) -> Transform | None:
    """The step's match, if it is right whichever form the images turn out to have."""
    if isinstance(step, Transform):
        return known.matching(step, PIL)
    if part := normalizing_part(step):
        return part.transform
    match = known.matching(step, torch.uint8)
    if isinstance(match, RandomErasing):
        return None if any(match.value) else match
    plain = isinstance(match, Framer | RandomHorizontalFlip) and not any(getattr(match, "fill", ()))
    return match if plain and known.matching(step, PIL) else None


def members(steps: Sequence[Any], unsure: Open) -> list[Transform]:
    """What a `Compose` holds for these steps."""
    steps = known.flattened(steps)
    form: Form | Open = PIL if known.starts_on_pil(steps) else unsure
    found: list[Transform] = []
    for at, step in enumerate(steps):
        if isinstance(form, Open):
            transform = _for_any_form(step)
        elif part := known_part(step, form):
            found += transforms_of([part])
            form = part.form
            continue
        else:
            transform = None
        if transform is None:
            return [*found, Pending(steps[at:], form)]
        found.append(transform)
    return [*found, AsTensor(form)] if isinstance(form, torch.dtype) else found
