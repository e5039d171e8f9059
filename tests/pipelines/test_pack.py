import io
import json
import os
import resource

import numpy as np
import pytest
import torch
from PIL import Image

from fastaug.cli.main import main
from fastaug.pipelines import open_source, unreadable
from fastaug.pipelines.pack import pack
from tests.pipelines.samples import encoded, noise, picture, write


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(image, "JPEG", exif=exif)


FILES = {
    "a/0 plain.jpg": encoded(picture(70, 90), "JPEG"),
    "a/1 grey progressive.jpg": encoded(picture(70, 90).convert("L"), "JPEG", progressive=True),
    "a/2 small.jpg": encoded(picture(20, 30), "JPEG"),
    "b [x]/3 cmyk.jpg": encoded(picture(70, 90).convert("CMYK"), "JPEG"),
    "b [x]/4 turned.jpg": turned(picture(70, 90)),
    "猫/5 png.JPEG": encoded(picture(70, 90)),
}


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "data", FILES)


def stored(source):
    return [source.read(index) for index in range(len(source))]


@pytest.mark.parametrize(("encoding", "jpegs"), [("auto", [0, 1]), ("raw", [])])
def test_nothing_is_lost(folder, tmp_path, encoding, jpegs):
    (packed,) = pack(folder, tmp_path / "x.beton", encoding=encoding)
    source, original = open_source(packed.path), open_source(folder)
    assert (source.classes, source.labels.tolist()) == (["a", "b [x]", "猫"], [0, 0, 0, 1, 1, 2])
    assert np.flatnonzero(source.is_jpeg).tolist() == jpegs
    assert all(np.array_equal(source.pixels(index), original.pixels(index)) for index in range(6))


def test_jpeg_keeps_plain_files_and_encodes_the_rest_upright(folder, tmp_path):
    pack(folder, tmp_path / "x.beton", encoding="jpeg", quality=80)
    original = open_source(folder)
    expected = [
        *list(FILES.values())[:3],
        *(encoded(original.pixels(i), "JPEG", quality=80) for i in (3, 4, 5)),
    ]
    assert stored(open_source(tmp_path / "x.beton")) == expected


def test_max_side_shrinks_as_pillow_does_and_never_enlarges(folder, tmp_path):
    pack(folder, tmp_path / "x.beton", max_side=45)
    source = open_source(tmp_path / "x.beton")
    assert source.sizes.tolist() == [[35, 45], [35, 45], [20, 30], [35, 45], [45, 35], [35, 45]]
    assert np.array_equal(source.pixels(5), picture(70, 90).resize((45, 35), Image.Resampling.BILINEAR))


@pytest.mark.parametrize(("encoding", "levels"), [("raw", 0), ("jpeg", 2)])
def test_grey_arrays_stay_grey(tmp_path, encoding, levels):
    images = np.stack([np.asarray(picture(24, 24, seed).convert("L")) for seed in range(3)])
    pack((images, np.arange(3)), tmp_path / "x.beton", encoding=encoding, quality=100)
    source = open_source(tmp_path / "x.beton")
    assert source.channels == 1
    np.testing.assert_allclose(np.stack(stored(source)).astype(int), images[..., None], atol=levels)


def test_a_dataset_of_float_tensors_is_packed(tmp_path):
    images = [noise(8 + index, 9, seed=index) for index in range(40)]
    dataset = [(torch.from_numpy(image).permute(2, 0, 1) / 255, n % 7) for n, image in enumerate(images)]
    pack(dataset, tmp_path / "x.beton")
    source = open_source(tmp_path / "x.beton")
    assert source.labels.tolist() == [n % 7 for n in range(40)]
    assert all(map(np.array_equal, stored(source), images))


@pytest.mark.parametrize("os_cache", [True, False])
def test_ffcvs_own_loader_and_decoder_read_it(extra, tmp_path, os_cache):
    """The third image would cross the end of a page, and the fifth is larger than a page."""
    extra("ffcv")
    from ffcv.fields.decoders import CenterCropRGBImageDecoder
    from ffcv.loader import Loader

    from fastaug.pipelines.engines.ffcv import keeping_threads

    images = [np.full((side, side, 3), 40 * n, np.uint8) for n, side in enumerate([1000] * 4 + [1700, 80])]
    for image in images:
        image[len(image) // 2 :] += 30
    files = {f"{n % 2}/{n}.bmp": encoded(image, "BMP") for n, image in enumerate(images[:5])}
    write(tmp_path / "data", files | {"1/5.jpg": encoded(images[5], "JPEG")})
    pack(tmp_path / "data", tmp_path / "x.beton")
    with keeping_threads():
        pipelines = {"image": [CenterCropRGBImageDecoder((2, 2), 1)]}
        ((pixels, labels),) = Loader(str(tmp_path / "x.beton"), 6, 1, os_cache, pipelines=pipelines)
    assert labels.flatten().tolist() == [0, 0, 0, 1, 1, 1]
    expected = [[40 * n, 40 * n + 30] for n in (0, 2, 4, 1, 3, 5)]
    np.testing.assert_allclose(pixels[:, :, 1, 2].astype(int), expected, atol=1)


def test_no_sample_crosses_a_page(tmp_path):
    pack((np.zeros((7, 1000, 1000, 3), np.uint8), np.arange(7)), tmp_path / "x.beton")
    source, page = open_source(tmp_path / "x.beton"), np.fromfile(tmp_path / "x.beton", "<u4", 2)[1]
    assert source.pointers[-1] > page
    assert np.array_equal(source.pointers // page, (source.pointers + source.lengths - 1) // page)


def test_a_bad_image_is_named_and_the_old_files_stay(tmp_path):
    files = {"train/a/0.png": encoded(noise()), "test/a/0.png": encoded(noise())}
    data, out = write(tmp_path / "data", files), tmp_path / "out"
    pack(data, out)
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    for split in ("train", "test"):
        write(data, {f"{name}/a/1.jpg": FILES["a/0 plain.jpg"] for name in ("train", "test")})
        write(data, {f"{split}/a/1.jpg": FILES["a/0 plain.jpg"][:1000]})
        with pytest.raises(ValueError, match=rf"{split}/a/1\.jpg"):
            pack(data, out, overwrite=True)
        assert {path.name: path.read_bytes() for path in out.iterdir()} == before


def test_a_full_disk_leaves_nothing(folder, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError):
            pack(folder, tmp_path / "out/x.beton")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path / "out") == []


def test_a_file_that_appears_while_packing_is_kept(tmp_path):
    class Slow(list):
        def __getitem__(self, index):
            if index == 2:
                (tmp_path / "x.beton").write_text("mine")
            return super().__getitem__(index)

    with pytest.raises(FileExistsError):
        pack(Slow([(noise(), 0)] * 3), tmp_path / "x.beton")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_side_past_the_formats_limit_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"sample 0 .* 1x70000, but a packed side is at most 65,500"):
        pack((np.zeros((1, 1, 70_000, 3), np.uint8), np.zeros(1, int)), tmp_path / "x.beton")


def test_the_command_packs_every_split_and_overwrites_only_when_asked(tmp_path, capsys):
    names = [f"{split}/{name}/0.png" for split in ("train", "valid", "test") for name in "ab"]
    data = write(tmp_path / "data", dict.fromkeys(names, encoded(noise())))
    command = ["pack", "--data", str(data), "--out", str(tmp_path / "out")]
    assert main(command) == 0
    assert sorted(os.listdir(tmp_path / "out")) == ["test.beton", "train.beton", "val.beton"]
    assert capsys.readouterr().out.count(": 2 images") == 3

    write(data, {"train/a/1.png": encoded(noise())})
    assert main(command) == 1
    assert "already exists" in capsys.readouterr().err and len(open_source(tmp_path / "out")) == 2
    assert main([*command, "--overwrite", "--split", "train"]) == 0
    assert len(open_source(tmp_path / "out")) == 3


def test_the_command_can_skip_and_list_bad_images(folder, tmp_path, capsys):
    write(folder, {"a/00 empty.jpg": b"", "b [x]/cut.png": encoded(noise())[:100]})
    assert main(["pack", "--data", str(folder), "--out", str(tmp_path / "x.beton"), "--skip-unreadable"]) == 0
    output = capsys.readouterr().out
    assert "a/00 empty.jpg" in output and "b [x]/cut.png" in output and "2 skipped" in output
    source = open_source(tmp_path / "x.beton")
    assert source.labels.tolist() == [0, 0, 0, 1, 1, 2]
    assert np.array_equal(source.pixels(5), Image.open(io.BytesIO(FILES["猫/5 png.JPEG"])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--quality", "0"], "quality must be between 1 and 100"),
        (["--max-side", "0"], "max_side must be at least 1"),
        (["--split", "test"], "no 'test' split"),
        (["--out", "data/a/0 plain.jpg"], "neither a folder nor"),
    ],
)
def test_a_bad_option_gets_a_short_error(folder, monkeypatch, capsys, options, message):
    monkeypatch.chdir(folder.parent)
    assert main(["pack", "--data", "data", "--out", "out", *options]) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == ["data"]


def test_train_runs_on_packed_real_data_through_ffcv(extra, real_data, tmp_path):
    extra("ffcv")
    data, run = str(tmp_path / "packed"), tmp_path / "run"
    assert main(["pack", "--data", str(real_data("tiny-imagenet-200")), "--out", data]) == 0
    options = (
        "--pipeline ffcv --method standard --model wrn-10-1 --epochs 1 --limit 32 --batch-size 16 --size 16"
    )
    assert main(["train", "--data", data, "--out", str(run), *options.split()]) == 0
    classes = json.loads((run / "config.json").read_text())["classes"]
    assert classes == sorted(os.listdir(real_data("tiny-imagenet-200") / "train"))


def test_deep_images_are_packed_and_checked_by_their_pixel_range(tmp_path):
    levels = np.arange(256).reshape(16, 16)
    write(tmp_path, {f"data/{name}/0.png": encoded((levels * 16).astype(np.uint16)) for name in "ab"})
    assert "pixel_range" in next(unreadable(tmp_path / "data"))
    assert list(unreadable(tmp_path / "data", pixel_range=(0, 4080))) == []
    out = tmp_path / "deep.ffcv"
    main(["pack", "--data", str(tmp_path / "data"), "--out", str(out), "--pixel-range", "0", "4080"])
    assert np.array_equal(open_source(out).pixels(1)[..., 0], levels)
