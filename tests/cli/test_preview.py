import numpy as np
import pytest
import torch
from PIL import Image

from fastaug.cli import preview_views
from fastaug.cli.main import main
from tests.pipelines.samples import encoded, picture, write

COLORS = {"red": (200, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 200)}


@pytest.fixture
def flat(tmp_path):
    files = {f"{name}/0.png": encoded(Image.new("RGB", (32, 32), color)) for name, color in COLORS.items()}
    return str(write(tmp_path / "flat", files))


def rows_of(data, run=None, **options):
    defaults = {"split": None, "count": 3, "size": None, "eps": None, "seed": 0, "device": "cpu"}
    return {row.title.split()[0]: row for row in preview_views.views(data, run, **defaults | options)}


def test_each_caption_describes_its_picture(flat, device):
    rows = rows_of(flat, eps=0.05, device=str(device))
    assert " ".join(rows) == "Clean AugMix Mixup CutMix ResizeMix FMix Adversarial Perturbation"
    clean = rows["Clean"]
    assert (clean.images.mean((2, 3)) * 255).round().tolist() == [[*COLORS[name]] for name in clean.captions]
    for mixer in ("Mixup", "CutMix", "ResizeMix", "FMix"):
        for image, caption in zip(rows[mixer].images, rows[mixer].captions, strict=True):
            parts = [line.split("% ") for line in caption.splitlines()]
            expected = sum(int(share) / 100 * np.array(COLORS[name]) for share, name in parts)
            np.testing.assert_allclose(image.mean((1, 2)).cpu() * 255, expected, atol=1)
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
    options = "--method standard --model wrn-10-1 --epochs 1 --batch-size 3 --size 8 --eps 0.1 --device cpu"
    assert main(["train", "--data", flat, "--out", str(tmp_path / "run"), *options.split()]) == 0
    assert main(["preview", "--run", str(tmp_path / "run"), "--out", str(tmp_path / "p.png")]) == 0
    rows = rows_of(None, tmp_path / "run")
    assert rows["Clean"].images.shape == (3, 3, 8, 8) and "eps 0.1" in rows["Perturbation"].title
    guesses = preview_views.load_model(tmp_path / "run")(rows["Adversarial"].images).argmax(1)
    assert [text.split()[-1] for text in rows["Adversarial"].captions] == [sorted(COLORS)[n] for n in guesses]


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
        (["--eps", "8"], "eps must be between 0 and 1"),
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
