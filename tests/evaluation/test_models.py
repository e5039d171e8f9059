"""What `fa.evaluate` accepts and refuses, and what it leaves behind."""

import copy
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fastaug as fa
from fastaug.evaluation import DEFAULT_MEASURES
from fastaug.pipelines.presets import Preprocessing
from tests.evaluation.problems import Linear, convnet, problem, save_folders

IMAGES, LABELS, PATTERNS = problem(40)
DATA = IMAGES, LABELS
QUICK = {"measures": ["fgsm", "occlusion"]}


class Spy(Linear):
    def __init__(self, look):
        super().__init__()
        self.look = look

    def forward(self, images):
        self.look(images)
        return super().forward(images)


def test_the_model_and_the_generators_are_left_as_they_were(device):
    model = convnet(*DATA).to(device)
    model[3].eval()
    model[0].bias.requires_grad_(False)
    state, gradients = copy.deepcopy(model.state_dict()), [p.grad.clone() for p in model.parameters()]
    modes, generator = [module.training for module in model.modules()], torch.get_rng_state()
    fa.evaluate(model, DATA)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close([p.grad for p in model.parameters()], gradients, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == modes
    assert [p.requires_grad for p in model.parameters()] == [True, False, True, True, True, True]
    assert model[0].weight.is_contiguous()
    assert torch.equal(torch.get_rng_state(), generator)


def test_the_model_is_given_back_after_an_error():
    model = Spy(lambda images: 1 / (not images.requires_grad))
    with pytest.raises(ZeroDivisionError):
        fa.evaluate(model, DATA)
    assert model.training and model.weight.requires_grad and torch.is_grad_enabled()


def test_it_runs_in_true_fp32_whatever_is_set_around_it(request):
    seen, libraries = set(), (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    request.addfinalizer(partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()))
    torch.set_float32_matmul_precision("high")

    def look(images):
        seen.add((images.dtype, torch.is_autocast_enabled("cpu"), *(x.fp32_precision for x in libraries)))

    model, plain = Spy(look), Linear()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        # The strong attack searches in 16 bits, and is tested apart.
        fa.evaluate(model, DATA, measures=[name for name in DEFAULT_MEASURES if name != "worst_case"])
        result = fa.evaluate(plain, DATA)
    assert seen == {(torch.float32, False, "ieee", "ieee")}
    assert [library.fp32_precision for library in libraries] == ["tf32", "tf32"]
    assert torch.get_float32_matmul_precision() == "high" and torch.backends.cudnn.allow_tf32
    assert result == fa.evaluate(Linear(), DATA)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_model_of_another_dtype_is_copied(dtype):
    model = Linear().to(dtype)
    assert fa.evaluate(model, DATA, **QUICK) == fa.evaluate(copy.deepcopy(model).float(), DATA, **QUICK)
    assert model.weight.dtype == dtype


def test_a_model_may_change_its_input_in_place():
    class InPlace(Linear):
        def forward(self, images):
            return super().forward(images.mul_(2) / 2)

    assert fa.evaluate(InPlace(), DATA) == fa.evaluate(Linear(), DATA)


def test_every_kind_of_data_gives_the_same_figures(tmp_path):
    order = LABELS.argsort(stable=True)  # as in class folders
    images, labels = IMAGES[order], LABELS[order]
    save_folders(tmp_path / "test", images, labels, "abcd")
    save_folders(tmp_path / "train", IMAGES[:4], LABELS[:4], "abcd")
    shuffled = fa.Loader((images, labels), 16, shuffle=True, seed=3, dtype=torch.uint8)
    shuffled.set_epoch(5)
    expected = fa.evaluate(Linear(), (images, labels), **QUICK)
    for data in (tmp_path, TensorDataset(images / 255, labels), shuffled):
        result = fa.evaluate(Linear(), data, **QUICK)
        assert list(result.by_class.values()) == list(expected.by_class.values())  # under other names
        assert replace(result, by_class=expected.by_class) == expected
    assert shuffled.state_dict()["epoch"] == 5


@pytest.mark.parametrize(("logit", "accuracy"), [(0.0, 0.25), (float("nan"), 0.0)])
def test_ties_and_nan_earn_no_credit(logit, accuracy):
    model = Linear(torch.full_like(PATTERNS, logit))
    result = fa.evaluate(model, DATA)
    assert result["clean"] == result["worst_case"] == accuracy
    assert result["occlusion_targeted"] == 2 * accuracy


def test_occlusion_hides_a_quarter_at_a_uniform_place_and_scores_top_1_and_top_2():
    """Image i is all of level i + 1, so each pixel tells where it came from."""
    count, height, width = 240, 6, 4
    labels = torch.arange(count) % 4
    images = (torch.arange(count) + 1).byte().view(-1, 1, 1, 1).expand(-1, 3, height, width)
    model, seen = Linear(problem(side=6)[2][..., :width]), []
    model.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0].clone()))
    result = fa.evaluate(model, (images, labels), measures=["occlusion"], batch_size=count)
    blanked, covered = seen[-2:]
    corners = []
    for index in range(count):
        rows, columns = np.nonzero(blanked[index, 0].numpy() == 0)
        top, left = rows.min(), columns.min()
        corners.append(top * 3 + left)
        expected = images[index] / 255
        expected[:, top : top + 3, left : left + 2] = 0
        assert len(rows) == 6 and torch.allclose(blanked[index], expected)
        level = covered[index, 0, top, left]
        expected[:, top : top + 3, left : left + 2] = level
        assert torch.allclose(covered[index], expected)
        assert labels[round(float(level) * 255) - 1] != labels[index]
    assert len(np.bincount(corners)) == 12 and np.bincount(corners).min() >= 10  # of 20 expected
    top_1 = (model(blanked).argmax(1) == labels).double().mean()
    top_2 = (model(covered).topk(2).indices == labels[:, None]).any(1).double().mean()
    assert (result["occlusion_untargeted"], result["occlusion_targeted"]) == (top_1, top_2)
    assert result["occlusion"] == pytest.approx((top_1 + top_2) / 2)


def test_one_image_is_enough_for_all_but_targeted_occlusion(caplog):
    result = fa.evaluate(Linear(), DATA, limit=1)
    assert result.scores["worst_case"].samples == 1
    assert "occlusion_untargeted" in result.scores and "occlusion_targeted" not in result.scores
    assert "two classes" in caplog.text


class Detached(Linear):
    def forward(self, images):
        return super().forward(images.detach())


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (len, DATA, {}, "must be a torch.nn.Module"),
        (nn.Identity(), DATA, {}, "logits of shape"),
        (Linear(PATTERNS[:3]), DATA, {}, "each of 4 classes, but gives 3"),
        (Detached(), DATA, {}, "no gradient"),
        (Linear(), DATA, {"eps": 8}, r"pixels in \[0, 1\]"),
        (Linear(), DATA, {"measures": ["pgd"]}, "unknown measure 'pgd'; choose from"),
        (Linear(), DATA, {"measures": "fgsm"}, "list of names"),
        (Linear(), DATA, {"limit": 0}, "limit must be at least 1"),
        (Linear(), DATA, {"corruption_limit": 5}, "needs corruptions"),
        (Linear(), DATA, {"transfer_from": [Linear()]}, "names to models"),
        (Linear(), DataLoader(TensorDataset(*DATA)), {}, r"\.dataset"),
        (Linear(), {}, {"limit": 4}, "has its own limit"),
        (Linear(), {"drop_last": True}, {}, "32 of its 40 images"),
        (Linear(), {"transform": fa.Normalize(0.5, 0.25)}, {}, "inside the model"),
        (Linear(), {"mixer": fa.Mixup(4)}, {}, "integer class ids"),
    ],
)
def test_bad_input_gets_a_message_that_names_the_cause(model, data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fa.evaluate(model, fa.Loader(DATA, 16, **data) if isinstance(data, dict) else data, **options)


def test_the_process_is_left_as_it_was_under_old_and_new_precision_settings():
    command = [sys.executable, "-m", "tests.evaluation.process_state"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_a_model_gets_the_preprocessing_that_it_carries():
    model, large = Linear(), (IMAGES.repeat_interleave(2, 2).repeat_interleave(2, 3), LABELS)
    model.preprocessing = Preprocessing(8, resize=16)
    middle = large[0][..., 4:12, 4:12].contiguous()
    assert fa.evaluate(model, large, measures=[]) == fa.evaluate(Linear(), (middle, LABELS), measures=[])
    assert fa.evaluate(model, large, measures=[], size=8) == fa.evaluate(Linear(), large, measures=[], size=8)
