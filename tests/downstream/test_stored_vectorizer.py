import pickle

import numpy as np

from tests.helpers import ROOT


def test_unpickled_vectorizer_gives_results_of_46c2512():
    vectorizer, texts, expected = pickle.loads((ROOT / "tests/stored/46c2512/mean-vectorizer.pickle").read_bytes())
    np.testing.assert_allclose(vectorizer.transform(texts), expected, atol=1e-6)
    assert vectorizer.get_params()["weighting"] == "frequency"
