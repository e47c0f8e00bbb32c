"""Smaller models for deployment: fewer keys, fewer dimensions, or a narrower dtype."""

import contextlib
import dataclasses
import logging
import operator
from collections.abc import Iterable
from typing import Self

import numpy as np
import numpy.typing as npt
import scipy.linalg

from gensim_mmfuse.keyedvectors.mutation import MutationMixin
from gensim_mmfuse.keyedvectors.storage import SCALE_ATTRIBUTE
from gensim_mmfuse.numerics.quantization import decode_vectors, encode_vectors
from gensim_mmfuse.transforms.layers import Layer
from gensim_mmfuse.utils.types import Array, Float32Array, Float64Array, Key

logger = logging.getLogger(__name__)

_DTYPES = ("float32", "float16", "int8")
_ROWS_PER_BLOCK = 8192
_MIN_FITTED_ROWS = 5_000  # a smaller selection is supplemented with the model's first rows
_MAX_FITTED_ROWS = 50_000
_EVENLY_SHARED_FRACTION = 0.4  # of `dim`, so that a modality with little variance can still be queried alone


def _compute_second_moments(vectors: Array) -> Float64Array:
    """Return the Gram matrix of the columns of the normalized rows. Not centering them preserves their cosines."""
    rows = np.array(vectors, np.float32)
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    is_valid = np.isfinite(norms) & (norms > 0)
    rows[~is_valid] = 0
    rows /= np.where(is_valid, norms, 1)[:, None]
    return (rows.T @ rows).astype(np.float64)


def _fit_projection(moments: Float64Array, parts: list[range], dim: int) -> tuple[Float32Array, list[int]]:
    """Return a projection onto `dim` axes, and the number of axes for each range of columns in `parts`.

    Every part but the first keeps its own principal axes. The first, which is the text, takes the principal axes of
    everything that remains. It thus also carries what the other parts lose, much of which correlates with it.
    """
    spectra = [np.linalg.eigh(moments[np.ix_(part, part)]) for part in parts]  # ascending
    min_part_dim = max(int(_EVENLY_SHARED_FRACTION * dim / len(parts)), 1)
    for spectrum in spectra:
        spectrum.eigenvalues[-min_part_dim:] = np.inf
    order = np.argsort(-np.concatenate([spectrum.eigenvalues for spectrum in spectra]), kind="stable")
    part_dims = np.bincount(np.repeat(range(len(parts)), list(map(len, parts)))[order[:dim]]).tolist()
    own_axes = [spectrum.eigenvectors[:, ::-1][:, :count] for spectrum, count in zip(spectra, part_dims, strict=True)]
    other_axes = scipy.linalg.block_diag(*own_axes)[:, part_dims[0] :]
    complement = np.eye(len(moments)) - other_axes @ other_axes.T
    first_axes = np.linalg.eigh(complement @ moments @ complement).eigenvectors[:, ::-1][:, : part_dims[0]]
    return np.hstack([complement @ first_axes, other_axes], dtype=np.float32), part_dims


def _convert_matrix(
    stored: Array, scales: Array | None, projection: Array | None, dtype: np.dtype
) -> tuple[Array, Float32Array | None]:
    """Project and re-encode a matrix in blocks of rows, and return it with its new scales."""
    if projection is None and stored.dtype == dtype:
        return stored, scales
    converted = np.empty((len(stored), (stored if projection is None else projection).shape[1]), dtype)
    new_scales = np.ones(len(stored), np.float32)
    for start in range(0, len(stored), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        block = decode_vectors(stored[rows], None if scales is None else scales[rows])
        converted[rows], block_scales = encode_vectors(block if projection is None else block @ projection, dtype)
        if block_scales is not None:
            new_scales[rows] = block_scales
    return converted, new_scales if dtype == np.int8 else None


def _parse_dtype(dtype: npt.DTypeLike) -> np.dtype:
    with contextlib.suppress(TypeError):
        if (parsed := np.dtype(dtype)).name in _DTYPES:
            return parsed
    raise ValueError(f"dtype must be one of {', '.join(_DTYPES)}, got {dtype!r}")


class ConversionMixin(MutationMixin):
    """`convert`, the Python form of `mmfuse convert`."""

    def convert(
        self,
        *,
        dim: int | None = None,
        limit: int | None = None,
        words: Iterable[Key] | None = None,
        dtype: npt.DTypeLike | None = None,
        keep_mapping: bool = False,
    ) -> Self:
        """Return a smaller copy of the model, with the same modalities and per-word attributes.

        Parameters
        ----------
        dim : int, optional
            Project the vectors onto this many principal axes. Each modality keeps columns of its own.
        limit : int, optional
            Keep only keys among the first `limit` rows.
        words : iterable of keys, optional
            Keep only these keys, in the model's order. Those that the model lacks are ignored.
        dtype : {"float32", "float16", "int8"}, optional
            The storage dtype; by default the current one. int8 has a scale for each row.
        keep_mapping : bool, default=False
            Keep the fitted mappings, gates and image encoder. A fastText model keeps its n-grams if this is set or if
            it keeps all its keys.

        Returns
        -------
        MultimodalKeyedVectors
        """
        stored_dtype = self._matrix.view.dtype
        new_dtype = stored_dtype if dtype is None else _parse_dtype(dtype)
        rows = self._find_kept_rows(limit, words)
        projection = None
        if dim is not None and dim != len(self._matrix.columns):
            projection, modality_dims = self._fit_reduction(dim, rows)
            if new_dtype.kind != "f" and new_dtype != np.int8:
                new_dtype = np.dtype(np.float32)

        model = self.select_rows(rows)
        if not keep_mapping:
            model.drop_mapping(keep_ngrams=len(rows) == len(self.key_to_index) and not self.ngram_transforms)
            if self.has_ngrams and not model.has_ngrams:
                logger.info("Dropped the fastText n-grams; keep_mapping=True (--keep-mapping) keeps them")
        model.vectors, scales = _convert_matrix(model.readonly_vectors, model.row_scales, projection, new_dtype)
        if scales is not None:
            model.expandos[SCALE_ATTRIBUTE] = scales
        if model.vectors_ngrams is not None:
            model.vectors_ngrams, model.ngram_scales = _convert_matrix(
                model.vectors_ngrams,
                model.ngram_scales,
                None if model.ngram_transforms else projection,
                model.vectors_ngrams.dtype if dtype is None else new_dtype,
            )
        if projection is not None:
            model._project_mapping(projection, modality_dims)  # noqa: SLF001
        return model

    def _find_kept_rows(self, limit: int | None, words: Iterable[Key] | None) -> list[int]:
        if limit is not None and operator.index(limit) < 1:
            raise ValueError(f"limit must be at least 1, got {limit}")
        keys = self.index_to_key[:limit]
        if words is None:
            return [row for row, key in enumerate(keys) if key is not None]
        requested_rows = {self.get_index(word, -1) for word in ([words] if isinstance(words, str) else words)}
        if not (rows := sorted(row for row in requested_rows if 0 <= row < len(keys))):
            raise ValueError(f"none of the requested words is among the model's first {len(keys)} keys")
        return rows

    def _fit_reduction(self, dim: int, rows: list[int]) -> tuple[Float32Array, dict[str, int | None]]:
        """Return the projection to `dim` columns, and each modality's column count after it."""
        columns = self._matrix.columns
        dims = self.get_modality_dims()
        is_mixed = None in dims.values()
        parts = [columns] if is_mixed else list(map(self.get_modality_columns, dims))
        if not len(parts) <= operator.index(dim) <= len(columns):
            raise ValueError(f"dim must be between {len(parts)} and the model's {len(columns)}, got {dim}")
        if len(rows) < _MIN_FITTED_ROWS:
            rows = sorted({*rows, *range(min(len(self), _MIN_FITTED_ROWS))})
        moments = _compute_second_moments(self._decode_stored_rows(rows[:_MAX_FITTED_ROWS]))
        projection, part_dims = _fit_projection(moments, parts, dim)
        return projection, dims if is_mixed else dict(zip(dims, part_dims, strict=True))

    def _project_mapping(self, projection: Float32Array, modality_dims: dict[str, int | None]) -> None:
        """Append `projection` to everything that produces this model's vectors."""
        self.vector_size = projection.shape[1]
        if self.is_fused:
            self.modality_dims = modality_dims
        if self.fusion is not None:
            previous = self.fusion_projection
            self.fusion_projection = projection if previous is None else previous @ projection
        if self.ngram_transforms:
            self.ngram_transforms = [*self.ngram_transforms, projection]
        if self.image_encoder is not None:
            steps = [*self.image_encoder.steps, Layer(projection)]
            self.image_encoder = dataclasses.replace(self.image_encoder, steps=steps)
