import pytest
import torch
from scipy import stats

from fastaug.kernels.draws import Draws, derive_seed, sample_ids, uniform_in_torch
from fastaug.kernels.triton import draws as triton_draws

IDS = torch.tensor([0, 1, 2**32 + 5, 2**62 + 12345, -7])


def splitmix(seed, sample, slot):
    x = (sample * 0x9E3779B97F4A7C15 + seed + slot * 0xD1B54A32D192ED03) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return (x >> 40 | 1) / 2**24


@pytest.mark.parametrize("seed", [0, 1, derive_seed("any")])
def test_every_implementation_is_splitmix(device, seed):
    expected = [[splitmix(seed, sample, slot) for slot in range(300)] for sample in IDS.tolist()]
    ids = IDS.repeat_interleave(2).to(device)[::2]
    assert Draws(seed, ids).uniform(300).tolist() == expected
    assert uniform_in_torch(seed, ids, 300).tolist() == expected
    if device.type == "cuda" or not torch.cuda.is_available():
        assert triton_draws.uniform(seed, ids, 300).tolist() == expected


SIZES = torch.stack([torch.arange(1, 501), torch.arange(500) * 7 % 90 + 1], 1).double()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("hashes", ()),
        ("chance", (0.3,)),
        ("places", ((9, 3_000_001), (-4, 2))),
        ("places", ((32, 47), (-8, -3, 8, 4))),
        ("chains", (torch.arange(24 * 4 * 9).double().view(24, 4, 9) / 7,)),
        ("boxes", (SIZES, (0.08, 1.0), (0.75, 4 / 3))),
        ("boxes", (SIZES[40:41], (0.9, 3.0), (2.0, 9.0))),
    ],
)
def test_a_compiled_draw_equals_its_definition(name, arguments):
    draws, method = Draws(derive_seed(name), torch.arange(1000)[::2] - 9), getattr(Draws, name)
    torch.testing.assert_close(
        method(draws, *arguments), method.__wrapped__(draws, *arguments), rtol=0, atol=0
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs Triton's interpreter")
def test_the_draws_that_a_gpu_hands_to_triton_equal_the_cpus(monkeypatch):
    draws, box = Draws(3, IDS), (SIZES[40:41], (0.08, 1.0), (0.75, 4 / 3))
    expected = draws.hashes(), draws.boxes(*box), draws.dirichlet(1, 3)
    monkeypatch.setattr(Draws, "_has_triton", lambda self: True)
    drawn = Draws.hashes.__wrapped__(draws), Draws.boxes.__wrapped__(draws, *box), draws.dirichlet(1, 3)
    torch.testing.assert_close(drawn, expected)


def test_neighbouring_samples_slots_epochs_and_children_are_independent():
    draws = Draws(0, torch.arange(20_000))
    others = [
        Draws(0, draws.ids + 1),
        Draws(0, sample_ids(draws.ids, 1)),
        Draws(1, draws.ids),
        draws.child("a"),
    ]
    columns = torch.cat([each.uniform(4) for each in [draws, *others]], 1)
    assert (columns.T.corrcoef() - torch.eye(20)).abs().max() < 0.03
    assert stats.kstest(draws.uniform(4).flatten(), "uniform").pvalue > 0.001


def test_normal_draws(device):
    assert (
        stats.kstest(Draws(0, torch.arange(5000, device=device)).normal(4).flatten().cpu(), "norm").pvalue
        > 0.001
    )


@pytest.mark.parametrize("alpha", [0.2, 1, 2.5, 50])
def test_dirichlet_has_beta_marginals(device, alpha):
    rows = Draws(0, torch.arange(20_000, device=device)).dirichlet(alpha, 3).cpu()
    assert (rows.sum(1) - 1).abs().max() < 1e-6
    assert stats.kstest(rows[:, 1], stats.beta(alpha, 2 * alpha).cdf).pvalue > 0.001


def test_a_tiny_alpha_does_not_underflow(device):
    rows = Draws(0, torch.arange(5000, device=device)).dirichlet(1e-4, 2)
    assert (rows.sum(1) - 1).abs().max() < 1e-6
    assert 0.45 < rows[:, 0].mean() < 0.55


@pytest.mark.parametrize("distinct", [5, 3000])
def test_a_permutation_sorts_by_hash_and_keeps_repeated_ids_in_order(distinct):
    draws = Draws(0, torch.arange(3000) % distinct)
    assert torch.equal(draws.permutation(), draws.child("permutation").hashes().argsort(stable=True))


def test_permutations_are_uniform():
    orders = torch.stack([Draws(seed, torch.arange(4)).permutation() for seed in range(1200)])
    distinct, counts = orders.unique(dim=0, return_counts=True)
    assert len(distinct) == 24 and (distinct.sort(1).values == torch.arange(4)).all()
    assert stats.chisquare(counts).pvalue > 0.001
