"""Plain NumPy reference implementations of the kernels."""

import numpy as np


def normalize_rows(rows):
    rows = np.asarray(rows, np.longdouble)
    with np.errstate(invalid="ignore"):
        return (rows / np.sqrt((rows * rows).sum(axis=-1, keepdims=True))).astype(np.float64)


def compute_cosines(matrix, queries):
    return normalize_rows(queries) @ normalize_rows(matrix).T


def find_nearest(matrix, queries, k):
    scores = compute_cosines(matrix, queries)
    rows = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, rows, axis=1), rows


def _unpack_plane(plane):
    by_row = np.concatenate([plane[:, :, 0::2], plane[:, :, 1::2]], axis=2).transpose(0, 2, 1)
    by_row = by_row.reshape(-1, plane.shape[1])
    return np.hstack([by_row >> bit & 1 for bit in range(8)]).astype(float)


def decode_index(index):
    """Return (means, scaled codes, error norms) of every row, for the 1-bit, 2-bit and 4-bit codes."""
    signs = _unpack_plane(index.sign_plane)
    row_count, dim = signs.shape
    means, scales, errors, second_scales, second_errors = index.terms.transpose(1, 0, 2).reshape(5, -1) / 2**13
    packed, record_terms = np.hsplit(index.records[:row_count], [dim // 2])
    record_means, record_scales, record_errors = record_terms.copy().view("<i2").T / 2**13
    stages = [
        (means, scales, 2 * signs - 1, errors),
        (means, second_scales, 2 * signs + _unpack_plane(index.second_plane) - 1.5, second_errors),
        (record_means, record_scales, (np.hstack([packed & 15, packed >> 4]) - 7.5) / 3, record_errors),
    ]
    return [(mean, scale[:, None] * codes / dim**0.5, error) for mean, scale, codes, error in stages]


def compute_bounds(index, queries, quantile):
    """Return the three upper bounds on each query's cosine with each row, shaped (3, queries, rows)."""
    mean, step, residual_norm, rounding_error, constant = queries.terms[:, :5].astype(float).T[:, :, None]
    dim = 8 * index.sign_plane.shape[1]
    rotated = queries.codes[:, :dim] * step * 2**13 * dim**0.5
    weight = quantile * np.minimum(residual_norm, 1) + rounding_error
    return np.array(
        [
            rotated @ codes.T + 2**13 * mean * means + weight * errors + constant
            for means, codes, errors in decode_index(index)
        ]
    )


def assert_same_ranking(actual, expected_scores, expected_keys, topn, tolerance=1e-6):
    """Assert that `actual` is the best `topn` of the expected scores, up to ties within `tolerance`."""
    key_to_score = dict(zip(expected_keys, expected_scores, strict=True))
    keys = [key for key, _ in actual]
    scores = np.array([score for _, score in actual])
    assert len(set(keys)) == len(keys)
    tolerances = {"atol": tolerance, "rtol": 0, "equal_nan": True}
    np.testing.assert_allclose(scores, -np.sort(-np.array(expected_scores, float))[:topn], **tolerances)
    np.testing.assert_allclose(scores, np.array([key_to_score[key] for key in keys], float), **tolerances)
