"""Pictures as a viewer shows them."""

import io
import math
from contextlib import suppress
from functools import cache
from typing import IO, NamedTuple

from PIL import ExifTags, Image, ImageFile, ImageOps

from headrace.base.errors import BadRow
from headrace.formats.source import MAX_PAGES

# What Pillow raises for a damaged file.
DAMAGE = (OSError, ValueError, EOFError, SyntaxError, TypeError, LookupError)
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
# An engine converts these to RGB rightly. It would clip deeper greys to white.
_PLAIN_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr")
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
# The bits of a TIFF's NewSubfileType that mark a thumbnail or a mask.
_NOT_A_PAGE = 0b101
_WHITE_IS_ZERO = 0
_JPEG_QUALITY = 95


class Picture(NamedTuple):
    content: bytes
    media_type: str


@cache
def _register_heif() -> None:
    from pi_heif import register_heif_opener

    register_heif_opener()


def opened(file: IO[bytes]) -> ImageFile.ImageFile:
    """Reads only the header."""
    _register_heif()
    return Image.open(file, formats=_FORMATS)


def too_many_pixels(most: int, size: str = "") -> BadRow:
    message = f"An image has more than {most:,} pixels, the limit (max_image_pixels). {size}"
    return BadRow(message.strip(), code="media_too_large")


def check_pixels(image: Image.Image, most: int) -> None:
    width, height = _shown_size(image)
    if width * height > most:
        raise too_many_pixels(most, f"It is {width:,} by {height:,}.")


def page_frames(image: ImageFile.ImageFile) -> list[int]:
    """The frames that are pages. Only a TIFF has several, since an animation's frames are no pages.

    Counting stops just past MAX_PAGES. The image is left at its first page.
    """
    if image.format != "TIFF":
        return [0]
    frames = []
    with suppress(EOFError):
        for frame in range(MAX_PAGES + 1):
            image.seek(frame)
            if not image.getexif().get(ExifTags.Base.NewSubfileType, 0) & _NOT_A_PAGE:
                frames.append(frame)
    image.seek(frames[0] if frames else 0)
    return frames or [0]


def is_plain(image: ImageFile.ImageFile) -> bool:
    """Whether an engine sees in the file what a viewer does."""
    is_first = image.tell() == 0
    return is_first and image.format != "HEIF" and image.mode in _PLAIN_MODES and _shown_size(image) == image.size


def as_shown(image: ImageFile.ImageFile) -> Picture:
    """The current frame, in a file that is plain."""
    shown = _with_8_bits(image) if image.mode in _DEEP_MODES else image
    if shown.mode not in ("1", "L", "RGB"):
        shown = shown.convert("RGBA" if shown.has_transparency_data else "RGB")
    if _shown_size(image) != shown.size:
        shown = shown.resize(_shown_size(image))
    shown = ImageOps.exif_transpose(shown)
    # A photo would be several times as large in PNG.
    format = "JPEG" if image.format == "HEIF" and shown.mode == "RGB" else "PNG"
    shown.save(saved := io.BytesIO(), format, quality=_JPEG_QUALITY)
    return Picture(saved.getvalue(), f"image/{format.lower()}")


def _shown_size(image: Image.Image) -> tuple[int, int]:
    """A fax has half as many lines to the inch as it has dots."""
    across, down = map(float, image.info.get("dpi", (1, 1)) if image.format == "TIFF" else (1, 1))
    is_fax = image.mode == "1" and math.isclose(across, 2 * down, rel_tol=0.1) and down > 0
    return (image.width, round(image.height * across / down)) if is_fax else image.size


def _with_8_bits(image: Image.Image) -> Image.Image:
    """Sixteen bits span black to white. Wider numbers have no such range, so viewers stretch them to their own."""
    numbers = image.convert("F" if image.mode == "F" else "I")
    low, high = (0.0, 2.0**16 - 1)
    if image.mode in ("I", "F"):
        low, high = numbers.getextrema()  # type: ignore[assignment]
    scale = 255 / ((high - low) or 1)
    grey = numbers.point(lambda value: (value - low) * scale + 0.5).convert("L")
    is_negative = image.getexif().get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    return ImageOps.invert(grey) if is_negative else grey
