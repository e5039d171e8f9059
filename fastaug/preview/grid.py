"""Laying rows of captioned images out as one PNG file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin
from torch import Tensor

from fastaug.common.files import replacing

_MARK = {"Software": "fastaug preview"}
_SMALLEST_CELL = 128  # smaller images are enlarged by a whole factor, so that their pixels stay sharp
_GAP, _LINE, _TITLE_WIDTH = 8, 15, 136
_CAPTION_LINES, _TITLE_LINES, _TITLE_HEIGHT = 2, 5, 96
_FRAME = 3  # drawn around a picture, so that it hides no pixel
_VERDICT_COLOURS = {True: "#1d7d3a", False: "#d01020"}


@dataclass(frozen=True)
class Row:
    title: str
    images: Tensor  # (N, C, H, W) in [0, 1]
    captions: Sequence[str]  # of up to two lines
    kept: Sequence[bool] = ()  # where the images were judged

    def only(self, columns: list[int]) -> "Row":
        kept = [self.kept[column] for column in columns] if self.kept else ()
        return Row(self.title, self.images[columns], [self.captions[column] for column in columns], kept)


def check_free(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise ValueError(f"--out must end in .png, unlike {path}")
    if path.exists():
        try:
            with Image.open(path, formats=["PNG"]) as image:
                ours = image.info.items() >= _MARK.items()
        except (OSError, Image.DecompressionBombError):
            ours = False
        if not ours:
            raise FileExistsError(f"{path} exists and is not an earlier preview; choose another --out")


def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # for its font: Pillow's own has no accented letters

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


def _fitted(text: str, font: ImageFont.FreeTypeFont, width: int, most_lines: int) -> str:
    lines = []
    for line in text.splitlines()[:most_lines]:
        while font.getlength(line) > width:
            line = line[: min(len(line) - 4, width)] + "..."
        lines.append(line)
    return "\n".join(lines)


def save(rows: Sequence[Row], path: Path) -> None:
    count, _, height, width = rows[0].images.shape
    zoom = -(-_SMALLEST_CELL // max(height, width))
    height, width = height * zoom, width * zoom
    tall = max(height, _TITLE_HEIGHT)
    across, down = max(width, _SMALLEST_CELL) + _GAP, tall + _CAPTION_LINES * _LINE + 2 * _GAP
    page = Image.new("RGB", (_TITLE_WIDTH + count * across, _GAP + len(rows) * down), "white")
    pen, small, large = ImageDraw.Draw(page), _font(11), _font(14)
    for number, row in enumerate(rows):
        top = _GAP + number * down
        title = _fitted(row.title, large, _TITLE_WIDTH - _GAP - _FRAME, _TITLE_LINES)
        pen.multiline_text((_GAP, top + tall // 2), title, "black", large, anchor="lm")
        levels = (row.images * 255).round().to("cpu", torch.uint8).expand(-1, 3, -1, -1).permute(0, 2, 3, 1)
        for column, (pixels, caption) in enumerate(zip(levels.numpy(), row.captions, strict=True)):
            left = _TITLE_WIDTH + column * across
            page.paste(Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST), (left, top))
            ink = _VERDICT_COLOURS[row.kept[column]] if row.kept else "black"
            if row.kept:
                corners = (left - _FRAME, top - _FRAME, left + width + _FRAME - 1, top + height + _FRAME - 1)
                pen.rectangle(corners, outline=ink, width=_FRAME)
            text = _fitted(caption, small, across - _GAP, _CAPTION_LINES)
            pen.multiline_text((left, top + height + _FRAME + 1), text, ink, small)
    notes = PngImagePlugin.PngInfo()
    for key, value in _MARK.items():
        notes.add_text(key, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        page.save(partial, "PNG", pnginfo=notes)
