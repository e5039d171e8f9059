"""`fastaug train` and `eval` as processes. The peer is a stock loop that a tuned DataLoader feeds."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from bench.harness.images import CLASSES, real_batch
from bench.harness.step_cases import Case
from bench.harness.timing import Facts, Figures, Row, Setting, Speed, Work, compared, percent, speeds
from bench.peers import training
from fastaug.training.learner import training_on

_BATCH_SIZE = 128
# The method, the model, and the steps of an epoch.
_CASES = {
    "cpu": [("standard", "wrn-10-1", 32), ("augrmixat", "wrn-10-1", 6)],
    "cuda": [("standard", "preact-resnet18", 390), ("augrmixat", "preact-resnet18", 100)],
}
_EPOCHS = 4
_EVALUATED = 256
_MOST_WAITING = 0.01  # of an AugRmixAT epoch on a GPU


def fastaug(*arguments: object, launcher: tuple[str, ...] = (), **variables: str) -> Facts:
    """Run a command, which must succeed."""
    command, start = [sys.executable, *launcher, "-m", "fastaug", *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {"Whole process, s": time.perf_counter() - start}


def _metric(run: Path, name: str) -> list[float]:
    return [json.loads(line)[name] for line in (run / "metrics.jsonl").read_text().splitlines()]


def recorded(run: Path, times: int = 1) -> Speed:
    """Of the epochs after the first, as the trainer records it, multiplied by `times`."""
    first, *rates = _metric(run, "images_per_s")
    samples = json.loads((run / "config.json").read_text())["samples"]
    return Speed.of([times * rate for rate in rates], samples / first)


class _Pictures(Dataset):
    """In memory, as torchvision keeps CIFAR."""

    def __init__(self, images: Tensor, augmix: bool) -> None:
        self._arrays = images.permute(0, 2, 3, 1).numpy()
        self._crop = transforms.Compose([transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()])
        self._augmix = transforms.AugMix(all_ops=False) if augmix else None

    def __len__(self) -> int:
        return 10**6  # so that no epoch ends

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, int]:
        picture = Image.fromarray(self._arrays[index % len(self._arrays)])
        image = transforms.functional.pil_to_tensor(self._crop(picture))
        return image, self._augmix(image) if self._augmix else image, index % CLASSES


def _fed(loop: training.Loop, batches: Iterator[list[Tensor]], device: torch.device) -> Work:
    def work() -> int:
        *views, labels = (part.to(device, non_blocking=True) for part in next(batches))
        images, augmented = (view.contiguous(memory_format=torch.channels_last) / 255 for view in views)
        loop({"images": images, "augmented": augmented}, labels)
        return len(labels)

    return work


def _peers(case: Case) -> dict[str, Speed]:
    """With workers and without. They are timed one after the other, or a worker would run ahead unseen."""
    setting, device = case.setting, case.setting.device
    images = real_batch(setting.data / "cifar10-jpeg/test", 32, 1024, torch.device("cpu"))
    pictures, measured = _Pictures(images, augmix=case.method == "augrmixat"), {}
    for name, style in training.styles(device).items():
        for workers in (0, torch.get_num_threads()):
            loader = DataLoader(pictures, _BATCH_SIZE, num_workers=workers, pin_memory=device.type == "cuda")
            work = _fed(case.loop(style), iter(loader), device)
            warm_up = case.warm_up + 2 * workers  # what was queued during the first call
            (measured[f"{name}, {workers} workers"],) = speeds(
                [work], setting.seconds, device, warm_up=warm_up, rounds=3
            )
    return measured


def rows(setting: Setting) -> Iterator[Row | Figures]:
    data, device = setting.data / "cifar10-jpeg", setting.device
    with tempfile.TemporaryDirectory() as scratch, training_on(device):
        for method, model, steps in _CASES[device.type]:
            case, run = Case(setting, method, model, _BATCH_SIZE), Path(scratch, method)
            case.check()
            options = f"--method {method} --model {model} --epochs {_EPOCHS} --limit {_BATCH_SIZE * steps}"
            facts = fastaug("train", *options.split(), "--data", data, "--out", run, "--device", device)
            most = _MOST_WAITING if (device.type, method) == ("cuda", "augrmixat") else None
            facts["Waiting for data"] = percent(max(_metric(run, "data_wait")[1:]), most=most)
            row = compared(f"`fastaug train {options}`", recorded(run), _peers(case), 1.0)
            yield replace(row, facts=facts)
        facts = fastaug("eval", run, "--limit", _EVALUATED, "--device", device)
        yield Figures("The command line", f"`fastaug eval --limit {_EVALUATED}` of the last run", facts)
