"""A run, and the state of a loader with a sampler, in format 2. The files in v2/ are never made again."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import fastaug as fa
from fastaug.cli.main import main
from tests.compat import seeded

STATES = Path(__file__).parent / "v2" / "loader-states.json"


class Rotating:
    """Batches with repeats, from a formula, so that no library's generator is involved."""

    turn = 0

    def __iter__(self):
        self.turn += 1
        return iter([[(self.turn * at * size) % 8 for at in range(size)] for size in (3, 5, 2, 6)])


class Flat(Rotating):
    def __iter__(self):
        return (index for batch in super().__iter__() for index in batch)


def loader(kind, seed):
    options = (
        {"batch_sampler": Rotating()} if kind == "batch_sampler" else {"sampler": Flat(), "batch_size": 6}
    )
    transform = fa.RandomCrop(20, padding=4)
    return fa.Loader(
        seeded.data(), transform=transform, seed=seed, dtype=torch.uint8, device="cpu", **options
    )


@pytest.mark.parametrize("kind", ["sampler", "batch_sampler"])
def test_a_loader_with_a_sampler_goes_on_from_its_state(kind):
    expected, resumed = json.loads(STATES.read_text())[kind], loader(kind, seed=99)
    resumed.load_state_dict(expected["state"])
    assert seeded.epochs(resumed, 1) == expected["rest of the epoch"]
    assert seeded.epochs(resumed, 1) == expected["next epoch"]


def test_a_stopped_run_is_found_and_ends_as_it_would_have(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = json.loads((STATES.parent / "run.json").read_text())
    (folder,) = Path(shutil.copytree(STATES.parent / "stopped", "runs")).iterdir()
    first_epoch = (folder / "metrics.jsonl").read_text()
    assert main(["train", *expected["command"].split()]) == 0
    assert list(Path("runs").iterdir()) == [folder]
    assert (folder / "metrics.jsonl").read_text().startswith(first_epoch)
    logits = fa.load_model(folder, "tests.training.models:with_bn")(seeded.batch()[0][:4] / 255)
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), rtol=0, atol=1e-3)
