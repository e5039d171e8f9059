"""Whole jobs under the real Lightning and Accelerate. The examples' tests run them on two ranks."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, WeightedRandomSampler

import fastaug as fa
from tests.pipelines.samples import assert_same

DATA = TensorDataset(torch.zeros(11, 3, 8, 8), torch.arange(11))
IN_ORDER = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10]]
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def loader(batch_size=3, **options):
    return fa.Loader(DATA, batch_size, device="cpu", **options)


@pytest.fixture
def lightning(extra):
    return extra("lightning")


@pytest.fixture
def trainer(lightning):
    return lambda **options: lightning.Trainer(
        enable_checkpointing="callbacks" in options, **QUIET, **options
    )


@pytest.fixture
def watcher(lightning):
    class Watcher(lightning.LightningModule):
        def __init__(self, asks_total=False):
            super().__init__()
            self.weight, self.asks_total = torch.nn.Parameter(torch.ones(())), asks_total
            self.trained, self.held_out, self.sides = [], [], []

        def training_step(self, batch):
            self.trained.append(batch[1].tolist())
            self.sides.append(batch[0].shape[-1])
            return self.weight.square() * batch[1][0] / 10

        def validation_step(self, batch):
            self.held_out.append(batch[1].tolist())
            self.log("mean", batch[1].float().mean())

        test_step = validation_step

        def predict_step(self, batch):
            return batch[1].tolist()

        def configure_optimizers(self):
            self.total = self.asks_total and self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.1)

    return Watcher


def test_lightning_validates_tests_and_predicts(trainer, watcher):
    model, held_out = watcher(), loader()
    trainer(max_epochs=2).fit(model, loader(shuffle=True), held_out)
    assert model.held_out == IN_ORDER[:2] + 2 * IN_ORDER  # after its sanity check
    for stage in (trainer().validate, trainer().test):
        assert stage(model, held_out, verbose=False) == [{"mean": pytest.approx(5)}]
    assert trainer().predict(model, held_out) == IN_ORDER


@pytest.mark.parametrize(
    ("asks_total", "options"),
    [(False, {}), (True, {}), (True, {"accumulate_grad_batches": 3}), (True, {"limit_train_batches": 3})],
    ids=str,
)
def test_lightning_resumes_from_every_step(lightning, trainer, watcher, tmp_path, asks_total, options):
    class Saver(lightning.pytorch.callbacks.ModelCheckpoint):
        def on_save_checkpoint(self, trainer, model, checkpoint):
            checkpoint["batches"] = len(model.trained)

    whole, saver = watcher(asks_total), Saver(tmp_path, save_top_k=-1, every_n_train_steps=1)
    first = trainer(max_epochs=2, callbacks=saver, **options)
    first.fit(whole, loader(shuffle=True, seed=0), loader())
    paths = list(tmp_path.glob("*.ckpt"))
    assert len(paths) == first.global_step and whole.total == (asks_total and first.global_step)
    for path in paths:
        resumed = watcher(asks_total)
        trainer(max_epochs=2, **options).fit(resumed, loader(shuffle=True, seed=1), loader(), ckpt_path=path)
        assert resumed.trained == whole.trained[torch.load(path)["batches"] :], path.name
        assert resumed.weight == whole.weight


@pytest.mark.parametrize(
    "sampler",
    [lambda: WeightedRandomSampler(range(11), 9), lambda: DistributedSampler(DATA, 2, 1)],
    ids=["weighted", "distributed"],
)
def test_lightning_resumes_a_sampler(lightning, trainer, watcher, tmp_path, sampler):
    whole = watcher()
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1
    )
    trainer(max_epochs=3, callbacks=saver).fit(whole, train := loader(sampler=sampler(), seed=0), loader())
    assert whole.trained[: len(train)] != whole.trained[-len(train) :]
    for step in (1, 3, 4):
        resumed, path = watcher(), tmp_path / f"step={step}.ckpt"
        trainer(max_epochs=3).fit(resumed, loader(sampler=sampler(), seed=1), loader(), ckpt_path=path)
        assert resumed.trained == whole.trained[step:]


def test_lightning_overfits_the_first_batches_and_a_later_fit_shuffles(trainer, watcher):
    model, shuffled = watcher(), loader(shuffle=True, seed=0)
    trainer(max_epochs=2, overfit_batches=2).fit(model, shuffled, loader())
    assert model.trained == 2 * IN_ORDER[:2]
    trainer(max_epochs=1).fit(model, shuffled, loader())
    assert model.trained[4:] != IN_ORDER


def test_a_lightning_hook_resizes_progressively(trainer, watcher):
    class Growing(watcher):
        def on_train_epoch_start(self):
            self.trainer.train_dataloader.size = 4 + self.current_epoch

    trainer(max_epochs=3).fit(model := Growing(), loader(11), loader())
    assert model.sides == [4, 5, 6]


@pytest.fixture
def accelerator(extra):
    accelerate = extra("accelerate")
    yield accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    accelerate.state.GradientState._reset_state()


def test_accelerate_accumulates_as_with_a_dataloader(accelerator):
    def weights(train, held_out):
        model = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.ones_(model.weight)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        model, optimizer, train, held_out = accelerator.prepare(model, optimizer, train, held_out)
        for _ in range(2):
            for _, labels in train:
                gathered = [accelerator.gather_for_metrics(batch).tolist() for _, batch in held_out]
                assert gathered == IN_ORDER
                with accelerator.accumulate(model):
                    accelerator.backward(model(labels.float()[:, None]).square().mean())
                    optimizer.step(), optimizer.zero_grad()
                yield model.weight.item()

    expected = list(weights(DataLoader(DATA, 3), DataLoader(DATA, 3)))
    assert list(weights(loader(), loader())) == expected
    assert np.count_nonzero(np.diff([1, *expected])) == 4
    next(iter(loader(11)))
    assert not accelerator.gradient_state.in_dataloader


@pytest.mark.parametrize("order", [{"shuffle": True}, {"sampler": WeightedRandomSampler(range(11), 9)}])
def test_accelerate_restores_a_registered_loader(accelerator, tmp_path, order):
    shuffled = accelerator.prepare(loader(**order, num_workers=0))
    accelerator.register_for_checkpointing(shuffled)
    batches = iter(shuffled)
    next(batches)
    accelerator.save_state(tmp_path)
    rest = list(batches)
    accelerator.load_state(tmp_path)
    assert_same(shuffled, rest)
    with pytest.raises(TypeError, match=r"skip_first_batches.*loader\.seek"):
        next(iter(accelerator.skip_first_batches(shuffled, 1)))


def test_the_sampler_gives_the_next_epochs_indices():
    shuffled = loader(shuffle=True, rank=1, world_size=2)
    shuffled.sampler.set_epoch(3)
    indices = list(shuffled.sampler)
    assert len(shuffled.sampler) == 6 and indices == torch.cat([labels for _, labels in shuffled]).tolist()
