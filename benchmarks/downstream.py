"""The scikit-learn transformer and the soft cosine's matrix."""

from collections.abc import Iterator

import numpy as np
from gensim.corpora import Dictionary
from gensim.similarities import SparseTermSimilarityMatrix, WordEmbeddingSimilarityIndex

from benchmarks.inputs import BenchmarkInputs, to_gensim_model
from benchmarks.timing import Result, assert_same_values, time_implementations
from gensim_mmfuse.downstream import MeanVectorizer, term_similarity_matrix


def time_downstream(inputs: BenchmarkInputs) -> Iterator[Result]:
    model = inputs.text
    gensim_model = to_gensim_model(model)
    ranks = np.exp(np.random.default_rng(0).uniform(0, np.log(len(model)), (5000, 60))).astype(int)  # Zipf's law
    texts = [[model.index_to_key[rank - 1] for rank in text] for text in ranks]
    peers = {"gensim": lambda texts: np.array([gensim_model.get_mean_vector(text) for text in texts])}
    work = "mean vectors of 5,000 texts of 60 tokens"
    yield time_implementations(work, MeanVectorizer(model).fit_transform, peers, [texts] * 3, assert_same_values)

    def check_matrix(actual: SparseTermSimilarityMatrix, expected: SparseTermSimilarityMatrix) -> None:
        assert (abs(actual.matrix - expected.matrix) > 1e-5).nnz <= 1e-3 * expected.matrix.nnz  # ties at rank 100

    dictionary = Dictionary(texts[:40])
    peers = {"gensim": lambda terms: SparseTermSimilarityMatrix(WordEmbeddingSimilarityIndex(gensim_model), terms)}
    work = f"the soft cosine's matrix for {len(dictionary):,} terms"
    yield time_implementations(
        work,
        lambda terms: term_similarity_matrix(model, terms),
        peers,
        [dictionary],
        check_matrix,
        rounds=1,
        warm_up=False,
    )
