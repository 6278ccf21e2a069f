"""A panel of a picture: drawn at twice its size, so that lines come out smooth."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

FINE = 2
BACKGROUND = (22, 28, 36)
RED, GREEN, BLUE, AMBER, WHITE = "#f0523f", "#2fb457", "#3d8bff", "#ffb42e", "#ffffff"
_GAP_PX = 4


class Panel:
    """Places are (column, row) in the pixels of the array that it is made from; sizes are in the finished pixels."""

    def __init__(self, pixels: np.ndarray, title: str) -> None:
        self.image = Image.fromarray(pixels).convert("RGB")
        self._draw = ImageDraw.Draw(self.image)
        self._draw.text(
            (8 * FINE, 6 * FINE), title, WHITE, _font(13), stroke_width=FINE, stroke_fill=BACKGROUND
        )

    def line(self, places: np.ndarray, colour: str, width: float = 2) -> None:
        self._draw.line(places.ravel().tolist(), colour, round(width * FINE), "curve")

    def dot(self, place: np.ndarray, colour: str, radius: float = 3) -> None:
        self._draw.circle(place.tolist(), radius * FINE, colour, BACKGROUND, FINE // 2)

    def label(self, place: np.ndarray, text: str, colour: str) -> None:
        self._draw.text(
            place.tolist(), text, colour, _font(13), "mm", stroke_width=FINE, stroke_fill=BACKGROUND
        )

    def finished(self) -> Image.Image:
        return self.image.reduce(FINE)


def tiled(images: Sequence[Image.Image], *, across: bool) -> Image.Image:
    axis = 0 if across else 1
    size = [max(image.size[each] for image in images) for each in (0, 1)]
    starts = np.cumsum([0, *(image.size[axis] + _GAP_PX for image in images)]).tolist()
    size[axis] = starts[-1] - _GAP_PX
    whole = Image.new("RGB", (size[0], size[1]), BACKGROUND)
    for image, start in zip(images, starts, strict=False):
        whole.paste(image, (start, 0) if across else (0, start))
    return whole


def encoded(image: Image.Image, kind: str = "JPEG") -> bytes:
    content = io.BytesIO()
    image.save(content, kind, quality=88, subsampling=0, compress_level=1)
    return content.getvalue()


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size * FINE)
