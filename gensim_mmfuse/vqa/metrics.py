"""Answer normalization and accuracy, by the rules of the official VQA evaluation (Antol et al. 2015)."""

import functools
import re
import statistics
import unicodedata
from collections.abc import Iterable, Sequence

from gensim_mmfuse.vqa.questions import Question

_FULL_CREDIT_COUNT = 3  # annotators who must give an answer for an accuracy of 1
_PUNCTUATION = frozenset(';/[]"{}()=+\\_-><@`,?!')
_DIGIT_GROUP_SEPARATOR = re.compile(r"\d,\d")
_NON_DECIMAL_PERIOD = re.compile(r"\.(?!\d)")
_ARTICLES = ("a", "an", "the")
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")

# The contractions that the evaluation restores when one apostrophe is missing: the stems for each suffix.
_CONTRACTION_STEMS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it somebody someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "": "ma'am o'clock y'all 'twas 'ow's'at",
}
_CONTRACTIONS = [stem + suffix for suffix, stems in _CONTRACTION_STEMS.items() for stem in stems.split()]
_REPLACEMENTS = {
    "none": "0",
    **{word: str(value) for value, word in enumerate(_NUMBER_WORDS)},
    **{word[: mark.start()] + word[mark.end() :]: word for word in _CONTRACTIONS for mark in re.finditer("'", word)},
}


@functools.lru_cache(1 << 16)
def normalize_answer(answer: str) -> str:
    """Return `answer` in lower case, without punctuation or articles, and with digits for numbers up to ten.

    Apostrophes, colons, decimal points, symbols such as $ and %, and combining marks are kept. An answer that has
    nothing else, such as the letter "a", is only lower-cased.
    """
    text = unicodedata.normalize("NFC", " ".join(answer.lower().split()))
    has_digit_groups = _DIGIT_GROUP_SEPARATOR.search(text)
    replacements = {
        ord(mark): "" if has_digit_groups or f"{mark} " in text or f" {mark}" in text else " "
        for mark in _PUNCTUATION.intersection(text)
    }
    words = _NON_DECIMAL_PERIOD.sub("", text.translate(replacements)).split()
    return " ".join(_REPLACEMENTS.get(word, word) for word in words if word not in _ARTICLES) or text


def compute_vqa_accuracy(prediction: str, answers: Sequence[str]) -> float:
    """Score `prediction` against the reference `answers`, after normalizing both.

    With one reference, the score is 1 or 0. With several, it is min(matches / 3, 1), averaged over the subsets that
    omit one reference.
    """
    match_count = list(map(normalize_answer, answers)).count(normalize_answer(prediction))
    if len(answers) == 1:
        return match_count
    without_match, without_other = (min(count / _FULL_CREDIT_COUNT, 1) for count in (match_count - 1, match_count))
    return (match_count * without_match + (len(answers) - match_count) * without_other) / len(answers)


def compute_mean_accuracy(predictions: Iterable[str], questions: Sequence[Question]) -> float:
    """Return the mean of `compute_vqa_accuracy`, for one prediction for each of `questions`."""
    pairs = zip(predictions, questions, strict=True)
    return statistics.fmean(compute_vqa_accuracy(prediction, question.answers) for prediction, question in pairs)
