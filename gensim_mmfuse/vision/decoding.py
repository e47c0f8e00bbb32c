"""Decoding image files to upright 8-bit RGB."""

import re
import sys
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import Image, ImageFile, ImageOps

from gensim_mmfuse.utils.types import Array, FilePath

pillow_heif.register_heif_opener()

MAX_PIXELS = 150_000_000
MAX_ASPECT_RATIO = 100  # resizing the short side of a longer image would allocate too much memory
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "TIFF", "PPM")  # none starts a subprocess
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_COLOR_16_BIT_RAWMODE = re.compile(r"(RGB[AX]?;16)([BLN])")
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

type Box = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the image size


class UnreadableImageError(ValueError):
    """An image file is missing, corrupt or too large."""


class View(NamedTuple):
    """An image file, optionally with the box `mask` filled with gray, or cropped to the box `crop`."""

    path: FilePath
    mask: Box | None = None
    crop: Box | None = None


def read_view(view: View, min_size: int) -> Image.Image:
    """Decode `view`. Unless it is cropped, a large image may be decoded with sides as short as `min_size`."""
    image = read_image(view.path, None if view.crop else min_size)
    if view.mask:
        image.paste("gray", _to_pixel_box(view.mask, image))
    return image.crop(_to_pixel_box(view.crop, image)) if view.crop else image


def _to_pixel_box(box: Box, image: Image.Image) -> tuple[int, int, int, int]:
    left, top, right, bottom = (int(fraction * size) for fraction, size in zip(box, image.size * 2, strict=True))
    return left, top, max(right, left + 1), max(bottom, top + 1)


def read_image(path: FilePath, min_size: int | None = None) -> Image.Image:
    """Decode an image file.

    Parameters
    ----------
    path : path
        The file.
    min_size : int, optional
        Allow a large JPEG or HEIC image to be decoded at a lower resolution, with sides of at least `min_size` pixels.

    Returns
    -------
    PIL.Image.Image
        An RGB image, rotated by its EXIF orientation and composited on white.
    """
    try:
        with Image.open(path, formats=_FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS or max(image.size) > MAX_ASPECT_RATIO * min(image.size):
                raise ValueError(
                    f"{width} x {height} exceeds the limits ({MAX_PIXELS:,} pixels, aspect ratio {MAX_ASPECT_RATIO})"
                )
            if min_size:
                image.draft(None, (min_size, min_size))
            has_16_bit_color = any(_COLOR_16_BIT_RAWMODE.search(str(tile.args)) for tile in image.tile)
            upright = ImageOps.exif_transpose(image)
        if has_16_bit_color:
            samples = np.asarray(upright)[..., :3].astype(np.uint16) << 8 | _read_low_bytes(path)[..., :3]
            upright = Image.fromarray(np.dstack([_scale_to_8_bits(samples), np.asarray(upright)[..., 3:]]))
        elif upright.mode.startswith(("I", "F")):  # Pillow's own conversion clips at 255
            upright = Image.fromarray(_scale_to_8_bits(np.asarray(upright)))
        if upright.has_transparency_data:
            upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
        return upright.convert("RGB")
    except Image.UnidentifiedImageError:
        raise UnreadableImageError(f"{path}: not an image, or a corrupt one") from None
    except Exception as error:  # decoders raise many exception types for corrupt files
        raise UnreadableImageError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _read_low_bytes(path: FilePath) -> Array:
    """Return the low byte of each 16-bit color sample. Pillow keeps only the high byte, so swap the byte order."""

    def swap_byte_order(tile: ImageFile._Tile) -> ImageFile._Tile:
        rawmode, *other_args = tile.args if isinstance(tile.args, tuple) else [tile.args]
        rawmode = _COLOR_16_BIT_RAWMODE.sub(lambda match: match[1] + _OPPOSITE_BYTE_ORDER[match[2]], str(rawmode))
        return tile._replace(args=(rawmode, *other_args) if other_args else rawmode)

    with Image.open(path, formats=_FORMATS) as image:
        image.tile = list(map(swap_byte_order, image.tile))
        return np.asarray(ImageOps.exif_transpose(image))


def _scale_to_8_bits(samples: Array) -> Array:
    """Scale `samples` by the smallest bit depth that holds them: sensors store 10 to 14 bits in 16-bit files."""
    values = np.nan_to_num(samples.astype(np.float32), posinf=0).clip(0)
    max_value = float(values.max())
    if samples.dtype.kind == "f" and max_value < 2:  # 0 to 1, with possible overshoot from resampling
        white_level = 1.0
    elif not (values % 257).any():  # 8-bit values that were expanded to 16 bits, however dark
        white_level = 65535
    else:
        white_level = next((2**bits - 1 for bits in _BIT_DEPTHS if max_value < 2**bits), max_value)
    return np.rint(values.clip(0, white_level) * (255 / white_level)).astype(np.uint8)
