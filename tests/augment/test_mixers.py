import pytest
import torch
import torch.nn.functional as F
from scipy import stats

import fastaug as fa
from fastaug.kernels import masks
from fastaug.kernels.draws import Draws, derive_seed
from fastaug.kernels.masks import seeds_for
from tests.kernels.samples import noise


@pytest.fixture(params=[fa.Mixup, fa.CutMix, fa.ResizeMix, fa.FMix, fa.RMix])
def mixer(request):
    return request.param


def plans(mixer, count, size=(32, 32)):
    return [mixer.plan(torch.empty(2, 3, *size)) for _ in range(count)]


def shares(mixer, count):
    return torch.stack([plan.mask.mean() for plan in plans(mixer, count)])


@pytest.mark.parametrize("backend", [None, "kornia"])
@pytest.mark.parametrize("size", [(32, 32), (33, 47), (1, 1)], ids=str)
def test_label_weights_equal_pixel_shares(mixer, device, size, backend):
    """Each class is one pure colour, so a mixed image's mean colour is its target."""
    labels = torch.tensor([0, 1, 2, 2, 0, 1, 1], device=device)
    images = F.one_hot(labels).float()[:, :, None, None].expand(-1, -1, *size)
    mix, changed = mixer(3, seed=0, backend=backend), False
    for _ in range(12):
        mixed, targets = mix(images, labels)
        torch.testing.assert_close(targets, mixed.mean((2, 3)), rtol=0, atol=1e-5)
        changed |= not torch.equal(mixed, images)
    assert changed or size == (1, 1)


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_rows_sum_to_one_for_any_batch(mixer, device, count):
    images, labels = noise(count, 3, 8, 8).to(device), torch.arange(count, device=device) // 3
    mixed, targets = mixer(4, seed=0)(images, labels)
    assert (mixed.shape, mixed.dtype, targets.shape) == (images.shape, torch.uint8, (count, 4))
    torch.testing.assert_close(targets.sum(1).cpu(), torch.ones(count), rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_large_class_ids_survive_low_precision(mixer, device, dtype):
    labels = torch.tensor([257, 21_840] * 4, device=device)
    with torch.autocast(device.type, dtype):
        mixed, targets = mixer(21_841, seed=0)((noise(8, 3, 9, 9) / 255).to(device, dtype), labels)
    assert (mixed.dtype, targets.dtype) == (dtype, torch.float32)
    torch.testing.assert_close(targets[:, [257, 21_840]].sum(1).cpu(), torch.ones(8), rtol=0, atol=1e-6)


def test_views_share_one_mix(mixer, device):
    first, labels = noise(6, 3, 12, 12).to(device), torch.arange(6, device=device)
    views = (
        first,
        noise(6, 3, 12, 12, seed=1).to(device) / 255,
        first.contiguous(memory_format=torch.channels_last),
    )
    together, targets = mixer(6, seed=0)(views, labels)
    for view, mixed in zip(views, together, strict=True):
        alone, same_targets = mixer(6, seed=0)(view, labels)
        assert torch.equal(mixed, alone) and torch.equal(targets, same_targets)
        assert mixed.stride() == view.stride()


def test_soft_labels_mix_like_class_ids(mixer):
    images, labels = noise(5, 3, 8, 8), torch.tensor([0, 1, 2, 3, 1], dtype=torch.int32)
    _, hard = mixer(4, seed=0)(images, labels)
    _, soft = mixer(4, seed=0)(images, F.one_hot(labels.long()) * 0.9 + 0.025)
    torch.testing.assert_close(soft, hard * 0.9 + 0.025)


def test_gradients_flow_to_both_images(mixer):
    images, mix = (noise(4, 3, 8, 8) / 255).requires_grad_(), mixer(4)
    draws, direction = Draws(0, torch.arange(4)), torch.linspace(0, 1, 768).view(4, 3, 8, 8)
    mix(images, torch.arange(4), draws=draws)[0].square().sum().backward()
    mixed, moved = (mix(each, torch.arange(4), draws=draws)[0] for each in (images.detach(), direction))
    torch.testing.assert_close((images.grad * direction).sum(), (2 * mixed * moved).sum())


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_batches_are_mixed_at_their_rate(p):
    rate = (shares(fa.Mixup(2, p=p, seed=0), 1000) < 1).float().mean().item()
    assert abs(rate - p) <= 4 * (p * (1 - p) / 1000) ** 0.5


def test_a_batch_that_is_left_out_is_unchanged(mixer):
    images, labels = noise(4, 3, 8, 8) / 255, torch.arange(4)
    mixed, targets = mixer(4, p=0)(images, labels)
    assert torch.equal(mixed, images) and torch.equal(targets, torch.eye(4))


@pytest.mark.parametrize(("kind", "alpha"), [(fa.Mixup, 0.4), (fa.Mixup, 1), (fa.FMix, 1), (fa.FMix, 3)])
def test_shares_are_beta(kind, alpha):
    assert stats.kstest(shares(kind(2, alpha, seed=0), 500), stats.beta(alpha, alpha).cdf).pvalue > 0.001


def test_cutmix_boxes_follow_the_reference():
    share, *centres = torch.rand(3, 5000, generator=torch.Generator().manual_seed(0))
    half, centre = (32 * (1 - share).sqrt()).long() // 2, (32 * torch.stack(centres)).long()
    theirs = 1 - ((centre + half).clamp(0, 32) - (centre - half).clamp(0, 32)).prod(0) / 1024
    assert stats.ks_2samp(shares(fa.CutMix(2, seed=0), 1000), theirs, method="asymp").pvalue > 0.001


def test_resizemix_patches_lie_inside_and_reach_every_edge():
    patches = torch.stack([plan.patch for plan in plans(fa.ResizeMix(2, seed=0), 500, (40, 200))])
    assert patches[:, :2].amin(0).tolist() == [0, 0]
    assert (patches[:, :2] + patches[:, 2:]).amax(0).tolist() == [40, 200]
    assert stats.kstest((patches[:, 3] + 0.5) / 200, stats.uniform(0.1, 0.7).cdf).pvalue > 0.001


@pytest.mark.parametrize("size", [(32, 32), (33, 47)], ids=str)
def test_fmix_masks_are_hard_and_smooth_in_both_directions(size):
    masks = torch.stack([plan.mask for plan in plans(fa.FMix(2, alpha=1000, seed=0), 200, size)])
    assert masks.unique().tolist() == [0, 1]
    for axis in (1, 2):
        assert 0.02 < masks.diff(dim=axis).abs().mean() < 0.08  # white noise would give 0.5


def test_rmix_picks_each_mixer_equally_often(device):
    mix, images = fa.RMix(2, alpha=50, seed=0), torch.empty(2, 3, 32, 32, device=device)
    counts = torch.zeros(4)
    for plan in (mix.plan(images) for _ in range(400)):
        hole = plan.mask == 0
        is_box = hole.sum() == hole.any(0).sum() * hole.any(1).sum()
        shrinks = plan.patch is not None and plan.patch[2] < 32
        counts[0 if not hole.any() else 1 if shrinks else 2 if is_box else 3] += 1
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("implementation", [masks.in_torch, masks.in_triton])
@pytest.mark.parametrize(
    "mix",
    [fa.Mixup(2, 0.3), fa.CutMix(2), fa.ResizeMix(2, (0.3, 1)), fa.FMix(2, 2, 1.5), fa.RMix(2, p=0.8)],
    ids=lambda mix: type(mix).__name__,
)
def test_every_device_draws_the_same_mask(mix, implementation, device):
    if implementation is masks.in_triton and device.type == "cpu" and torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off where there is a GPU")
    sizes = [(33, 47), (8, 6), (1, 1), (1, 4), (5, 1)]
    for sample, size in enumerate(sizes + [(12, 16)] * 10 * (len(mix.shapes) > 1)):
        seed, ids = derive_seed(sample), torch.tensor([sample << 40])
        expected, expected_patch = masks.draw_mask(mix.recipe(), Draws(seed, ids), size)
        mask, patch = implementation(mix.recipe(), seeds_for(seed), ids.to(device), size)
        torch.testing.assert_close(mask.cpu(), expected, rtol=0, atol=1e-6)
        if expected_patch is not None:
            assert patch.tolist() == expected_patch.tolist()
        elif patch is not None and expected.min() < 1:
            assert patch.tolist() == [0, 0, *size]


@pytest.mark.parametrize("labels", [[0, 3], [-1, 0]], ids=str)
def test_a_label_out_of_range_is_refused_in_any_batch(mixer, labels):
    mix, images = mixer(3), noise(2, 3, 4, 4)
    mix(images, torch.tensor([0, 2]))
    with pytest.raises(ValueError, match="labels must be in the range 0 to 2"):
        mix(images, torch.tensor(labels))
