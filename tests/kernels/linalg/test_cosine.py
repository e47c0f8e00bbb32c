import numpy as np
import pytest

from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from mmfuse_kernels.linalg import cosine
from mmfuse_kernels.linalg.pooling import sum_segments
from tests import reference
from tests.helpers import make_gaussian_rows


def test_sum_segments_reads_every_float16_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[None]
    sums = np.zeros(halves.shape)
    sum_segments(TrackedMatrix(halves).data, 0, np.array([0]), np.array([0, 1]), np.ones(1), False, 0.0, sums)
    np.testing.assert_array_equal(sums, halves)


@pytest.mark.parametrize(("dtype", "extreme"), [("f2", 1e3), ("f4", 1e35), ("f8", 1e250)])
@pytest.mark.slow
def test_kernels_match_numpy_on_extreme_rows(dtype, extreme):
    rows = (make_gaussian_rows(6, 37, dtype=float) * [[1], [1], [extreme], [1 / extreme], [0], [np.nan]]).astype(dtype)
    matrix = TrackedMatrix(rows)
    queries = reference.normalize_rows(make_gaussian_rows(2, 37, 1)).astype(matrix.precision)
    np.testing.assert_allclose(
        cosine.compute_cosines(matrix.data, queries), reference.compute_cosines(rows, queries), atol=3e-7
    )
    norms = np.sqrt((rows.astype(np.longdouble) ** 2).sum(axis=1))
    np.testing.assert_allclose(cosine.compute_row_norms(matrix.data), norms.astype(float), rtol=1e-12)
    pairs = [[cosine.compute_pair_cosine(a, b) for a in matrix.data[:4]] for b in matrix.data[:4]]
    np.testing.assert_allclose(pairs, reference.compute_cosines(rows[:4], rows[:4]), atol=1e-12)
    sums = np.zeros((2, 37))
    sum_segments(matrix.data, 0, np.array([0, 2, 3]), np.array([0, 2, 3]), np.array([1.0, -2, 3]), True, 0.0, sums)
    np.testing.assert_allclose(sums, [[1, 0, -2, 0], [0, 0, 0, 3]] @ reference.normalize_rows(rows[:4]), atol=1e-12)
