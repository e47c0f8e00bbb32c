"""Caching the vectors of an expensive source."""

import logging
from collections.abc import Callable

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.utils.cache import compute_digest, get_cache_directory
from gensim_mmfuse.utils.types import Array

logger = logging.getLogger(__name__)


def load_or_compute_vectors(identity: object, compute: Callable[[], tuple[list[str], Array]]) -> MultimodalKeyedVectors:
    """Return cached vectors, or compute and cache them. A corrupt or unwritable cache causes only a warning.

    Parameters
    ----------
    identity : object
        The JSON-serializable cache key.
    compute : callable
        Returns the keys and their vectors.

    Returns
    -------
    MultimodalKeyedVectors
    """
    path = get_cache_directory() / "vectors" / f"{compute_digest(identity)}.kv"
    try:
        return MultimodalKeyedVectors.load(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except Exception as error:  # unpickling corrupt bytes can raise any exception
        logger.warning("recomputing the unreadable cache file %s: %s", path, error)
    model = MultimodalKeyedVectors.from_arrays(*compute())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        model.save(path)
    except OSError as error:
        logger.warning("the result could not be cached: %s", error)
    return model
