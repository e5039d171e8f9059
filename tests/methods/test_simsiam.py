import copy
import os
import signal

import pytest
import torch
import torch.nn.functional as F

import fastaug as fa
from fastaug.methods.simsiam import SimSiam
from fastaug.runs.folder import Run
from fastaug.training.step import TrainStep
from tests.methods.test_methods import as_fed, method_named
from tests.training.models import batch, seeded
from tests.training.test_trainer import assert_same_run, load_file, metrics_of, run_train

VIEWS = ("first", "second")
OPTIONS = [
    "--method",
    "simsiam",
    "--model",
    "wrn-10-1",
    "--limit",
    "32",
    "--epochs",
    "2",
    "--probe-epochs",
    "2",
]


def test_loss_and_gradients_equal_the_formula():
    method, (images, labels) = method_named("simsiam"), batch(12)
    network = method.network(seeded(fa.create_model, "wrn-10-1")).double()
    plain = copy.deepcopy(network)
    ours = method.loss(network, dict(zip(VIEWS, images.double().chunk(2), strict=True), labels=labels[:6]))

    features = [plain.classifier.embed(view) for view in images.double().chunk(2)]
    z1, z2 = map(plain.projector, features)
    p1, p2 = map(plain.predictor, (z1, z2))

    def distance(p, z):
        return (
            -(p / p.norm(dim=1, keepdim=True) * z.detach() / z.detach().norm(dim=1, keepdim=True))
            .sum(1)
            .mean()
        )

    simsiam = distance(p1, z2) / 2 + distance(p2, z1) / 2
    probe = F.cross_entropy(plain.classifier.head(features[0].detach()), labels[:6])
    torch.testing.assert_close(ours, simsiam + probe)
    torch.testing.assert_close(method.figures()["similarity"], -simsiam.float())
    ours.backward()
    simsiam.backward()  # alone: no label may reach the features
    for (name, weight), other in zip(network.named_parameters(), plain.parameters(), strict=True):
        if not name.startswith("classifier.head"):
            torch.testing.assert_close(weight.grad, other.grad)


def test_the_imagenet_form():
    method, (images, labels) = method_named("simsiam", size=224), batch(8, side=16)
    network = method.network(seeded(fa.create_model, "wrn-10-1"))
    assert sum(isinstance(layer, torch.nn.Linear) for layer in network.projector) == 3
    before = copy.deepcopy(network.state_dict())
    TrainStep(network, method, precision="fp32")(as_fed(images, labels, names=VIEWS), 0.0)
    for name, weight in network.named_parameters():
        assert torch.equal(weight, before[name]) != name.startswith("predictor")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("simsiam")
    assert run_train(out, *OPTIONS, "--selection", "detector") == 0
    return out


def test_pre_training_is_followed_by_a_probe_of_the_frozen_features(whole):
    probe = Run(whole / "linear-probe")
    assert (probe.settings()["method"], probe.settings()["lr"], len(metrics_of(probe.folder))) == (
        "linear",
        30,
        2,
    )
    assert probe.evaluation.exists() and metrics_of(whole)[-1].keys() >= {"similarity", "heavy_kept"}
    pretrained, probed = load_file(whole / "model.safetensors"), load_file(probe.weights)
    for name, tensor in pretrained.items():
        assert torch.equal(tensor, probed[name]) != name.startswith("head")


def test_resuming_is_exact(whole, tmp_path, monkeypatch):
    loss, calls = SimSiam.loss, iter(range(100))

    def interrupted(*arguments):
        if next(calls) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return loss(*arguments)

    monkeypatch.setattr(SimSiam, "loss", interrupted)
    assert [run_train(tmp_path, *OPTIONS, "--selection", "detector") for _ in range(2)] == [143, 0]
    assert_same_run(tmp_path, whole)
    assert_same_run(tmp_path / "linear-probe", whole / "linear-probe")


def test_a_backbone_that_does_not_fit(whole, tmp_path, capsys):
    assert (
        run_train(tmp_path / "run", "--method", "linear", "--backbone", str(whole), "--model", "wrn-16-1")
        == 1
    )
    assert "does not fit" in capsys.readouterr().err
