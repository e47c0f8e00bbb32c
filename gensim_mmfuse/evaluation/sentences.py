"""Benchmarks on sentences, each represented by the normalized mean of its words' unit vectors."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from gensim_mmfuse.datasets.registry import read_dataset_rows
from gensim_mmfuse.evaluation.context import Benchmark, EvaluationContext
from gensim_mmfuse.evaluation.scores import Scores, count_coverage
from gensim_mmfuse.evaluation.similarity import score_ranking
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.numerics.statistics import compute_paired_cosines
from gensim_mmfuse.utils.types import Float32Array
from gensim_mmfuse.utils.vocabulary import tokenize

_L2_PENALTY = 0.1
_TOLERANCE = 1e-6  # at the default of 1e-4, rounding errors in the vectors move the accuracy by up to 0.01


def _embed_texts(context: EvaluationContext, texts: Sequence[str]) -> Float32Array:
    """Return each text's unit vector, or zeros if it has no known word."""
    vectorizer = CountVectorizer(analyzer=tokenize)
    counts = vectorizer.fit_transform(texts)
    vectors, _ = context.get_unit_vectors(vectorizer.get_feature_names_out().tolist())
    return normalize_rows(counts @ vectors)


def load_sentence_similarity(dataset: str) -> Benchmark:
    """Load Spearman's correlation for rated sentence pairs. A pair that is not covered has a cosine of 0."""
    first_texts, second_texts, ratings = zip(*read_dataset_rows(dataset), strict=True)

    def score_sentence_similarity(context: EvaluationContext) -> Scores:
        first, second = np.split(_embed_texts(context, first_texts + second_texts), 2)
        scores = score_ranking(
            context, compute_paired_cosines(first, second).astype(float).round(6), np.array(ratings, float)
        )
        return scores | count_coverage(first.any(axis=1) & second.any(axis=1), "pairs")

    return score_sentence_similarity


def load_classification(train_dataset: str, test_dataset: str) -> Benchmark:
    """Load the test accuracy of logistic regression on labeled texts."""
    train_labels, train_texts = zip(*read_dataset_rows(train_dataset), strict=True)
    test_labels, test_texts = zip(*read_dataset_rows(test_dataset), strict=True)

    def score_classification(context: EvaluationContext) -> Scores:
        vectors = _embed_texts(context, train_texts + test_texts)
        train_vectors, test_vectors = np.split(vectors, [len(train_texts)])
        scores = Scores(accuracy=None) | count_coverage(test_vectors.any(axis=1), "texts")
        if scores["texts"]:
            classifier = LogisticRegression(alpha=_L2_PENALTY, tol=_TOLERANCE, max_iter=2000)
            classifier.fit(train_vectors.astype(float), train_labels)
            scores["accuracy"] = float(classifier.score(test_vectors, test_labels))
        return scores

    return score_classification
