"""QR codes in images. Pillow decodes, and ZXing searches."""

import math
from io import BytesIO

import zxingcpp
from PIL import Image

from filterd.text.files.contents import Contents

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")
_SEARCHED_PIXELS = 3_000_000
"""A larger image is scaled down to between this and a quarter of it."""
_MOST_BYTES = 200 * 2**20
"""The largest decoded image that is searched. A poster or a plan would use up the memory."""
_SMALLEST_CODE = 21
_SMALL = 200
_LEAST_COST = 100_000
_FRAMES = 3
_QR = zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.QRCode)

# Past twice this Pillow refuses an image. A plan of size A0, scanned at 600 dpi, has 560 million.
Image.MAX_IMAGE_PIXELS = 600_000_000


def read_image(data: bytes, contents: Contents) -> None:
    if contents.pixels_left <= 0:
        return
    with Image.open(BytesIO(data), formats=_FORMATS) as image:
        pixels, factor = image.width * image.height, _factor(image)
        # A JPEG can be decoded at a smaller size, for a fraction of the time and memory.
        image.draft("L", (image.width // factor or 1, image.height // factor or 1))
        is_grey = image.mode in ("1", "L", "P") and not image.has_transparency_data
        size = image.width * image.height * (1 if is_grey else 4)
        # A progressive one still keeps a coefficient for each sample.
        if max(size, 3 * pixels * image.info.get("progressive", 0)) > _MOST_BYTES:
            return
        search(image, contents)
        if image.format == "GIF":
            for frame in range(1, min(getattr(image, "n_frames", 1), _FRAMES)):
                image.seek(frame)
                search(image, contents)


def _factor(image: Image.Image) -> int:
    return math.ceil(math.sqrt(image.width * image.height / _SEARCHED_PIXELS))


def search(image: Image.Image, contents: Contents) -> None:
    contents.pixels_left -= max(image.width * image.height, _LEAST_COST)
    if min(image.size) < _SMALLEST_CODE:
        return
    grey = _on_white(image)
    if (factor := _factor(image)) > 1:
        grey = grey.reduce(factor)
    if max(grey.size) < _SMALL:
        # A mail can stretch an image that has one pixel for each module.
        grey = grey.resize((3 * grey.width, 3 * grey.height), Image.Resampling.NEAREST)
    found = zxingcpp.read_barcodes(grey, formats=_QR)
    contents.codes += (code.text for code in found)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "L" else image.convert("L")
    grey, paper = image.convert("LA"), Image.new("L", image.size, 255)
    paper.paste(grey, mask=grey)
    return paper
