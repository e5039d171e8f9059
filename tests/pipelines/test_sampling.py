"""sampler= and batch_sampler=, against DataLoader and against a loader that was never stopped."""

import itertools
import json
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import fastaug as fa
from tests.pipelines import processes
from tests.pipelines.samples import assert_same, augmentation, noise, order, write, write_numbered

COUNT = 23
DATA = data.TensorDataset(
    torch.from_numpy(np.stack([noise(seed=seed) for seed in range(COUNT)])).permute(0, 3, 1, 2),
    torch.arange(COUNT),
)
WEIGHTS = torch.arange(COUNT) % 5


class Shuffling:
    """It keeps its own order and its own generator, and has no length."""

    def __init__(self, seed):
        self.indices, self.rng = list(range(COUNT)), np.random.default_rng(seed)

    def __iter__(self):
        self.rng.shuffle(self.indices)
        yield from self.indices


class Buckets:
    def __iter__(self):
        indices = random.choices(range(COUNT), k=20)
        return iter([indices[:2], indices[2:9], indices[9:10], indices[10:16], indices[16:]])


def seeded(seed=1):
    return torch.Generator().manual_seed(seed)


def repeated(**options):
    samplers = pytest.importorskip("timm.data.distributed_sampler")
    return samplers.RepeatAugSampler(DATA, **options)


def indexed(sampler, **options):
    return {"batch_size": 4, "sampler": sampler, **options}


AS_IN_DATALOADER = {
    "list": lambda: indexed([5, 5, -1, 0, 7]),
    "weighted": lambda: indexed(data.WeightedRandomSampler(WEIGHTS, 30, generator=seeded()), drop_last=True),
    "distributed": lambda: indexed(data.DistributedSampler(DATA, 2, 1)),
    "repeated": lambda: indexed(repeated(num_replicas=2, rank=1)),
    "own": lambda: indexed(Shuffling(0)),
    "batches": lambda: {
        "batch_sampler": data.BatchSampler(data.RandomSampler(DATA, generator=seeded()), 5, False)
    },
}
ALL = AS_IN_DATALOADER | {
    "unseeded": lambda: indexed(data.WeightedRandomSampler(WEIGHTS, 30)),
    "another seed each time": lambda: indexed(
        data.RandomSampler(DATA, generator=seeded(random.getrandbits(60)))
    ),
    "buckets": lambda: {"batch_sampler": Buckets()},
}


def labels(loader):
    return [batch[1].tolist() for batch in loader]


@pytest.mark.parametrize("kind", AS_IN_DATALOADER)
def test_the_batches_are_dataloaders(kind):
    loaders = [make(DATA, **AS_IN_DATALOADER[kind]()) for make in (fa.Loader, data.DataLoader)]
    for epoch in (0, 1, 2):
        for loader in loaders:
            getattr(loader.sampler, "set_epoch", int)(epoch)
        length, expected = len(loaders[0]), labels(loaders[1])
        assert (labels(loaders[0]), length) == (expected, len(expected))


@pytest.mark.parametrize("kind", ALL)
def test_resuming_is_exact_at_every_step(kind):
    def make():
        return fa.Loader(DATA, transform=augmentation(), **ALL[kind]())

    whole, batches, states = make(), [], []
    for batch in itertools.chain(whole, whole, whole):
        batches.append(batch)
        states.append(json.loads(json.dumps(whole.state_dict())))
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(state)
        assert_same([batch for _ in range(state["epoch"], 3) for batch in resumed], batches[done:])


def test_an_order_from_a_generator_out_of_reach_is_kept_in_the_state():
    whole, resumed = (fa.Loader(DATA, 4, sampler=Shuffling(None)) for _ in range(2))
    next(batches := iter(whole))
    resumed.load_state_dict(whole.state_dict())
    assert_same(resumed, batches)


@pytest.mark.parametrize("generator", [None, seeded()])
def test_ranks_share_one_order_and_seek_is_exact(generator):
    def make(batch_size, **ranks):
        sampler = data.WeightedRandomSampler(WEIGHTS, 27, generator=generator)
        return fa.Loader(
            DATA, batch_size, sampler=sampler, drop_last=True, seed=3, transform=augmentation(), **ranks
        )

    single = make(6)
    steps = [*single, *single, *single]
    for rank in range(3):
        loader = make(2, rank=rank, world_size=3)
        for step in (9, 0, 6, 6):
            loader.seek(step)
            expected = steps[step : step // 4 * 4 + 4]
            assert_same(loader, [(images[rank::3], targets[rank::3]) for images, targets in expected])


def test_every_repeat_has_its_own_draws_and_the_first_keeps_its_own(load, numbered):
    options = {"transform": fa.RandomResizedCrop(8), "seed": 0}
    repeats = load(numbered(3), 6, sampler=[1, 1, 2, 1, 1, 1, 1], **options).with_draws()
    images, ids = (torch.cat(each) for each in zip(*((i, d.ids) for i, _, d in repeats), strict=True))
    assert len(images.flatten(1).unique(dim=0)) == 7
    assert (ids & 0xFFFF_FFFF).tolist() == [1, 1, 2, 1, 1, 1, 1]
    assert torch.equal(images[[0, 2]], next(iter(load(numbered(3), **options)))[0][1:])


@pytest.mark.parametrize("kind", [repeated, lambda **ranks: data.DistributedSampler(DATA, **ranks)])
def test_a_distributed_sampler_is_not_sharded_again_and_no_ranks_draw_alike(as_rank, kind):
    ids = []
    for rank in range(3):
        as_rank(rank, 3)
        sampler = kind(num_replicas=3, rank=rank)
        own = torch.cat([draws.ids for *_, draws in fa.Loader(DATA, 4, sampler=sampler).with_draws()])
        assert (own & 0xFFFF_FFFF).tolist() == list(sampler)
        ids += own.tolist()
    assert len(set(ids)) == len(ids)


def test_ranks_get_equally_many_whole_batches_of_a_batch_sampler():
    whole = labels(fa.Loader(DATA, batch_sampler=Buckets(), seed=0))
    shares = [fa.Loader(DATA, batch_sampler=Buckets(), seed=0, rank=rank, world_size=2) for rank in (0, 1)]
    assert [len(share) for share in shares] == [3, 3]
    assert list(map(labels, shares)) == [whole[::2], [*whole[1::2], whole[0]]]


def test_two_real_ranks_agree_on_an_order_or_stop(tmp_path):
    ranks = [processes.context().Process(target=processes.sampling_rank, args=(n, tmp_path)) for n in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    first, second = (torch.load(tmp_path / f"{n}.pt") for n in (0, 1))
    for kind in ("unseeded", "seeded by rank"):
        assert sorted(first[kind] + second[kind]) == list(range(10))
    assert "other indices on each rank" in first["error"] == second["error"]


def test_the_epoch_may_be_set_on_the_sampler_or_on_neither():
    sampler, twin = (data.DistributedSampler(DATA, 1, 0) for _ in range(2))
    loader = fa.Loader(DATA, COUNT, sampler=sampler)
    for asked, epoch in [(None, 0), (None, 1), (7, 7), (7, 7), (None, 8), (0, 0)]:
        if asked is not None:
            sampler.set_epoch(asked)
        twin.set_epoch(epoch)
        assert labels(loader) == [list(twin)]


def test_a_sampler_leaves_the_global_generators_alone():
    before = torch.get_rng_state(), random.getstate()
    list(fa.Loader(DATA, batch_sampler=Buckets(), seed=0))
    assert torch.equal(before[0], torch.get_rng_state()) and before[1] == random.getstate()


def test_only_the_samplers_samples_stand_in_for_a_damaged_one(tmp_path):
    write(write_numbered(tmp_path, 20), {"class00/003.png": b"text"})
    sampler = data.SubsetRandomSampler([2, 3, 4, 5])
    loader = fa.Loader(tmp_path, 2, sampler=sampler, drop_last=True, skip_unreadable=True, device="cpu")
    for seen in (order(loader) for _ in range(5)):
        assert len(seen) == 4 and set(seen) == {2, 4, 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [COUNT]}, "gave the index 23, but there are 23"),
        ({"sampler": [0.5]}, "integer indices"),
        ({"sampler": itertools.repeat(0)}, "not ended"),
        ({"batch_sampler": [0, 1]}, "lists of indices"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "batch_size=2 cannot be combined"),
        ({"batch_sampler": [[0]], "sampler": [0]}, "not both"),
    ],
)
def test_a_wrong_sampler_is_explained(options, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        list(fa.Loader(DATA, **options))
