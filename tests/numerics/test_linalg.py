"""Row normalization, quantization and principal axes, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from gensim_mmfuse.numerics.linalg import compute_principal_axes, normalize_rows, quantize_int8
from tests.helpers import make_gaussian_rows


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_normalize_rows_matches_scikit_learn(convert, scale):
    rows = make_gaussian_rows(9, 20)
    rows[4] = 0
    np.testing.assert_allclose(np.asarray(normalize_rows(convert(scale * rows))), normalize(rows), atol=1e-6)


def test_quantize_int8_keeps_direction():
    rows = make_gaussian_rows(9, 20)
    codes = quantize_int8(rows)
    assert codes.dtype == np.int8
    np.testing.assert_allclose(normalize(codes), normalize(rows), atol=0.005)


def test_compute_principal_axes_matches_pca_and_omits_null_axes():
    rows = make_gaussian_rows(200, 4) @ make_gaussian_rows(4, 10, seed=1)
    rows -= rows.mean(axis=0)
    moments, axes = compute_principal_axes(rows, 8)
    pca = PCA(4).fit(rows)
    np.testing.assert_allclose(moments, pca.singular_values_**2 / 200, rtol=1e-4)
    np.testing.assert_allclose(abs(pca.components_ @ axes), np.eye(4), atol=1e-4)
    with pytest.raises(ValueError, match="zero variance"):
        compute_principal_axes(np.zeros((5, 3), np.float32), 2)
