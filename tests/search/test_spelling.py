"""String distances and n-gram cosines against naive references."""

import collections
import functools
import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gensim_mmfuse.search.spelling import distances
from gensim_mmfuse.search.spelling.ngram_index import NgramIndex


@functools.cache
def compute_naive_distance(a, b):
    if not (a and b):
        return len(a) + len(b)
    costs = [compute_naive_distance(a[1:], b) + 1, compute_naive_distance(a, b[1:]) + 1]
    costs.append(compute_naive_distance(a[1:], b[1:]) + (a[0] != b[0]))
    if len(a) > 1 and a[:2] == b[:2][::-1]:
        costs.append(compute_naive_distance(a[2:], b[2:]) + 1)
    return min(costs)


@given(st.lists(st.tuples(*[st.text("abcж🦦", max_size=40)] * 2), min_size=1, max_size=5))
@pytest.mark.slow
def test_distances_match_naive_reference(pairs):
    first, second = map(distances.encode_strings, zip(*pairs, strict=True))
    assert distances.compute_edit_distances(*first, *second).tolist() == [compute_naive_distance(*p) for p in pairs]
    suffix_lengths = distances.count_common_prefix(
        distances.reverse_strings(*first), distances.reverse_strings(*second)
    )
    assert suffix_lengths.tolist() == [
        sum(itertools.takewhile(bool, map(operator.eq, a[::-1], b[::-1]))) for a, b in pairs
    ]


def test_compute_cosines_matches_naive_tf_idf():
    words = ["otter", "otters", "potter", "", "a", "деревья", "heron"]
    queries = ["otterz", "деревьями", "a", "mink"]

    def list_ngrams(word):
        return [f" {word} "[start : start + n] for n in (3, 4, 5) for start in range(len(word) + 3 - n)]

    counts = collections.Counter(ngram for word in words for ngram in list_ngrams(word))

    def vectorize(word):
        weights = {ngram: math.log((len(words) + 2) / (counts[ngram] + 1)) for ngram in list_ngrams(word)}
        return {ngram: weight / math.hypot(*weights.values()) for ngram, weight in weights.items()}

    expected = [
        [sum(weight * vectorize(word).get(ngram, 0) for ngram, weight in vectorize(query).items()) for word in words]
        for query in queries
    ]
    np.testing.assert_allclose(NgramIndex(words).compute_cosines(queries).toarray(), expected, atol=1e-6)
