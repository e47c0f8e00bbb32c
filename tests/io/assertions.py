"""Assertions shared by the file format tests."""

import numpy as np
import pytest


def assert_same_model(actual, expected, atol=0):
    assert actual.index_to_key == expected.index_to_key
    np.testing.assert_allclose(actual.vectors, expected.vectors, rtol=0, atol=atol)
    key = actual.index_to_key[1]
    assert dict(actual.most_similar(key, topn=3)) == pytest.approx(dict(expected.most_similar(key, topn=3)), abs=1e-6)
