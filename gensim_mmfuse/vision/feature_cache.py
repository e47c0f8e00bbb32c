"""The disk cache of image features. One file for each entry needs no locks, so ranks and hosts can share it."""

import contextlib
import hashlib
import io
import logging
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gensim_mmfuse.utils.cache import compute_digest, get_cache_directory, get_model_identity
from gensim_mmfuse.utils.types import Float32Array
from gensim_mmfuse.vision.backbones import Backbone
from gensim_mmfuse.vision.decoding import UnreadableImageError, View

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 2  # increment when decoding, preprocessing or the entry format changes
_DIGEST_SIZE = 32


class CacheEntry(NamedTuple):
    """The cache file of a view, and the size and timestamps of its image file."""

    path: Path
    image_version: tuple[int, int, int]

    def compute_checksum(self, payload: bytes) -> bytes:
        """Return a digest that changes with `payload` and with the image file."""
        return hashlib.sha256(repr(self.image_version).encode() + payload).digest()


class FeatureCache:
    """The cached features of one backbone. A corrupt or outdated entry is a miss, and a failed write is a warning."""

    def __init__(self, backbone: Backbone) -> None:
        model_identity = get_model_identity(backbone.name.partition(":")[2])
        digest = compute_digest(_FORMAT_VERSION, model_identity, backbone.name, backbone.grid)
        self._directory = get_cache_directory() / "features" / digest
        self._has_warned = False

    def get_entry(self, view: View) -> CacheEntry:
        """Return the entry of `view`, which may not exist yet."""
        try:
            status = Path(view.path).stat()
        except OSError as error:
            raise UnreadableImageError(f"{view.path}: {error.strerror}") from error
        name = compute_digest(os.path.realpath(view.path), view.mask, view.crop)
        return CacheEntry(self._directory / name[:2] / name, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    def read_features(self, entry: CacheEntry) -> Float32Array | None:
        """Return the features of `entry`, or None on a miss."""
        try:
            content = entry.path.read_bytes()
        except OSError:
            return None
        payload = content[_DIGEST_SIZE:]
        return np.load(io.BytesIO(payload)) if content[:_DIGEST_SIZE] == entry.compute_checksum(payload) else None

    def write_features(self, entry: CacheEntry, features: Float32Array) -> None:
        """Store `features` as a checksum followed by a .npy file."""
        buffer = io.BytesIO()
        np.save(buffer, features)
        payload = buffer.getvalue()
        try:
            entry.path.parent.mkdir(parents=True, exist_ok=True)
            entry.path.write_bytes(entry.compute_checksum(payload) + payload)
        except OSError as error:
            with contextlib.suppress(OSError):
                entry.path.unlink()
            if not self._has_warned:
                self._has_warned = True
                logger.warning("Cannot cache image features, so the next run will recompute them: %s", error)
