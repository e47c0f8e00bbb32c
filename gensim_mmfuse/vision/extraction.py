"""Running a backbone over image files, with decoding threads and a disk cache."""

import collections
import contextlib
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from torch import Tensor

from gensim_mmfuse.threads import get_num_threads
from gensim_mmfuse.utils.progress import track_progress
from gensim_mmfuse.utils.types import Float32Array
from gensim_mmfuse.vision.backbones import Backbone
from gensim_mmfuse.vision.decoding import UnreadableImageError, View, read_view
from gensim_mmfuse.vision.feature_cache import CacheEntry, FeatureCache

logger = logging.getLogger(__name__)

_BATCH_SIZES = {"cpu": 8, "cuda": 128}  # small batches keep the activations in the CPU cache
_MAX_QUEUED_RESULTS = 1024  # cache hits that may queue behind an incomplete batch
_DECODING_SCALE = 3  # minimum ratio of a large image's decoded size to the backbone's input size


class _PendingImage(NamedTuple):
    entry: CacheEntry
    pixels: Future[Tensor]
    result: Future[Float32Array | None]


class Extractor:
    """Computes and caches the features of `backbone` for image files.

    Attributes
    ----------
    computed_count : int
        The number of images that were not in the cache.
    errors : list of str
        A message for each unreadable image.
    """

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.computed_count = 0
        self.errors: list[str] = []
        self._cache = FeatureCache(backbone)

    def iter_features(self, views: Iterable[View], view_count: int) -> Iterator[Float32Array | None]:
        """Yield the features of each view in order, or None if it is unreadable. Memory use is constant."""
        return iter(track_progress(self._iter_results(views), "Reading images", view_count))

    def iter_required_features(self, views: Iterable[View], view_count: int) -> Iterator[Float32Array]:
        """Yield the features of each view in order, and raise `UnreadableImageError` if one is unreadable."""
        for features in self.iter_features(views, view_count):
            if features is None:
                raise UnreadableImageError(self.errors[0])
            yield features

    def _iter_results(self, views: Iterable[View]) -> Iterator[Float32Array | None]:
        batch_size = _BATCH_SIZES[self.backbone.device.type]
        results: collections.deque[Future[Float32Array | None]] = collections.deque()
        pending: list[_PendingImage] = []
        with ThreadPoolExecutor(get_num_threads(), "mmfuse-decode") as pool:
            for view in views:
                result: Future[Float32Array | None] = Future()
                results.append(result)
                with self._record_error(result):
                    entry = self._cache.get_entry(view)
                    if (features := self._cache.read_features(entry)) is not None:
                        result.set_result(features)
                    else:
                        min_size = _DECODING_SCALE * self.backbone.input_size  # loads the network on this thread
                        pending.append(_PendingImage(entry, pool.submit(self._decode_view, view, min_size), result))
                # One batch runs while the next one is decoded.
                if len(pending) == 2 * batch_size or len(results) > _MAX_QUEUED_RESULTS:
                    self._run_batch(pending[:batch_size])
                    del pending[:batch_size]
                while results and results[0].done():
                    yield results.popleft().result()
            for start in range(0, len(pending), batch_size):
                self._run_batch(pending[start : start + batch_size])
        yield from (result.result() for result in results)

    def _decode_view(self, view: View, min_size: int) -> Tensor:
        return self.backbone.preprocess_image(read_view(view, min_size))

    @contextlib.contextmanager
    def _record_error(self, result: Future[Float32Array | None]) -> Iterator[None]:
        try:
            yield
        except UnreadableImageError as error:
            self.errors.append(str(error))
            result.set_result(None)

    def _run_batch(self, batch: list[_PendingImage]) -> None:
        for image in batch:
            with self._record_error(image.result):
                image.pixels.result()
        if not (readable := [image for image in batch if not image.result.done()]):
            return
        batch_features = self.backbone([image.pixels.result() for image in readable])
        for image, features in zip(readable, batch_features, strict=True):
            image.result.set_result(features)
            self._cache.write_features(image.entry, features)
        self.computed_count += len(readable)


def log_skipped_images(errors: Iterable[str]) -> None:
    """Log a warning for each distinct message in `errors`."""
    if errors := list(dict.fromkeys(errors)):
        logger.warning("Skipped %s unreadable images:", f"{len(errors):,}")
        for error in errors:
            logger.warning("  %s", error)
