"""Seeds, and where draws must be equal or must differ."""

import copy
import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import fastaug as fa
from fastaug.kernels.draws import Draws, sample_ids
from tests.kernels.samples import noise

IMAGES, LABELS = noise(16, 3, 16, 16), torch.arange(16)


def recipe(seed=None):
    return fa.Compose([fa.RandomCrop(16, 2), fa.RandomHorizontalFlip(), fa.AugMix()], seed=seed)


MODULES = {
    "Compose": recipe,
    "AugMix": lambda seed: fa.AugMix(seed=seed),
    "RandomCrop": lambda seed: fa.RandomCrop(8, seed=seed),
    "RandomHorizontalFlip": lambda seed: fa.RandomHorizontalFlip(seed=seed),
    "RandomResizedCrop": lambda seed: fa.RandomResizedCrop(8, seed=seed),
    "Cutout": lambda seed: fa.Cutout(4, seed=seed),
    "HeavyAugment": lambda seed: fa.HeavyAugment(seed=seed),
    "RandomApply": lambda seed: fa.RandomApply([fa.ColorJitter(0.4, 0.4, 0.4, 0.1)], seed=seed),
    "Mixup": lambda seed: fa.Mixup(16, seed=seed),
    "RMix": lambda seed: fa.RMix(16, seed=seed),
}


@pytest.fixture(params=MODULES)
def make(request):
    return MODULES[request.param]


def call(module, images=IMAGES, labels=LABELS):
    return module(images, labels)[0] if hasattr(module, "num_classes") else module(images)


def all_differ(tensors):
    return len({tensor.cpu().numpy().tobytes() for tensor in tensors}) == len(tensors)


def test_a_seed_repeats_a_sequence_whose_calls_differ(make, device):
    first, second, other = make(1), make(1), make(2)
    images = IMAGES.to(device)
    results = [call(first, images) for _ in range(3)]
    assert all(torch.equal(call(second, images), result) for result in results)
    assert all_differ([*results, call(other, images)])


def test_a_seed_leaves_the_global_generator_alone(make):
    before = torch.get_rng_state()
    call(make(0))
    assert torch.equal(torch.get_rng_state(), before)


def test_without_a_seed_it_follows_torch(make, device):
    module, images = make(None), IMAGES.to(device)
    torch.manual_seed(3)
    first, second = call(module, images), call(module, images)
    torch.manual_seed(3)
    assert torch.equal(call(module, images), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("seed", [None, 0])
def test_ranks_draw_differently(make, monkeypatch, seed):
    results = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        torch.manual_seed(0)
        results.append(call(make(seed)))
    assert all_differ(results)


def test_copies_and_checkpoints_carry_on_where_it_stood(make):
    module, restored = make(5), make(5)
    call(module)
    restored.load_state_dict(module.state_dict())
    copies = [copy.deepcopy(module), pickle.loads(pickle.dumps(module)), restored]
    expected = call(module)
    assert all(torch.equal(call(each), expected) for each in copies)


def test_a_samples_draw_does_not_depend_on_its_batch():
    whole, in_parts = recipe(0)(IMAGES), recipe(0)
    parts = [in_parts(IMAGES[0])[None], in_parts(IMAGES[1:6]), in_parts(IMAGES[6:])]
    assert torch.equal(torch.cat(parts), whole)
    order = torch.arange(16).flip(0)
    by_id = recipe()(IMAGES, draws=Draws(7, LABELS))
    assert torch.equal(recipe()(IMAGES[order], draws=Draws(7, order)), by_id[order])
    assert not torch.equal(recipe()(IMAGES, draws=Draws(7, sample_ids(LABELS, 1))), by_id)


def test_members_of_one_class_draw_independently():
    twice = fa.Compose([fa.RandomHorizontalFlip(), fa.RandomHorizontalFlip()], seed=0)
    first, second = twice.plans(IMAGES, count=4000)
    assert 0.47 < (first.mirror == second.mirror).float().mean() < 0.53


def digest():
    images = noise(256, 3, 32, 32)
    mixed, targets = fa.RMix(256, seed=1)(recipe(0)(images), torch.arange(256))
    return hashlib.sha256(mixed.numpy().tobytes() + targets.numpy().tobytes()).hexdigest()


def test_one_seed_gives_the_same_batch_in_another_process():
    threads = torch.get_num_threads() + 1
    code = f"import torch, tests.augment.test_randomness as t; torch.set_num_threads({threads})"
    output = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(t.digest())"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": "123"},
        text=True,
    )
    assert output.strip() == digest()


class Augmented(Dataset):
    """Every item is the same batch, augmented; large enough to be split over threads."""

    def __init__(self, seed):
        self.transform, self.mixer = fa.AugMix(seed=seed), fa.RMix(256, seed=seed)
        self.images = noise(256, 3, 32, 32)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.mixer(self.transform(self.images), torch.arange(256))[0]


@pytest.mark.filterwarnings("ignore:This process.*multi-threaded", "ignore:This DataLoader will create")
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("seed", [None, 0])
def test_forked_workers_and_epochs_differ_and_do_not_hang(seed, persistent):
    data, threads = Augmented(seed), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        in_parent = data[0]  # starts the threads that a child does not inherit
    finally:
        torch.set_num_threads(threads)
    loader = DataLoader(
        data, None, num_workers=2, multiprocessing_context="fork", persistent_workers=persistent, timeout=60
    )
    assert all_differ([in_parent, *loader, *loader])


@pytest.mark.gpu
def test_a_seed_draws_the_same_on_a_gpu(make):
    on_gpu = call(make(0), IMAGES.cuda()).cpu()
    assert (on_gpu.int() - call(make(0))).abs().max() <= 1


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["triton", "kornia"])
@pytest.mark.parametrize("seed", [None, 0])
def test_a_replayed_graph_draws_anew(make, seed, backend):
    module, images, labels = make(seed), IMAGES.cuda(), LABELS.cuda()
    module.backend = backend
    call(module, images, labels)  # compiles, and copies tables to the device
    eager, graph = copy.deepcopy(module), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = call(module, images, labels)
    results = []
    for _ in range(3):
        graph.replay()
        results.append(out.clone())
    assert all_differ(results)
    if seed is not None:
        assert all(torch.equal(call(eager, images, labels), result) for result in results)
