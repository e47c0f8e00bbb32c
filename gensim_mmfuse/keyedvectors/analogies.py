"""gensim's analogy evaluation, answered in one batch."""

import logging
import os
from typing import TypedDict

import numpy as np
import smart_open

from gensim_mmfuse.keyedvectors.neighbors import NeighborsMixin
from gensim_mmfuse.utils.types import FilePath
from mmfuse_kernels.linalg.pooling import sum_segments

logger = logging.getLogger(__name__)

type Question = tuple[str, ...]  # (a, b, c, expected): a is to b as c is to expected

_CANDIDATE_COUNT = 5  # that gensim examines for one that is not a question word in another letter case


class SectionReport(TypedDict):
    """The questions of one section, by whether the model answered them correctly."""

    section: str
    correct: list[Question]
    incorrect: list[Question]


def _read_sections(path: FilePath, to_upper: bool) -> list[tuple[str, list[Question]]]:
    sections: list[tuple[str, list[Question]]] = []
    with smart_open.open(os.fspath(path), encoding="utf-8-sig", newline=None) as lines:
        for line_number, line in enumerate(lines, 1):
            if line.startswith(": "):
                sections.append((line.lstrip(": ").strip(), []))
            elif not sections:
                raise ValueError(f"{path}, line {line_number}: missing section header, such as ': capitals'")
            elif len(words := (line.upper() if to_upper else line).split()) == 4:
                sections[-1][1].append(tuple(words))
            else:
                logger.info("%s, line %d: skipped, as it does not have four words", path, line_number)
    return sections


class AnalogiesMixin(NeighborsMixin):
    """The analogy evaluation."""

    def evaluate_word_analogies(
        self,
        analogies: FilePath,
        restrict_vocab: int = 300000,
        case_insensitive: bool = True,
        dummy4unknown: bool = False,
        similarity_function: str = "most_similar",
    ) -> tuple[float, list[SectionReport]]:
        """Compute the accuracy on a file of analogies, as in gensim.

        Parameters
        ----------
        analogies : path
            Four words a line, in sections that start with a line such as ": capitals".
        restrict_vocab : int, default=300000
            Use only this many leading rows.
        case_insensitive : bool, default=True
            Whether words are compared in upper case.
        dummy4unknown : bool, default=False
            Whether a question with an unknown word counts as incorrect instead of being skipped.
        similarity_function : str, default="most_similar"
            Ignored, as in gensim 4.4.

        Returns
        -------
        accuracy : float
            Over all sections.
        sections : list of dict
            Each section's "correct" and "incorrect" questions, and then the total's.
        """
        sections = _read_sections(analogies, case_insensitive)
        words = self.index_to_key[:restrict_vocab]
        if case_insensitive:
            words = list(map(str.upper, words))
        word_to_row = dict(zip(reversed(words), range(len(words) - 1, -1, -1), strict=True))  # the first spelling wins
        all_questions = [question for _, questions in sections for question in questions]
        known_questions = list(filter(set(word_to_row).issuperset, all_questions))
        is_correct = dict(zip(known_questions, self._check_answers(known_questions, words, word_to_row), strict=True))
        unknown_count = len(all_questions) - len(known_questions)
        logger.info("%d of %d analogies have an unknown word", unknown_count, len(all_questions))

        reports = []
        for name, questions in [*sections, ("Total accuracy", all_questions)]:
            report = SectionReport(section=name, correct=[], incorrect=[])
            for question in questions:
                if question in is_correct or dummy4unknown:
                    report["correct" if is_correct.get(question) else "incorrect"].append(question)
            accuracy = self._log_evaluate_word_analogies(report)
            reports.append(report)
        return accuracy, reports

    def _check_answers(self, questions: list[Question], words: list[str], word_to_row: dict[str, int]) -> list[bool]:
        if not questions:
            return []
        term_rows = np.array([(word_to_row[b], word_to_row[c], word_to_row[a]) for a, b, c, _ in questions])
        weights = np.tile([1.0, 1.0, -1.0], len(questions))
        vectors = np.zeros((len(questions), len(self._matrix.columns)))
        offsets = np.arange(0, term_rows.size + 1, 3)
        sum_segments(self._matrix.data, 0, term_rows.ravel(), offsets, weights, True, 0.0, vectors)
        _, rankings = self.search(vectors, 1 + 3, restrict_vocab=len(words))
        results = []
        for question, vector, own_rows, ranking in zip(
            questions, vectors, term_rows.tolist(), rankings.tolist(), strict=True
        ):
            candidates = [words[row] for row in ranking if row not in own_rows]
            if candidates and candidates[0] in question[:3]:  # rare, so the longer list is searched only then
                ranking = self.search(vector, _CANDIDATE_COUNT + 3, restrict_vocab=len(words))[1][0].tolist()
                candidates = [words[row] for row in ranking if row not in own_rows][:_CANDIDATE_COUNT]
                candidates = [word for word in candidates if word not in question[:3]] or candidates[-1:]
            results.append(bool(candidates) and candidates[0] == question[3])
        return results
