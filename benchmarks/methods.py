"""Every other public method, on a large and a small model."""

import copy
import itertools
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from gensim.models import KeyedVectors

from benchmarks.inputs import BenchmarkInputs, sample_words, to_gensim_model
from benchmarks.timing import Result, assert_equal, assert_same_ranking, assert_same_values, time_implementations


def _assert_same_up_to_ties(actual: object, expected: object) -> None:
    """Rows within float32's error of the boundary may fall on either side."""
    assert (len(set(actual) ^ set(expected)) if isinstance(actual, list) else abs(actual - expected)) <= 10


# A name, the call on six words, its check, and whether it reads every row.
CALLS = [
    ("`kv[key]`", lambda kv, w: kv[w[0]], assert_same_values, False),
    ("`kv[keys]`", lambda kv, w: kv[w], assert_same_values, False),
    ("`key in kv`", lambda kv, w: (w[0] in kv, "no such key" in kv), assert_equal, False),
    ("`get_vector(norm=True)`", lambda kv, w: kv.get_vector(w[0], norm=True), assert_same_values, False),
    ("`similarity`", lambda kv, w: kv.similarity(w[0], w[1]), assert_same_values, False),
    ("`n_similarity`", lambda kv, w: kv.n_similarity(w[:3], w[3:]), assert_same_values, False),
    ("`get_mean_vector`", lambda kv, w: kv.get_mean_vector(w), assert_same_values, False),
    ("`doesnt_match`", lambda kv, w: kv.doesnt_match(w), assert_equal, False),
    ("`distances` to 5 words", lambda kv, w: kv.distances(w[0], w[1:]), assert_same_values, False),
    ("`distances`", lambda kv, w: kv.distances(w[0])[::97].copy(), assert_same_values, True),
    ("`rank`", lambda kv, w: kv.rank(w[0], w[1]), _assert_same_up_to_ties, True),
    ("`closer_than`", lambda kv, w: kv.closer_than(w[0], w[1]), _assert_same_up_to_ties, True),
    (
        "`most_similar(topn=None)`",
        lambda kv, w: kv.most_similar(w[0], topn=None)[::97].copy(),
        assert_same_values,
        True,
    ),
    ("`most_similar_cosmul`", lambda kv, w: kv.most_similar_cosmul(w[:2], w[2:3]), assert_same_ranking, True),
]


def _add_and_query(model: KeyedVectors, counter: Iterator[int], vector: np.ndarray) -> list:
    model.add_vector(key := f"new word {next(counter)}", vector)
    if type(model) is KeyedVectors:
        model.fill_norms(force=True)  # or its query fails
    return model.most_similar(key)


def time_methods(inputs: BenchmarkInputs) -> Iterator[Result]:
    warnings.simplefilter("ignore")
    for model in inputs.text, inputs.select_first(2000):
        model.build_index()
        gensim_model = to_gensim_model(model)
        size = f"{len(model):,} words"
        is_large = len(model) > 100_000

        def time_call(job, call, groups, check, model=model, gensim_model=gensim_model):
            return time_implementations(
                job, partial(call, model), {"gensim": partial(call, gensim_model)}, groups, check
            )

        for name, call, check, reads_all_rows in CALLS:
            if is_large or reads_all_rows:
                words = sample_words(model, 6 * (45 if reads_all_rows and is_large else 1500))
                groups = [words[start : start + 6] for start in range(0, len(words), 6)]
                yield time_call(f"{name}, {size}" if reads_all_rows else name, call, groups, check)
        if is_large:
            pairs = [(word, model.most_similar(word, topn=50)[-1][0]) for word in sample_words(model, 15)]
            job = f"`rank` of the 50th neighbor, {size}"
            yield time_call(job, lambda kv, pair: kv.rank(*pair), pairs, _assert_same_up_to_ties)
        vectors = np.random.default_rng(2).standard_normal((15 if is_large else 300, model.vector_size), np.float32)
        call, gensim_call = (
            partial(_add_and_query, kv, itertools.count()) for kv in (copy.deepcopy(model), gensim_model)
        )
        call.args[0].build_index()
        yield time_implementations(
            f"add a word, then query, {size}", call, {"gensim": gensim_call}, vectors, assert_same_ranking
        )
