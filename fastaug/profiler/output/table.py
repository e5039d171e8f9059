"""A result as plain text."""

import textwrap
from collections.abc import Iterator

from fastaug.profiler.results import OWN, Result, Row, Stage, speed_of
from fastaug.profiler.timing import Speed
from fastaug.profiler.verdict import is_faster
from fastaug.reports.text import counted, printable

SECTIONS: dict[str, tuple[Stage, ...]] = {
    "Loader alone": ("loader",),
    "Augmentation alone": ("augmentation", "transform"),
    "Step alone": ("step",),
    "All together": ("whole",),
}
_WIDTH = 100
_KEY = (
    "Loader rows name a pipeline, which reads and decodes the images. Augmentation rows name a back end, "
    "which computes the transforms. A step is one update of the model."
)
_REMEDIES = {
    "loader": "More cores, a faster disk or smaller files (fastaug pack --max-side) would help.",
    "augmentation": "A faster back end or a lighter policy would help.",
    "step": "A smaller model, a cheaper method or faster hardware would help.",
}


def figure(value: float) -> str:
    """To three digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 99.95 else f"{value:#.3g}"


def label(row: Row) -> str:
    if row.stage == "step":
        return f"with {row.backend}"
    if row.stage == "transform":
        return f"{row.backend}, crop and flip only"
    return " + ".join("your loader" if name == OWN else name for name in (row.pipeline, row.backend) if name)


def is_recommended(row: Row, result: Result) -> bool:
    advice = result.recommendation
    parts = row.pipeline in (None, advice.pipeline) and row.backend in (None, advice.backend)
    return parts and row.stage != "transform"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


def _heading(result: Result) -> Iterator[str]:
    subject = result.subject
    _, height, width = subject.image_shape
    ranks = f" on each of {subject.ranks} ranks" * (subject.ranks > 1)
    extras = ", CUDA graphs" * subject.graphs + ", torch.compile" * subject.compile
    yield f"Data:     {printable(subject.data)}, {counted(subject.samples, 'image')} at {height}x{width}"
    batches = f"batches of {subject.batch_size}{ranks}"
    yield f"Training: {printable(subject.model)} with {subject.method}, {batches}"
    yield f"Hardware: {result.hardware}{' for each rank' * bool(ranks)}, in {subject.precision}{extras}"


def _line(name: str, rate: str, spread: str, start_up: str) -> str:
    return f"{name:<30}{rate:>11}{spread:>26}{start_up:>11}"


def _row(row: Row, result: Result) -> str:
    name, speed = f"{'*' if is_recommended(row, result) else ' '} {label(row)}", row.speed
    if speed is None:
        return f"{name:<10}  not timed: {printable(row.reason or '')}"
    spread = f"{figure(speed.slowest)} to {figure(speed.fastest)}"
    return _line(name, figure(speed.images_per_s), spread, f"{speed.first_call_s:.1f} s")


def _bottleneck(result: Result) -> str:
    found, images = result.bottleneck, result.subject.batch_size * result.subject.ranks
    stages = " and the ".join([found.stage, *found.level_with])
    level = ", which are too close to tell apart" * bool(found.level_with)
    times = {name: seconds * images * 1000 for name, seconds in found.seconds_per_image.items()}
    parts = ", ".join(f"{name} {figure(ms) if ms >= 0.01 else 'under 0.01'} ms" for name, ms in times.items())
    return f"Bottleneck: the {stages}{level}. Time for one batch: {parts}. {_REMEDIES[found.stage]}"


def _recommendation(result: Result) -> Iterator[str]:
    advice, usual = result.recommendation, f"{result.subject.pipeline} + {result.subject.backend}"
    why = "is what training uses already, and nothing else that was timed is clearly faster"
    if advice.gain is not None:
        why = f"is {advice.gain:.2f}x as fast as {usual}, which training uses by default"
    yield _wrapped(f"Recommended (*): {advice.pipeline} + {advice.backend} {why}.")
    yield f"  fastaug train ... {' '.join(advice.flags)}"
    transform = f'fa.Compose(..., backend="{advice.backend}")'
    yield f'  fa.Loader(..., pipeline="{advice.pipeline}", transform={transform})'


def _beside(ours: Speed, theirs: Speed) -> str:
    if is_faster(ours, theirs):
        return f"fastaug is {figure(ours.images_per_s / theirs.images_per_s)}x as fast"
    if is_faster(theirs, ours):
        return f"yours is {figure(theirs.images_per_s / ours.images_per_s)}x as fast"
    return "the two are too close to tell apart"


def _comparison(result: Result) -> Iterator[str]:
    advice, parts = result.recommendation, []
    stages: tuple[tuple[Stage, str, str | None], ...] = (
        ("loader", "loading alone", None),
        ("whole", "in training", advice.backend),
    )
    for stage, where, backend in stages:
        ours = speed_of(result.rows, stage, advice.pipeline, backend)
        if ours and (theirs := speed_of(result.rows, stage, OWN)):
            parts.append(f"{where}, {_beside(ours, theirs)}")
    if parts:
        limits = is_faster(speed_of(result.rows, "step"), speed_of(result.rows, "loader", OWN))
        outcome = " Your loader is slower than the training step, so the model waits for it." * limits
        yield f"Compared with your loader: {'; '.join(parts)}.{outcome}"


def render(result: Result) -> str:
    lines = [*_heading(result), "", _line("", "images/s", "slowest to fastest round", "start-up")]
    for title, stages in SECTIONS.items():
        lines += [title, *(_row(row, result) for row in result.rows if row.stage in stages)]
    lines += ["", _wrapped(_KEY), "", _wrapped(_bottleneck(result)), "", *_recommendation(result)]
    for paragraphs in (list(_comparison(result)), result.notes):
        lines += [""] * bool(paragraphs) + [_wrapped(each) for each in paragraphs]
    return "\n".join(lines) + "\n"
