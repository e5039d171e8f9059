"""Starting from weights that exist, and measuring on images that training has not seen."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import fastaug as fa
from fastaug.cli.main import main
from fastaug.evaluation import evaluate_runs
from fastaug.pipelines import open_source
from fastaug.pipelines.holding_out import held_out
from fastaug.training.learner import Learner
from fastaug.training.settings.spec import resolve
from tests.training.models import seeded, with_bn
from tests.training.test_trainer import TROUBLED, metrics_of

RESNET = "timm:resnet18.a1_in1k"
STILL = {"method": "standard", "epochs": 1, "lr": 1e-12, "device": "cpu"}


def write_photos(root, **counts):
    """Each class has a tint, and each image its own shade and size."""
    for label, (name, count) in enumerate(counts.items()):
        (root / name).mkdir(parents=True)
        for number in range(count):
            color = [40 + number] * 3
            color[label % 3] += 120
            Image.new("RGB", (40 + number, 36), tuple(color)).save(root / name / f"{number}.png")
    return root


class Noting(fa.Method):
    def __init__(self):
        super().__init__()
        self.seen = []

    def loss(self, model, prepared):
        self.seen += zip(prepared["indices"].tolist(), prepared["labels"].tolist(), strict=True)
        return torch.nn.functional.cross_entropy(model(prepared["images"]).float(), prepared["labels"])


@pytest.mark.parametrize("seed", range(20))
def test_the_held_out_share_is_stratified(seed):
    generator = np.random.default_rng(seed)
    sizes, share = [2, *generator.integers(1, 60, size=4)], generator.uniform(0.05, 0.9)
    labels = generator.permutation(np.repeat(np.arange(5), sizes))
    train, held = held_out(open_source((np.zeros((len(labels), 2, 2, 3), "u1"), labels)), share)
    assert sorted([*train.indices, *held.indices]) == list(range(len(labels)))
    for size, count in zip(sizes, np.bincount(labels[held.indices], minlength=5), strict=True):
        assert count < size and (count > 0) == (size > 1) and abs(count - share * size) <= 1


def test_no_accuracy_is_of_training_images(tmp_path):
    photos, method = write_photos(tmp_path / "photos", cat=30, dog=10), Noting()
    run = fa.train(photos, model="wrn-10-1", method=method, size=16, epochs=3, out=tmp_path / "run")
    unseen = sorted(set(range(40)) - {index for index, _ in method.seen})
    assert [index // 30 for index in unseen] == [0, 0, 0, 1] and run.settings()["held_out"]
    (evaluation,) = evaluate_runs([run], measures=())
    ((images, labels),) = fa.Loader(photos, 40, size=16, dtype=torch.uint8, device="cpu")
    by_hand = fa.evaluate(fa.load_model(run), (images[unseen], labels[unseen]), measures=())
    assert (evaluation.setting.split, evaluation.setting.samples) == ("test", 4)
    assert evaluation["clean"] == by_hand["clean"] == metrics_of(run.folder)[-1]["accuracy"]

    Image.new("RGB", (40, 40)).save(photos / "cat" / "00.png")
    with pytest.raises(ValueError, match="no longer known which images were held out"):
        evaluate_runs([run], measures=())


def test_classes_can_be_balanced(tmp_path):
    labels, method = np.repeat([0, 1], [190, 20]), Noting()
    data = np.zeros((210, 8, 8, 3), "u1"), labels
    fa.train(data, model=with_bn(2), method=method, balance=True, epochs=4, batch_size=16, out=tmp_path)
    held = held_out(open_source(data), 0.1)[1].indices
    assert np.mean([label for _, label in method.seen]) == pytest.approx(0.5, abs=0.07)
    assert not {index for index, _ in method.seen} & {*held}


def test_a_timm_model_brings_its_framing_and_a_recipe_for_its_kind():
    resnet, vit = (
        resolve(data="x", model=name, pretrained=True) for name in (RESNET, "timm:vit_base_patch16_224")
    )
    assert resnet.data.preprocessing == fa.Preprocessing(224, 235, "bicubic")
    assert (resnet.optimizer.optimizer, resnet.attack.eps) == ("adamw", 4 / 255)
    assert vit.optimizer.lr < resnet.optimizer.lr / 10
    assert resolve(data="x", model=RESNET, pretrained=True, size=112).data.resize == 117
    assert resolve(data="x", model=RESNET, pretrained=True, optimizer="sgd").optimizer.lr == 0.1


def test_pretrained_weights_train_and_open_again_without_the_hub(tmp_path, extra, monkeypatch):
    timm, photos = extra("timm"), write_photos(tmp_path / "photos", cat=6, dog=6, owl=6)
    options = {"model": RESNET, "pretrained": True, "size": 32, "out": tmp_path / "run", **STILL}
    run, published = fa.train(photos, **options), timm.create_model(RESNET[5:], pretrained=True)
    monkeypatch.setattr(timm.models._builder, "load_pretrained", lambda *_, **__: pytest.fail("a download"))
    model = fa.load_model(run)
    assert model.classes == ["cat", "dog", "owl"] and model.network.fc.out_features == 3
    torch.testing.assert_close(model.network.layer4[1].conv2.weight, published.layer4[1].conv2.weight)
    assert model.mean.flatten().tolist() == pytest.approx(published.pretrained_cfg["mean"])
    assert fa.train(photos, **options).folder == run.folder


def test_a_transformer_starts_from_a_file_at_another_size(tmp_path, extra):
    published = seeded(extra("timm").create_model, "test_vit")
    torch.save({"state_dict": published.state_dict()}, weights := tmp_path / "weights.pth")
    photos = write_photos(tmp_path / "photos", cat=6, dog=6)
    command = (
        f"train --data {photos} --model timm:test_vit --weights {weights} --size 32 --epochs 1 --lr 1e-12"
    )
    assert main([*command.split(), "--out", str(tmp_path / "run")]) == 0
    network = fa.load_model(tmp_path / "run").network
    torch.testing.assert_close(network.blocks[0].attn.qkv.weight, published.blocks[0].attn.qkv.weight)
    assert network.pos_embed.shape[1] == 5


def test_a_run_starts_from_an_earlier_one(tmp_path):
    photos = write_photos(tmp_path / "photos", cat=8, dog=8)
    first = fa.train(
        photos, model="wrn-10-1", method="trades", beta=2, steps=1, size=16, epochs=2, out=tmp_path / "a"
    )
    longer = fa.train(init=first, epochs=1, lr=1e-12, out=tmp_path / "b").settings()
    assert [longer[name] for name in ("method", "beta", "size", "data")] == ["trades", 2, 16, str(photos)]
    other = write_photos(tmp_path / "other", ant=4, bee=4, fly=4)
    fa.train(other, init=first, out=tmp_path / "c", **STILL)
    a, b, c = (load_file(tmp_path / name / "model.safetensors") for name in "abc")
    torch.testing.assert_close(b["head.weight"], a["head.weight"])
    torch.testing.assert_close(c["features.0.weight"], a["features.0.weight"])
    assert len(c["head.weight"]) == 3


def test_adamw_warms_up_and_spares_biases(tmp_path, monkeypatch):
    seen, take_step = [], Learner.take_step

    def noting(learner, batch, number):
        loss = take_step(learner, batch, number)
        groups = learner.step._scheduled.optimizer.param_groups
        assert {(each.ndim > 1, group["weight_decay"]) for group in groups for each in group["params"]} == {
            (True, 0.05),
            (False, 0),
        }
        seen.append(groups[0]["lr"])
        return loss

    monkeypatch.setattr(Learner, "take_step", noting)
    options = {"optimizer": "adamw", "lr_warm_up": 0.5, "limit": 80, "batch_size": 10, "epochs": 1}
    fa.train(model=TROUBLED, method="standard", device="cpu", out=tmp_path, **options)
    assert seen == pytest.approx(
        [1e-3 * min((n + 1) / 4, 1) * (1 + np.cos(np.pi * n / 8)) / 2 for n in range(8)]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model timm:resnet19", "timm has no model 'resnet19'"),
        ("--model timm:resnet18.none", "no weights called"),
        ("--model timm:hf-hub:someone/model", "timm has no model"),
        ("--model resnet18 --pretrained", "needs a model of timm's"),
        ("--model wrn-10-1 --weights WEIGHTS", "does not fit"),
        ("--model timm:test_vit --weights WEIGHTS", "does not fit"),
        ("--model wrn-10-1 --weights PICKLE", "more than tensors"),
        ("--optimizer adamw --momentum 0.5", "needs --optimizer sgd"),
        ("--interpolation bicubic", "needs --size"),
    ],
)
def test_what_cannot_start_is_named(options, message, tmp_path, capsys):
    save_file({"weight": torch.zeros(1)}, weights := tmp_path / "weights.safetensors")
    torch.save(with_bn(), pickled := tmp_path / "model.pt")
    options = options.replace("WEIGHTS", str(weights)).replace("PICKLE", str(pickled))
    assert main(["train", *options.split(), "--limit", "10", "--out", str(tmp_path / "run")]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_a_pretrained_model_is_measured_with_its_own_preprocessing(real_data, extra, tmp_path, capsys):
    timm = extra("timm")
    for path in sorted(real_data("photos").glob("*/*.JPEG"))[:12]:  # named after their WordNet ids
        (folder := tmp_path / path.name[:9]).mkdir()
        (folder / path.name).symlink_to(path)
    network = timm.create_model(RESNET[5:], pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    ids, paths = timm.data.ImageNetInfo().label_names(), sorted(tmp_path.glob("*/*"))
    with torch.no_grad():
        guesses = network(torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])).argmax(
            1
        )
    accuracy = np.mean([ids[guess] == path.parent.name for guess, path in zip(guesses, paths, strict=True)])
    assert (
        main(["eval", "--model", RESNET, "--pretrained", "--data", str(tmp_path), "--measures", "clean"]) == 0
    )
    assert accuracy > 0.5 and f"Clean {accuracy:.1%}" in " ".join(capsys.readouterr().out.split())


def test_an_own_model_is_measured_without_a_run(tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", cat=6, dog=6)
    run = fa.train(
        photos, model=TROUBLED, method="standard", size=16, hold_out=0, epochs=5, out=tmp_path / "run"
    )
    command = f"eval --model {TROUBLED} --weights {run.weights} --data {photos} --size 16"
    assert main([*command.split(), "--measures", "fgsm", "--eps", "8/255"]) == 0
    accuracy = json.loads(run.metrics.read_text().splitlines()[-1])["accuracy"]
    assert f"Clean {accuracy:.1%}" in " ".join(capsys.readouterr().out.split())
    assert main(["eval", "--model", "wrn-10-1", "--data", str(photos)]) == 1
    assert "random weights" in capsys.readouterr().err
