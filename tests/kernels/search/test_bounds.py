"""The bounds against NumPy. test_instruction_sets runs this directory again for other CPUs."""

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from scipy import stats

from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from mmfuse_kernels.runtime.jit import kernel
from mmfuse_kernels.search.bounds import bound_from_planes, bound_from_record, bound_from_signs, compute_error_weight
from mmfuse_kernels.search.query_encoding import encode_queries, fill_tables
from mmfuse_kernels.search.rotation import BOUND_FAILURE_PROBABILITY, build_rotation, compute_quantile
from mmfuse_kernels.search.tile import compute_tile_dots
from mmfuse_kernels.simd.float32x16 import store
from mmfuse_kernels.simd.table_lookup import sum_lookups
from tests import reference
from tests.helpers import make_gaussian_rows


@kernel
def fill_bounds(index, queries, quantile, thresholds, tables, sums, bounds):
    for query in range(len(queries.units)):
        terms = queries.terms[query]
        weight = compute_error_weight(terms, quantile, thresholds[query])
        fill_tables(queries.codes[query], tables)
        for block in range(len(index.terms)):
            sum_lookups(index.sign_plane[block], tables, len(tables), sums[0])
            sum_lookups(index.second_plane[block], tables, len(tables), sums[1])
            for lane in range(0, 64, 16):
                row = 64 * block + lane
                store(bounds[0, query], row, bound_from_signs(sums[0], index.terms[block], lane, terms, weight))
                store(
                    bounds[1, query], row, bound_from_planes(sums[0], sums[1], index.terms[block], lane, terms, weight)
                )
        for row in range(bounds.shape[2]):
            bounds[2, query, row] = bound_from_record(index.records[row], queries.codes[query], terms, weight)


@kernel
def fill_tile_dots(levels, codes, dots):
    compute_tile_dots(levels, codes, levels.shape[1], dots)


def compute_kernel_bounds(index, queries, quantile, thresholds=0.0):
    bounds = np.empty((3, len(queries.units), 64 * len(index.terms)), np.float32)
    tables = np.empty((index.sign_plane.shape[1], 2, 16), np.uint8)
    fill_bounds(
        index, queries, quantile, np.zeros(len(queries.units)) + thresholds, tables, np.empty((2, 64), "f4"), bounds
    )
    return bounds


def encode(rows, vectors):
    matrix = TrackedMatrix(rows.astype(np.float32))
    index = matrix.index(matrix.columns)
    return index, encode_queries(vectors.astype(float), index.direction), 8 * index.sign_plane.shape[1]


def make_rows(distribution, row_count, dim):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((row_count, dim))
    if distribution == "real":
        return KeyedVectors.load_word2vec_format(
            datapath("pang_lee_polarity_fasttext.vec"), unicode_errors="replace"
        ).vectors[:row_count]
    return {
        "gaussian": rows,
        "shifted": rows + 30,
        "heavy-tailed": rows**7,
        "axes": np.eye(row_count, dim) + 1e-9,
        "clustered": rows[rng.integers(20, size=row_count)] + 0.2 * rows,
        "sparse": rows * (np.abs(rows) >= np.sort(np.abs(rows))[:, -min(3, dim), None]),
        "low-rank": rows[:, :8] @ rng.standard_normal((min(8, dim), dim)),
        "duplicated": rows[np.arange(row_count) // 4],
    }[distribution]


@pytest.mark.parametrize("dim", [1, 3, 8, 31, 32, 33, 64, 65, 300, 1025])
@pytest.mark.parametrize("distribution", ["gaussian", "shifted", "heavy-tailed", "axes"])
def test_bounds_equal_formula_and_hold(dim, distribution):
    rows = make_rows(distribution, 192, dim)
    vectors = np.vstack([rows[:2], -rows[2:3], make_gaussian_rows(2, dim, 1)])
    index, queries, rotated_dim = encode(rows, vectors)
    bounds = compute_kernel_bounds(index, queries, compute_quantile(rotated_dim))
    np.testing.assert_allclose(
        bounds, reference.compute_bounds(index, queries, compute_quantile(rotated_dim)), atol=1e-5
    )
    assert (bounds >= reference.compute_cosines(rows, vectors)).all()


@pytest.mark.parametrize("distribution", ["gaussian", "shifted", "heavy-tailed"])
def test_bounds_are_tight(distribution):
    rows = make_rows(distribution, 192, 300)
    index, queries, dim = encode(rows, rows[:5])
    gaps = compute_kernel_bounds(index, queries, compute_quantile(dim)) - reference.compute_cosines(rows, rows[:5])
    assert (gaps.mean(axis=(1, 2)) < (0.001 if distribution == "shifted" else np.array([0.31, 0.16, 0.055]))).all()


@pytest.mark.parametrize("distribution", ["real", "clustered", "sparse", "low-rank", "duplicated"])
@pytest.mark.slow
def test_error_tail_is_no_heavier_than_derived(distribution):
    """The error, over its two norms, must be distributed as a coordinate of a random unit vector."""
    rows = make_rows(distribution, 1664, 104)
    index, _, dim = encode(rows, rows[:1])
    units = reference.normalize_rows(rows)
    residuals = units - np.outer(units @ index.direction, index.direction)
    rotated = residuals @ np.hstack(build_rotation(dim))[: rows.shape[1], :dim]
    products = rotated @ rotated.T
    orthogonal_norms = np.sqrt(np.maximum(products.diagonal()[:, None] - products**2 / products.diagonal(), 0))
    is_distinct = orthogonal_norms > 0.02
    for _, codes, errors in reference.decode_index(index):
        ratios = (products - rotated @ codes.T)[is_distinct] / (orthogonal_norms * errors)[is_distinct]
        for probability in 1e-1, 1e-2, 1e-3, 1e-4:
            assert np.mean(ratios > compute_quantile(dim, probability)) < 2 * probability
        assert np.mean(ratios > compute_quantile(dim, 0.1)) > 0.05
        assert ratios.max() < compute_quantile(dim, 1e-8)


@pytest.mark.parametrize("distribution", ["real", "clustered", "sparse", "low-rank", "duplicated"])
def test_bounds_hold_for_rows_that_reach_threshold(distribution):
    rows = make_rows(distribution, 1664, 104)
    index, queries, dim = encode(rows, rows[:300])
    cosines = reference.compute_cosines(rows, rows[:300])
    thresholds = np.sort(cosines)[np.arange(300), -1 - np.arange(300) % 50]
    bounds = compute_kernel_bounds(index, queries, compute_quantile(dim), thresholds)
    assert (bounds >= cosines)[:, cosines >= thresholds[:, None]].all()


@pytest.mark.parametrize("dim", [16, 304, 1024])
def test_compute_quantile_keeps_miss_probability_below_limit(dim):
    tail = stats.beta.sf((1 + compute_quantile(dim)) / 2, (dim - 2) / 2, (dim - 2) / 2)
    assert tail == pytest.approx(BOUND_FAILURE_PROBABILITY, rel=1e-4, abs=0)
    assert 3 * tail < 1e-11


def test_build_rotation_is_orthogonal_and_stable():
    rotation = np.hstack(build_rotation(24))[:, :24]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(24), atol=1e-6)
    np.testing.assert_allclose(
        rotation[[0, 23], [0, 23]], [0.0116724, 0.2517692], atol=1e-6
    )  # stored indexes depend on it


@pytest.mark.parametrize("dim", [1000, 2400])
@pytest.mark.slow
def test_extreme_codes_do_not_overflow(dim):
    rotation = np.hstack(build_rotation(dim))[:, :dim]
    signs = np.where(np.arange(16)[:, None] % 2, 1.0, -1.0)
    index, _, _ = encode(make_gaussian_rows(64, dim), signs * np.ones(dim))
    index.direction[:] = 0
    queries = encode_queries(signs * np.ones(dim) @ rotation.T, index.direction)  # equal codes maximize every sum
    index.sign_plane[:] = index.second_plane[:] = index.records[:, : dim // 2] = 255
    np.testing.assert_allclose(
        compute_kernel_bounds(index, queries, 0.1), reference.compute_bounds(index, queries, 0.1), atol=1e-5
    )
    codes = queries.codes[:, :dim]
    dots = np.empty((4, 16), np.float32)
    fill_tile_dots(np.full((4, dim), 15, np.uint8), codes.reshape(16, -1, 4).transpose(1, 0, 2).copy(), dots)
    assert (dots == 15 * codes.sum(axis=1)).all()
