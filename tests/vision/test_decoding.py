"""Decoding image files."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gensim_mmfuse.vision.decoding import UnreadableImageError, read_image

GRAY = np.add.outer(np.arange(40) * 3, np.arange(60) * 2).astype(np.uint8)
COLOR = np.dstack([GRAY, GRAY[::-1], GRAY[:, ::-1]])


def write_rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GRAY)).convert("RGB").save(path, exif=exif.tobytes(), quality=95)


def write_transparent(path):
    Image.fromarray(np.dstack([0 * GRAY] * 3 + [255 - GRAY])).save(path)


def expand_bits(pixels, bit_depth):
    return np.rint(pixels * ((2**bit_depth - 1) / 255)).astype(np.uint16)


def write_16_bit_png(path, samples):
    """Pillow cannot write 16-bit color."""
    height, width, channel_count = samples.shape
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channel_count], 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)),
        b"IEND": b"",
    }
    encoded = [struct.pack(">I", len(c)) + t + c + struct.pack(">I", zlib.crc32(t + c)) for t, c in chunks.items()]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded))


def write_16_bit_tiff(path, samples, is_compressed=False):
    height, width, _ = samples.shape
    strip = samples.astype("<u2").tobytes()
    strip = zlib.compress(strip) if is_compressed else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_compressed else 1, 262: 2, 273: 8, 277: 3, 279: len(strip)}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(strip))
    path.write_bytes(header + strip + struct.pack("<H", len(tags)) + directory + bytes(4))


@pytest.mark.parametrize(
    ("name", "write_image"),
    [
        ("gray.PNG", Image.fromarray(GRAY).save),
        ("palette.gif", Image.fromarray(GRAY).save),
        ("cmyk.JPG", Image.fromarray(GRAY).convert("CMYK").save),
        ("16-bit.png", Image.fromarray(expand_bits(GRAY, 16)).save),
        ("16-bit.tiff", Image.fromarray(expand_bits(GRAY, 16)).save),
        *((f"{bits}-bit.png", Image.fromarray(expand_bits(GRAY, bits)).save) for bits in (8, 10, 12, 14)),
        ("12-bit.tif", Image.fromarray(expand_bits(GRAY, 12)).save),
        ("12-bit-float.tif", Image.fromarray(expand_bits(GRAY, 12).astype(np.float32)).save),
        ("float.tif", Image.fromarray(GRAY.astype(np.float32) / 255).save),
        ("rotated.jpeg", write_rotated),
        ("rotated.HEIC", write_rotated),
        ("transparent.png", write_transparent),
    ],
)
def test_read_image_gives_same_pixels_for_every_format(tmp_path, name, write_image):
    write_image(tmp_path / name)
    np.testing.assert_allclose(np.asarray(read_image(tmp_path / name), float), np.dstack([GRAY] * 3), atol=5)


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
def test_read_image_scales_16_bit_color_by_bit_depth(tmp_path, bit_depth):
    samples = expand_bits(COLOR, bit_depth)
    write_16_bit_png(tmp_path / "rgb.png", samples)
    write_16_bit_png(tmp_path / "rgba.png", np.dstack([samples, np.full_like(GRAY, 65535, np.uint16)]))
    write_16_bit_tiff(tmp_path / "uncompressed.tif", samples)
    write_16_bit_tiff(tmp_path / "compressed.tif", samples, is_compressed=True)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(path), COLOR, path.name)


def test_read_image_keeps_dark_16_bit_image_dark(tmp_path):
    Image.fromarray(expand_bits(GRAY // 8, 16)).save(tmp_path / "dark.png")
    np.testing.assert_array_equal(np.asarray(read_image(tmp_path / "dark.png"))[..., 0], GRAY // 8)


def test_read_image_names_corrupt_and_oversized_files(tmp_path):
    Image.fromarray(GRAY).save(tmp_path / "complete.png")
    (tmp_path / "truncated.png").write_bytes((tmp_path / "complete.png").read_bytes()[:70])
    (tmp_path / "page.jpg").write_text("<html>")
    Image.new("1", (13_000, 13_000)).save(tmp_path / "huge.png")
    Image.new("1", (1, 5000)).save(tmp_path / "narrow.png")
    causes = {
        "truncated.png": "truncated",
        "page.jpg": "not an image",
        "huge.png": "limits",
        "narrow.png": "limits",
        "missing.png": "No such",
    }
    for name, cause in causes.items():
        with pytest.raises(UnreadableImageError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)
