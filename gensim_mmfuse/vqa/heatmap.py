"""Drawing region weights over an image."""

from pathlib import Path

import numpy as np
from PIL import Image

from gensim_mmfuse.io.streams import open_atomic_output
from gensim_mmfuse.utils.types import FilePath, Float32Array
from gensim_mmfuse.vision.decoding import read_image

_MAX_PANEL_SIZE = 640
_MIN_BRIGHTNESS = 0.15


def write_heatmap(image_path: FilePath, weights: Float32Array, output_path: FilePath) -> None:
    """Write one panel for each (grid, grid) matrix of `weights`: the image, darkened where the weight is low."""
    image = read_image(Path(image_path).expanduser())
    image.thumbnail((_MAX_PANEL_SIZE, _MAX_PANEL_SIZE))
    panels = []
    for panel_weights in weights:
        mask = Image.fromarray(panel_weights / panel_weights.max()).resize(image.size, Image.Resampling.BILINEAR)
        panels.append(np.asarray(image) * (_MIN_BRIGHTNESS + (1 - _MIN_BRIGHTNESS) * np.asarray(mask)[..., None]))
    with open_atomic_output(output_path) as stream:
        file_format = Image.registered_extensions().get(Path(output_path).suffix.lower(), "PNG")
        Image.fromarray(np.hstack(panels).astype(np.uint8)).save(stream, file_format)
