import copy
from functools import partial

import pytest
import torch
from PIL import Image

from fastaug.kernels.draws import Draws
from fastaug.methods.base import Batch
from fastaug.pipelines.holding_out import Pool
from fastaug.pipelines.presets import open_data
from fastaug.runs.folder import Run
from fastaug.training.averaging import WeightAverage
from fastaug.training.batches import semi_supervised
from fastaug.training.optimizer import sgd
from fastaug.training.settings.spec import resolve
from fastaug.training.step import TrainStep
from tests.methods.test_methods import as_fed, method_named
from tests.training.models import batch, seeded, with_bn
from tests.training.test_trainer import TROUBLED, load_file, run_train


def test_loss_and_gradients_equal_the_formula():
    model, (images, labels) = seeded(with_bn).double(), batch(4 + 2 * 28)
    model[-1].weight.data *= 60
    plain, method = copy.deepcopy(model), method_named("fixmatch")
    views = dict(zip(("labelled", "weak", "strong"), images.double().split([4, 28, 28]), strict=True))
    prepared = method.prepare(model, Batch(views, labels[:4], Draws(0, torch.arange(28))))
    inputs = torch.cat([prepared[name] for name in views])
    assert (
        torch.equal(inputs[:32], images[:32].double())
        and (inputs[32:] != images[32:]).flatten(1).any(1).all()
    )
    ours = method.loss(model, prepared)

    log_p = plain(inputs).log_softmax(1)
    guesses = [(int(log_p[i].argmax()), i + 28) for i in range(4, 32) if log_p[i].max().exp() >= 0.95]
    expected = -sum(log_p[i, labels[i]] for i in range(4)) / 4 - sum(log_p[i, y] for y, i in guesses) / 28
    assert 0 < len(guesses) < 28 and method.figures()["confident"].item() == pytest.approx(len(guesses) / 28)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, list(m.parameters())) for loss, m in ((ours, model), (expected, plain)))
    )


def test_only_convolutions_and_linear_weights_decay():
    def after_a_step(weight_decay):
        model, (images, labels) = seeded(with_bn), batch(6)
        step = TrainStep(
            model, method_named("fixmatch"), partial(sgd, weight_decay=weight_decay), precision="fp32"
        )
        step(as_fed(images, labels, names=("labelled", "weak", "strong")), 1.0)
        return list(model.parameters())

    for plain, decayed in zip(after_a_step(0), after_a_step(0.5), strict=True):
        assert torch.equal(plain, decayed) == (plain.ndim == 1)


def test_the_average_follows_its_formula():
    model = torch.nn.Linear(1, 1, bias=False)
    average, expected = WeightAverage(model, 0.999), model.weight.item()
    for step, decay in ((0, 0.1), (10, 0.55), (10**6, 0.999)):
        model.weight.data += 1
        average.update(step)
        expected = decay * expected + (1 - decay) * model.weight.item()
    assert average.model.weight.item() == pytest.approx(expected)


def test_the_feed_cycles_a_balanced_subset_beside_two_crops():
    spec = resolve(method="fixmatch", labels=20, batch_size=10, limit=280, device="cpu")
    batches = list(semi_supervised(spec, Pool(open_data(None))).batches(0))
    sizes = [[*map(len, (*each.views.values(), each.labels, each.indices))] for each in batches]
    assert sizes == [[10, 70, 70, 10, 70]] * 4
    assert torch.cat([each.labels for each in batches]).bincount().tolist() == [4] * 10
    weak, strong = batches[0].views["weak"], batches[0].views["strong"]
    brightness = torch.stack([view[..., 4:-4, 4:-4].mean((1, 2, 3)) for view in (weak, strong)])
    assert not torch.equal(weak, strong) and brightness.corrcoef()[0, 1] > 0.8


def test_a_folder_without_classes_and_the_average_is_what_is_kept(tmp_path, capsys):
    (tmp_path / "loose").mkdir()
    for number in range(30):
        Image.new("RGB", (20, 24), (8 * number, 0, 0)).save(tmp_path / "loose" / f"{number}.png")
    options = ["--method", "fixmatch", "--unlabelled", str(tmp_path / "loose"), "--batch-size", "2"]
    assert run_train(tmp_path / "run", *options) == 1 and "--size" in capsys.readouterr().err
    assert run_train(tmp_path / "run", *options, "--size", "16") == 0
    run = Run(tmp_path / "run")
    assert (run.settings()["samples"], run.settings()["labels"], run.settings()["model"]) == (
        30,
        None,
        TROUBLED,
    )
    kept, checkpoint = load_file(run.weights)["0.weight"], load_file(run.checkpoint)
    assert torch.equal(kept, checkpoint["average.0.weight"]) and not torch.equal(
        kept, checkpoint["model.0.weight"]
    )
