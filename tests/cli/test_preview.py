import json

import numpy as np
import pytest
import torch
from PIL import Image

from fastaug.cli.main import main
from fastaug.preview import grid, views
from fastaug.preview.dualaug import columns_to_show
from fastaug.runs.folder import Run
from fastaug.training.settings.spec import identity, resolve
from tests.pipelines.samples import encoded, picture, write
from tests.training import models

COLORS = {"red": (200, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 200)}


@pytest.fixture
def flat(tmp_path):
    files = {f"{name}/0.png": encoded(Image.new("RGB", (32, 32), color)) for name, color in COLORS.items()}
    return str(write(tmp_path / "flat", files))


def rows_of(data, run=None, **options):
    defaults = {"split": None, "count": 3, "size": None, "eps": None, "seed": 0, "device": "cpu"}
    defaults["model"] = None
    return {row.title.split()[0]: row for row in views.views(data, run, **defaults | options)}


def test_each_caption_describes_its_picture(flat, device):
    rows = rows_of(flat, eps=0.05, device=str(device))
    assert " ".join(rows) == "Clean AugMix Mixup CutMix ResizeMix FMix Adversarial Perturbation Basic Heavy"
    clean = rows["Clean"]
    assert (clean.images.mean((2, 3)) * 255).round().tolist() == [[*COLORS[name]] for name in clean.captions]
    for mixer in ("Mixup", "CutMix", "ResizeMix", "FMix"):
        for image, caption in zip(rows[mixer].images, rows[mixer].captions, strict=True):
            parts = [line.split("% ") for line in caption.splitlines()]
            expected = sum(int(share) / 100 * np.array(COLORS[name]) for share, name in parts)
            np.testing.assert_allclose(image.mean((1, 2)).cpu() * 255, expected, atol=1)
    assert "untrained model" in rows["Heavy"].title
    assert not torch.equal(rows["AugMix"].images, clean.images)
    assert (rows["Adversarial"].images - clean.images).abs().max().item() == pytest.approx(0.05, abs=1e-6)


def test_the_file_holds_the_images_and_is_fixed_by_the_seed(flat, tmp_path):
    def preview(seed):
        assert main(["preview", "--data", flat, "--out", str(tmp_path / "a/p.png"), "--seed", str(seed)]) == 0
        return np.asarray(Image.open(tmp_path / "a/p.png"))

    page = preview(0)
    assert all((page[:140] == color).all(2).sum() == 128 * 128 for color in COLORS.values())
    assert np.array_equal(preview(0), page) and not np.array_equal(preview(1), page)


def test_a_run_supplies_the_data_the_model_and_its_guesses(flat, tmp_path):
    options = "--method standard --model wrn-10-1 --epochs 1 --batch-size 3 --size 8 --eps 0.1 --hold-out 0"
    assert main(["train", "--data", flat, "--out", str(tmp_path / "run"), *options.split()]) == 0
    assert main(["preview", "--run", str(tmp_path / "run"), "--out", str(tmp_path / "p.png")]) == 0
    rows = rows_of(None, tmp_path / "run")
    assert rows["Clean"].images.shape == (3, 3, 8, 8) and "eps 0.1" in rows["Perturbation"].title
    guesses = views.load_model(tmp_path / "run")(rows["Adversarial"].images).argmax(1)
    assert [text.split()[-1] for text in rows["Adversarial"].captions] == [sorted(COLORS)[n] for n in guesses]


def stored_run(folder, network, model="tests.training.models:without_bn", **options):
    """A run on 24 images of noise, whose weights are those of `network`."""
    pixels = np.random.default_rng(0).integers(256, size=(24, 16, 16, 3), dtype=np.uint8)
    np.savez(folder / "noise.npz", images=pixels, labels=np.arange(24) % 3)
    spec = resolve(data=folder / "noise.npz", method="dualaug", model=model, **options)
    run = Run(folder / "run")
    with run.locked(resuming=False):
        run.save_settings(identity(spec) | {"classes": ["0", "1", "2"], "channels": 3}, "")
        run.save_results(network, [])
    return run.folder, model


def test_verdicts_follow_the_runs_model_and_settings_over_its_whole_batch(tmp_path):
    network = models.seeded(models.without_bn, 3)
    run, model = stored_run(tmp_path, network, batch_size=20, temperature=2.0, sigmas=0.5)
    whole, few = (rows_of(None, run, model=model, count=count) for count in (20, 2))
    with torch.no_grad():
        basic, heavy = (
            (network(whole[v].images).double() / 2).softmax(1).amax(1) for v in ("Basic", "Heavy")
        )
    threshold, row = basic.mean() - 0.5 * basic.std(), whole["Heavy"]
    assert row.kept == (heavy >= threshold).tolist() and 0 < sum(row.kept) < 20
    assert [text.split()[1] for text in row.captions] == ["kept" if k else "rejected" for k in row.kept]
    assert [float(text.split()[-1]) for text in row.captions] == pytest.approx(heavy.tolist(), abs=1e-6)
    assert float(row.title.splitlines()[3].split()[0]) == pytest.approx(threshold.item(), abs=1e-6)
    assert f"{sum(row.kept)} of 20 kept" in row.title
    shown = [0, row.kept.index(not row.kept[0])]
    assert (few["Heavy"].title, few["Heavy"].captions) == (row.title, [row.captions[n] for n in shown])
    assert all(
        torch.equal(few[view].images, whole[view].images[shown]) for view in ("Clean", "Basic", "Heavy")
    )


def test_the_last_column_gives_way_only_for_a_verdict_that_would_be_missing():
    assert columns_to_show([True, True, True, True, False], 3) == [0, 1, 4]
    assert columns_to_show([False, False, True], 2) == [0, 2]
    assert columns_to_show([True, False, True, False], 3) == columns_to_show([True] * 3, 8) == [0, 1, 2]
    assert columns_to_show([True, False], 1) == [0]


def test_the_runs_policy_file_makes_the_basic_view(tmp_path, caplog):
    policy = tmp_path / "own.json"
    policy.write_text(json.dumps([[["invert", 1]]]))
    options = {"policy": str(policy), "cutout": 0.0, "flip": False, "size": 4, "selection": "heavy"}
    run, model = stored_run(tmp_path, models.without_bn(3), **options)  # too small for a padded crop
    rows = rows_of(None, run, model=model)
    torch.testing.assert_close(rows["Basic"].images, 1 - rows["Clean"].images)
    assert rows["Basic"].title.endswith("\nown.json") and rows["Heavy"].kept == [True] * 3
    assert not caplog.text
    policy.write_text(json.dumps([[["equalize", 1]]]))
    rows_of(None, run, model=model)
    assert "own.json has changed" in caplog.text


def test_a_model_is_imported_only_when_the_user_names_it(tmp_path, capsys):
    run, model = stored_run(tmp_path, models.Viewing(3), "tests.training.models:Viewing")
    command = ["preview", "--run", str(run), "--count", "2", "--out", str(tmp_path / "p.png")]
    assert main(command) == 1 and "name it as --model" in capsys.readouterr().err
    assert main([*command, "--model", model]) == 0
    settings = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(settings | {"scorer": str(run)}))
    assert main([*command, "--model", model]) == 1 and "needs the code at" in capsys.readouterr().err


def test_verdicts_are_framed_and_hide_no_pixel(tmp_path):
    row = grid.Row("", torch.zeros(2, 3, 128, 128), ["", ""], [True, False])
    grid.save([row], tmp_path / "p.png")
    page = np.asarray(Image.open(tmp_path / "p.png")).astype(int)
    assert (page == 0).all(2).sum() == 2 * 128 * 128
    greener = np.sign(page[70, :, 1] - page[70, :, 0])
    assert greener[greener != 0].tolist() == [1] * 6 + [-1] * 6


def test_synthetic_grey_and_mixed_size_data_work(tmp_path):
    np.savez(tmp_path / "grey.npz", images=np.zeros((1, 5, 9), np.uint8), labels=[0])
    files = {f"{'long name ' * 20}é猫/{n}.png": encoded(picture(20 + 9 * n, 31)) for n in range(2)}
    for data in ([], ["--data", str(tmp_path / "grey.npz")], ["--data", str(write(tmp_path / "d", files))]):
        assert main(["preview", "--count", "2", "--out", str(tmp_path / "p.png"), *data]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "flat/red/0.png"], "not an earlier preview"),
        (["--out", "notes.txt"], "must end in .png"),
        (["--count", "1000"], "count must be between 1 and 64"),
        (["--eps", "8"], "must be between 0 and 1"),
        (["--model", "a:b"], "needs --run"),
        (["--run", "nowhere"], "nowhere is not a run folder"),
    ],
)
def test_a_bad_option_gets_a_short_error_and_changes_no_file(
    flat, tmp_path, monkeypatch, capsys, options, message
):
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert main(["preview", "--data", flat, *options]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
