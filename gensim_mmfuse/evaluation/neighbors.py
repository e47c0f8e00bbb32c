"""Benchmarks on nearest neighbors, searched over the whole vocabulary."""

import itertools

import numpy as np
from scipy import stats

from gensim_mmfuse.datasets.registry import GENSIM_DATA_DIRECTORY
from gensim_mmfuse.evaluation.context import Benchmark, EvaluationContext
from gensim_mmfuse.evaluation.scores import Scores, count_coverage
from gensim_mmfuse.io.word_tables import read_words
from gensim_mmfuse.utils.vocabulary import normalize_key

_QUERY_RANKS = slice(200, 10_000)
_QUERY_COUNT = 1000
_NEIGHBOR_COUNT = 10
_MIN_RARE_RANK = 50_000
_QUESTION_COUNT = 2000
# A word whose dominant sense in text is not its ImageNet sense, and a neighbor in the dominant sense.
_SENSE_PAIRS = (
    *(("python", "perl"), ("apple", "iphone"), ("jaguar", "bmw"), ("mouse", "keyboard"), ("java", "javascript")),
    *(("safari", "firefox"), ("ram", "cpu"), ("spam", "email"), ("puma", "adidas")),
)


def score_rare_neighbors(context: EvaluationContext) -> Scores:
    """Return the fraction of rare words among the ten nearest neighbors of 1,000 frequent words."""
    ranked_keys = context.frequency_order or context.search_model.index_to_key
    candidates = [key for key in ranked_keys[_QUERY_RANKS] if isinstance(key, str) and key.isalpha()]
    candidates = [key for key in candidates if key in context.model.key_to_index]
    indices = np.random.default_rng(0).choice(len(candidates), min(_QUERY_COUNT, len(candidates)), replace=False)
    scores = Scores(rare_fraction=None) | count_coverage(np.arange(_QUERY_COUNT) < len(indices), "words")
    if words := [candidates[index] for index in indices]:
        frequent_keys = set(ranked_keys[:_MIN_RARE_RANK])
        neighbor_lists = context.find_neighbors(context.get_vectors(words)[0], _NEIGHBOR_COUNT + 1)
        is_rare = [
            neighbor not in frequent_keys
            for word, neighbors in zip(words, neighbor_lists, strict=True)
            for neighbor in [key for key in neighbors if key != word][:_NEIGHBOR_COUNT]
        ]
        scores["rare_fraction"] = float(np.mean(is_rare)) if is_rare else None
    return scores


def load_analogies() -> Benchmark:
    """Load the accuracy on 2,000 analogy questions of Mikolov et al. (2013). As in gensim, answers ignore case."""
    lines = map(str.split, read_words(GENSIM_DATA_DIRECTORY / "questions-words.txt"))
    all_questions = [words for words in lines if len(words) == 4]

    def score_analogies(context: EvaluationContext) -> Scores:
        rows = context.vocabulary.find_rows(itertools.chain.from_iterable(all_questions))
        is_known = (rows.reshape(-1, 4) >= 0).all(axis=1)
        indices = np.random.default_rng(0).permutation(np.flatnonzero(is_known))[:_QUESTION_COUNT]
        scores = Scores(accuracy=None) | count_coverage(is_known, "questions")
        if questions := [all_questions[index] for index in indices]:
            a, b, c = (context.get_unit_vectors([words[column] for words in questions])[0] for column in range(3))
            correct_count = 0
            for words, neighbors in zip(questions, context.find_neighbors(b - a + c, _NEIGHBOR_COUNT), strict=True):
                *inputs, expected = map(normalize_key, words)
                answers = (answer for answer in map(normalize_key, neighbors) if answer not in inputs)
                correct_count += next(answers, None) == expected
            scores["accuracy"] = correct_count / len(questions)
        return scores

    return score_analogies


def score_sense_rank(context: EvaluationContext) -> Scores:
    """Return the geometric mean rank of a neighbor in a word's dominant sense, such as "perl" for "python"."""
    rows = context.vocabulary.find_pair_rows(_SENSE_PAIRS)
    is_known = (rows >= 0).all(axis=1)
    ranks = []
    for word_row, neighbor_row in rows[is_known].tolist():
        keys = context.model.index_to_key
        cosines = context.search_model.most_similar([keys[word_row]], topn=None)
        neighbor_cosine = cosines[context.search_model.key_to_index[keys[neighbor_row]]]
        ranks.append(max(1, np.count_nonzero(cosines > neighbor_cosine)))  # the word itself makes the count 1-based
    return Scores(rank=float(stats.gmean(ranks)) if ranks else None) | count_coverage(is_known, "pairs")
