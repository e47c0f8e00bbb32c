"""Converting questions and answers to token ids, and selecting the word vectors that a model stores."""

import array
import itertools
import logging
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.utils.vocabulary import Vocabulary
from gensim_mmfuse.vqa.questions import Question

logger = logging.getLogger(__name__)

PADDING_ID = 0
MAX_QUESTION_WORDS = 200
FREQUENT_WORD_COUNT = 30_000  # stored besides the training words, for later questions


class Tokenizer:
    """Maps text to token ids. The id of `words[i]` is `i + 1`.

    Parameters
    ----------
    words : list of str
        The vocabulary.
    lowercase : bool, default=False
        Lower-case the text and split it at every hyphen and apostrophe, as format version 1 was trained. Otherwise,
        words are matched by `Vocabulary`.
    """

    def __init__(self, words: list[str], *, lowercase: bool = False) -> None:
        self.words = words
        self.lowercase = lowercase
        self._vocabulary = Vocabulary({word: token_id for token_id, word in enumerate(words, PADDING_ID + 1)})

    def _find_ids(self, text: str) -> list[int]:
        """Return the id of each word of `text`, or -1."""
        if not self.lowercase:
            return self._vocabulary.find_text_rows(text)
        words = self._vocabulary.split_text(text.lower(), compounds=False)
        return [self._vocabulary.key_to_index.get(word, -1) for word in words]

    def encode_answers(self, answers: Iterable[str]) -> Tensor:
        """Return the padded ids of each answer's known words. An underscore separates words."""
        return _pad_ids([self._find_ids(answer.replace("_", " "))[:MAX_QUESTION_WORDS] for answer in answers])

    def encode_questions(self, questions: Sequence[Question], *, allow_unknown: bool = False) -> Tensor:
        """Return the padded ids of each question's known words.

        A question with no known word raises `ValueError`, or logs a warning if `allow_unknown` is true.
        """
        sequences = []
        errors = []
        for question in questions:
            token_ids = array.array("i", self._find_ids(question.text))
            if len(token_ids) > MAX_QUESTION_WORDS:
                raise ValueError(f"{question.location}: the question is over {MAX_QUESTION_WORDS} words")
            if not token_ids:
                errors.append(f"{question.location}: the question is empty")
            elif max(token_ids) < 0:
                errors.append(f"{question.location}: the word vectors contain no word of {question.text!r}")
            sequences.append(token_ids)
        if errors and not allow_unknown:
            raise ValueError(errors[0])
        if errors:
            logger.warning("%d questions are answered from the image alone. The first is %s", len(errors), errors[0])
        return _pad_ids(sequences)


def _pad_ids(sequences: Sequence[Sequence[int]]) -> Tensor:
    """Return the non-negative ids of each sequence as a padded row."""
    padded = np.full((len(sequences), max(1, *map(len, sequences))), PADDING_ID, np.int32)
    for row, sequence in zip(padded, sequences, strict=True):
        known_ids = [token_id for token_id in sequence if token_id >= 0]
        row[: len(known_ids)] = known_ids
    return torch.from_numpy(padded)


def select_word_vectors(model: MultimodalKeyedVectors, questions: Sequence[Question]) -> tuple[Tokenizer, Tensor]:
    """Select the words of `questions` and their answers, and the most frequent words of `model`.

    Returns
    -------
    tokenizer : Tokenizer
        For the selected words.
    vectors : Tensor of shape (word_count + 1, dim)
        float16, indexed by token id. The rows are centered, and the columns have about unit variance.
    """
    vocabulary = Vocabulary(model.key_to_index)
    answers = {answer.replace("_", " ") for question in questions for answer in question.answers}
    texts = itertools.chain({question.text for question in questions}, answers)
    training_rows = {row for text in texts for row in vocabulary.find_text_rows(text)} - {-1}
    # Without a vector of its own, "What" matches the "what" that the model was trained on.
    training_words = {str(model.index_to_key[row]).lower() for row in training_rows}
    frequent_keys = model.index_to_key[:FREQUENT_WORD_COUNT]
    frequent_rows = {row for row, key in enumerate(frequent_keys) if str(key).lower() not in training_words}
    rows = np.array(sorted(training_rows | frequent_rows), np.int64)
    vectors = normalize_rows(model.readonly_vectors[rows])
    vectors = np.pad((vectors - vectors.mean(axis=0)) * vectors.shape[1] ** 0.5, [(1, 0), (0, 0)])
    return Tokenizer([str(model.index_to_key[row]) for row in rows]), torch.from_numpy(vectors).half()
