"""APGD, Square and PGD in L2, against closed forms and against AutoAttack's own code."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fastaug as fa
from fastaug.attacks.ball import Ball
from fastaug.kernels.draws import Draws
from tests.evaluation.problems import Linear, convnet, problem
from tests.training.models import Viewing, batch, seeded, with_bn

RADII = {"linf": 0.03, "l2": 0.3}
THEIR_NORMS = {"linf": "Linf", "l2": "L2"}
SHORT = {
    "pgd": lambda **options: fa.PGD(steps=3, **options),
    "apgd": lambda **options: fa.APGD(steps=3, **options),
    "square": lambda **options: fa.Square(queries=25, **options),
}


def lead(model, images, labels):
    with torch.no_grad():
        logits = model.eval()(images.contiguous())
    return (logits - 1e9 * F.one_hot(labels, logits.shape[1])).amax(1) - logits[range(len(labels)), labels]


@pytest.mark.parametrize("norm", RADII)
@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda **options: fa.PGD(step_size=0.3, steps=20, **options), 0.9999),
        (lambda **options: fa.APGD(steps=20, **options), 0.9999),
        (lambda **options: fa.APGD(steps=20, loss="dlr", **options), 0.9999),
        (lambda **options: fa.Square(queries=1000, **options), 0.85),
    ],
    ids=["pgd", "apgd", "apgd-dlr", "square"],
)
def test_a_linear_model_loses_the_radius_times_the_dual_norm(make, share, norm):
    model, eps = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 4 * 6, 2))), RADII[norm]
    model[1].bias.data[0] += 20  # never fooled, so no search ends early
    images, labels = 0.35 + 0.3 * seeded(torch.rand, 6, 3, 4, 6), torch.zeros(6, dtype=torch.int64)
    most = eps * model[1].weight.diff(dim=0).norm(1 if norm == "linf" else 2)
    attack = make(eps=eps, norm=norm, seed=0)
    found = attack(model, images, labels)
    gained = (lead(model, found, labels) - lead(model, images, labels)) / most
    if isinstance(attack, fa.Square) and norm == "l2":
        share = 0.5  # smooth bumps cannot line up with weights that are white noise
    assert gained.min() >= share and gained.max() <= 1.0001


@pytest.mark.parametrize("norm", RADII)
@pytest.mark.parametrize("loss", ["ce", "dlr"])
def test_apgd_raises_the_loss_as_far_as_autoattacks_from_the_same_start(loss, norm, extra):
    model, (images, labels) = seeded(with_bn).double().eval(), batch(16)
    images, eps, draws = images.double().contiguous(), RADII[norm], Draws(0, torch.arange(16))
    labels = model(images).argmax(1)
    theirs = extra("pyautoattack").autopgd_base.APGDAttack(model, 50, THEIR_NORMS[norm], eps=eps, loss=loss)
    theirs.init_hyperparam(images)
    start = Ball(images, eps, norm).random_points(draws.child("APGD"))
    expected = theirs.attack_single_run(images, labels, start)[2]
    found = fa.APGD(eps, 50, loss, norm=norm)(model, images, labels, draws=draws)
    value = theirs.dlr_loss if loss == "dlr" else nn.CrossEntropyLoss(reduction="none")
    before = value(model(images), labels)
    ratios = (value(model(found), labels) - before) / (expected - before)
    assert ratios.min() > 0.97 and ratios.mean() > 0.995


@pytest.mark.parametrize("norm", RADII)
def test_square_breaks_as_many_as_autoattacks(norm, extra):
    images, labels, _ = problem(200)
    model, images = convnet(images, labels).eval(), images / 255
    theirs = extra("pyautoattack").square.SquareAttack(
        model, THEIR_NORMS[norm], 300, RADII[norm], seed=0, device="cpu"
    )
    with torch.random.fork_rng(devices=[]):
        expected = (lead(model, theirs.perturb(images, labels), labels) < 0).sum()
    found = fa.Square(RADII[norm], 300, norm=norm, seed=0)(model, images, labels)
    assert (lead(model, found, labels) < 0).sum() <= expected + 4
    assert expected < (lead(model, images, labels) < 0).sum() - 20


def test_square_needs_no_gradient():
    class Detached(Linear):
        def forward(self, images):
            return super().forward(images).detach()

    images, labels, _ = problem(40)
    found = fa.Square(0.2, 200, seed=0)(Detached(), images, labels)
    assert (lead(Linear(), found, labels) > 0).all()


@pytest.mark.parametrize("norm", RADII)
@pytest.mark.parametrize("name", SHORT)
def test_each_image_stays_in_its_ball_whatever_its_batch_and_labels(name, norm, device):
    model, (images, labels) = seeded(with_bn).double().to(device), batch(device=device)
    images, attack = images.double(), SHORT[name](eps=RADII[norm], norm=norm)
    ids = torch.arange(8, device=device)
    for given in (labels, None, 0.9 * F.one_hot(labels, 10).double() + 0.01):
        found = attack(model, images, given, draws=Draws(0, ids))
        distances = (found - images).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1)
        assert distances.min() > 0 and distances.max() <= RADII[norm] + 1e-9
        assert found.min() >= 0 and found.max() <= 1
        some = attack(model, images[5:], given if given is None else given[5:], draws=Draws(0, ids[5:]))
        torch.testing.assert_close(some, found[5:])
    images, labels = batch(side=16, device=device)
    assert attack(Viewing(10).to(device), images.contiguous(), labels).is_contiguous()


@pytest.mark.parametrize("norm", RADII)
@pytest.mark.parametrize("name", SHORT)
def test_no_value_is_read_on_the_host(name, norm):
    """A tensor on the meta device has none to read."""
    images, labels = (part.to("meta") for part in batch())
    assert SHORT[name](norm=norm)(with_bn().to("meta"), images, labels).shape == images.shape


@pytest.mark.gpu
def test_apgd_replays_in_a_graph():
    model, (images, labels) = seeded(with_bn).cuda(), batch(device="cuda")
    attack, draws, graph = fa.APGD(steps=4), Draws(0, torch.arange(8, device="cuda")), torch.cuda.CUDAGraph()
    attack(model, images, labels, draws=draws)
    with torch.cuda.graph(graph):
        found = attack(model, images, labels, draws=draws)
    images.copy_(images.flip(0))
    graph.replay()
    torch.testing.assert_close(found, attack(model, images, labels, draws=draws))


def test_trades_learns_with_apgd():
    images, labels, _ = problem(64)
    model, method = Linear(torch.zeros(4, 3, 8, 8)), fa.TRADES(attack=fa.APGD(eps=8 / 255, steps=2, seed=0))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        method(model, images / 255, labels).backward()
        optimizer.step()
    assert (lead(model, images / 255, labels) < 0).float().mean() > 0.7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fa.APGD(loss="cw"), "choose from kl, ce, dlr"),
        (lambda x: fa.APGD(loss="dlr")(with_bn(), x), "needs labels"),
        (lambda x: fa.APGD(loss="dlr")(with_bn(), x, torch.full((8, 10), 0.1)), "needs class ids"),
        (lambda x: fa.Square(queries=0), "queries"),
        (lambda x: fa.PGD(norm="l1"), "choose from linf, l2"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(batch()[0])
