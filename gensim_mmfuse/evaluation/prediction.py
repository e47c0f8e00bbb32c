"""Predicting a word's properties from its vector: the two tasks of Zablocki et al. (2018), and perceptual probes."""

import collections

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import f1_score, make_scorer, r2_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score
from sklearn.svm import SVR, LinearSVC

from gensim_mmfuse.datasets.registry import locate_dataset, read_dataset_rows
from gensim_mmfuse.evaluation.context import Benchmark, EvaluationContext
from gensim_mmfuse.evaluation.scores import Scores, compute_mean, count_coverage
from gensim_mmfuse.io.word_tables import read_ratings, read_words

_FOLD_COUNT = 5
_MIN_WORDS = 2 * _FOLD_COUNT
_ZABLOCKI_FOLDS = KFold(_FOLD_COUNT, shuffle=True, random_state=1234)
_PROBE_FOLDS = KFold(_FOLD_COUNT, shuffle=True, random_state=0)
_PROBE_ALPHAS = np.logspace(-2, 2, 9)


def load_feature_norms() -> Benchmark:
    """Load the F1 of a linear SVM for each McRae feature, averaged by category of feature."""
    words = read_words(locate_dataset("mcrae-words"))
    features = [line.split(",") for line in read_words(locate_dataset("mcrae-features"))]

    def score_feature_norms(context: EvaluationContext) -> Scores:
        vectors, is_known = context.get_vectors(words)
        classifier = LinearSVC(class_weight="balanced", random_state=0, max_iter=10_000)
        scorer = make_scorer(f1_score, zero_division=0)
        scores_by_category = collections.defaultdict(list)
        for _name, category, *flags in features:
            labels = np.array(flags, int)[is_known]
            if np.bincount(labels, minlength=2).min() >= _FOLD_COUNT:
                fold_scores = cross_val_score(classifier, vectors[is_known], labels, cv=_ZABLOCKI_FOLDS, scoring=scorer)
                scores_by_category[category].append(np.nanmean(fold_scores))
        categories = {category: float(np.mean(scores)) for category, scores in sorted(scores_by_category.items())}
        return Scores(f1=compute_mean(categories.values()), categories=categories) | count_coverage(is_known, "words")

    return score_feature_norms


def load_concreteness() -> Benchmark:
    """Load the R² of RBF support vector regression for concreteness ratings.

    With the author's `gamma="auto"` it depends on the vectors' norm, so `gamma="scale"` is reported too.
    """
    words, ratings = zip(*read_ratings(locate_dataset("concreteness")), strict=True)

    def score_concreteness(context: EvaluationContext) -> Scores:
        vectors, is_known = context.get_vectors(words)
        scores = Scores(r2=None) | count_coverage(is_known, "words")
        if is_known.sum() >= _MIN_WORDS:
            vectors = vectors[is_known]
            targets = np.array(ratings)[is_known]
            scores["r2"], scores["scale_invariant_r2"] = (
                float(cross_val_score(SVR(kernel="rbf", gamma=gamma), vectors, targets, cv=_ZABLOCKI_FOLDS).mean())
                for gamma in ("auto", "scale")
            )
            scores["mean_norm"] = float(np.linalg.norm(vectors, axis=1).mean())
        return scores

    return score_concreteness


def load_probe(dataset: str, target_count: int) -> Benchmark:
    """Load the cross-validated R² of ridge regression from a word's unit vector to the next `target_count` columns."""
    # A homonym keeps one row, its last, so that no word is in both a training fold and a test fold.
    targets_by_word = {word: cells[:target_count] for word, *cells in read_dataset_rows(dataset)}
    targets = np.array(list(targets_by_word.values()), float)

    def score_probe(context: EvaluationContext) -> Scores:
        vectors, is_known = context.get_unit_vectors(list(targets_by_word))
        scores = Scores(r2=None) | count_coverage(is_known, "words")
        if is_known.sum() >= _MIN_WORDS:
            regressor = RidgeCV(_PROBE_ALPHAS)
            predictions = cross_val_predict(regressor, vectors[is_known], targets[is_known], cv=_PROBE_FOLDS)
            scores["r2"] = float(r2_score(targets[is_known], predictions, multioutput="variance_weighted"))
        return scores

    return score_probe
