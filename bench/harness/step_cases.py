"""One method, model and batch, as `fastaug train` steps through it and as the peers do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from bench.harness.images import CLASSES, real_batch
from bench.harness.timing import Setting, Work
from bench.peers import training
from fastaug.common.allocator import keep_freed_pages
from fastaug.common.precision import default_precision
from fastaug.kernels.draws import Draws
from fastaug.methods.base import Batch, DataShape
from fastaug.training.cuda_graphs import WARM_UP_CALLS
from fastaug.training.learner import Learner
from fastaug.training.selfcheck import choose_fast_paths
from fastaug.training.settings.spec import resolve

_LONG_RUN = 10**6  # steps
_UNLABELLED_SHARE = 7 / 8


@dataclass(frozen=True)
class Case:
    setting: Setting
    method: str
    model: str
    batch_size: int
    sides: tuple[int, int] = (32, 32)

    @property
    def title(self) -> str:
        return f"{self.model}, {self.sides[0]}x{self.sides[1]}, batch {self.batch_size:,}"

    @property
    def warm_up(self) -> int:
        return WARM_UP_CALLS + 1 if self.setting.device.type == "cuda" else 0

    @cached_property
    def batch(self) -> tuple[Tensor, Tensor, Tensor]:
        """Real images, with labels and ids."""
        folder = self.setting.data / ("cifar10-jpeg/test" if max(self.sides) <= 32 else "photos")
        size, device = self.batch_size, self.setting.device
        images = real_batch(folder, max(self.sides), size, device)[:, :, : self.sides[0], : self.sides[1]]
        return images / 255, torch.arange(size, device=device) % CLASSES, torch.arange(size, device=device)

    def fed(self, number: int = 0) -> Batch:
        """The batch of a step. FixMatch's and SimSiam's hold two crops of some images."""
        images, labels, ids = self.batch
        views = dict.fromkeys(("first", "second") if self.method == "simsiam" else ("images",), images)
        if self.method == "fixmatch":
            labelled = self.batch_size - int(self.batch_size * _UNLABELLED_SHARE)
            views = {"labelled": images[:labelled], "weak": images[labelled:], "strong": images[labelled:]}
            labels, ids = labels[:labelled], ids[labelled:]
        return Batch(views, labels, Draws(0, ids + number * len(ids)))

    def learner(self, **options: Any) -> Learner:
        """With the defaults of a long run, unless `options` say otherwise, and past DualAug's warm-up."""
        keep_freed_pages()  # as the command line does; the peers share it
        given = {"method": self.method, "model": self.model, "epochs": 1, "lr": training.LR}
        spec = resolve(device=str(self.setting.device), **given | options).changed(warm_up=0.0)
        return Learner(spec, DataShape(self.batch_size, CLASSES, (3, *self.sides)), _LONG_RUN)

    def ours(self, change: Callable[[nn.Module], None] = lambda network: None, **options: Any) -> Work:
        learner, numbers = self.learner(**options), count()
        change(learner.network)
        if learner.step.compile and "compile" not in options:  # which training keeps only if it wins
            choose_fast_paths(learner.step, self.fed(), race_over=_LONG_RUN)

        def work() -> int:
            number = next(numbers)
            learner.take_step(self.fed(number), number)
            return self.batch_size

        return work

    def peer(self, style: training.Style) -> Work:
        """It gets its augmented views for nothing, as if a DataLoader's workers always kept up."""
        loop, batch = self.loop(style), self.fed()
        views = {name: view.contiguous(memory_format=style.layout) for name, view in batch.views.items()}

        def work() -> int:
            loop(views, batch.labels)
            return self.batch_size

        return work

    def loop(self, style: training.Style) -> training.Loop:
        learner = self.learner(compile="off")
        return training.Loop(self.method, learner.method, learner.network, style)

    def check(self) -> None:
        """A small step's loss, against that of the model's own layers in fp32."""
        small = replace(self, batch_size=8)
        ours, plain = (small.learner(compile="off", precision=each) for each in ("auto", "fp32"))
        prevent_folding(plain.network)
        losses = [learner.take_step(small.fed(), 0) for learner in (ours, plain)]
        torch.testing.assert_close(*losses, rtol=0.02, atol=0)

    @property
    def precision(self) -> str:
        return default_precision(self.setting.device)


def prevent_folding(network: nn.Module) -> None:
    """A block whose layers have hooks runs as it is."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_pre_hook(lambda layer, inputs: None)
