"""Muon, against torch's own for matrices and Adam for the rest."""

import copy

import pytest
import torch
from torch import nn

import fastaug as fa
from fastaug.training import muon

SHAPES = [(8, 4, 3, 3), (8, 4, 3, 3), (20, 6), (5, 1, 3, 3), (7,), (1, 1, 6)]


def weights(device="cpu"):
    generator = torch.Generator().manual_seed(0)
    made = [torch.randn(shape, generator=generator).to(device) for shape in SHAPES]
    return [nn.Parameter(made[0].contiguous(memory_format=torch.channels_last)), *map(nn.Parameter, made[1:])]


def loss_of(parameters, step):
    return sum(
        (each.flatten() * (step + torch.arange(each.numel(), device=each.device)).cos()).square().sum()
        for each in parameters
    )


def train(optimizers, parameters, steps):
    for step in steps:
        for each in parameters:
            each.grad = None
        loss_of(parameters, step).backward()
        for optimizer in optimizers:
            optimizer.step()


def test_it_moves_matrices_as_torchs_muon_and_vectors_as_adam():
    ours, first = weights(), weights()
    theirs = [nn.Parameter(each.detach().flatten(1).clone()) for each in first[:4]] + weights()[4:]
    train([fa.Muon(ours, 0.04, 0.8, 0.1)], ours, range(4))
    plain = torch.optim.Muon(theirs[:4], 0.04, 0.1, 0.8), torch.optim.Adam(theirs[4:], 0.02, (0.9, 0.99))
    train(plain, theirs, range(4))
    for found, expected, start in zip(ours[:4], theirs, first, strict=False):
        change = expected - start.flatten(1)
        assert (found.flatten(1) - expected).norm() < 0.04 * change.norm()  # theirs iterates in bf16
    torch.testing.assert_close(ours[4:], theirs[4:])


@pytest.mark.parametrize("seed", range(4))
def test_singular_vectors_stay_and_singular_values_come_near_one(seed):
    generator = torch.Generator().manual_seed(seed)
    shape = torch.randint(2, 40, (2,), generator=generator).tolist()
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=generator).double(), full_matrices=False)
    values = 10.0 ** (seed - 2) * torch.linspace(0.1, 1, min(shape)).double()
    found = left.T @ muon.orthogonalised((left * values @ right).float()[None])[0].double() @ right.T
    assert found.diagonal().min() > 0.6 and found.diagonal().max() < 1.25
    assert (found - found.diagonal().diag()).abs().max() < 0.1


def test_loss_scaling_changes_nothing_and_an_overflow_is_skipped(device):
    plain, scaled = weights(device), weights(device)
    train([fa.Muon(plain)], plain, [0, 2])
    optimizer, scaler = fa.Muon(scaled), torch.GradScaler(torch.device(device).type, 1024.0)
    for step in range(3):
        optimizer.zero_grad()
        scaler.scale(loss_of(scaled, step) * (torch.inf if step == 1 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 512
    torch.testing.assert_close(scaled, plain)


def test_it_resumes_from_its_state_and_follows_a_scheduler():
    whole, first = weights(), weights()
    train([fa.Muon(whole)], whole, range(4))
    train([before := fa.Muon(first)], first, range(2))
    (after := fa.Muon(second := copy.deepcopy(first), lr=1.0)).load_state_dict(before.state_dict())
    train([after], second, range(2, 4))
    torch.optim.lr_scheduler.LambdaLR(after, lambda step: 0.0)
    train([after], second, [4])
    torch.testing.assert_close(second, whole, rtol=0, atol=0)
