"""Vectors for unknown words: `infer_vectors`, and loading fastText's n-grams."""

import time
from collections.abc import Iterator

import numpy as np
from gensim.models import FastText
from gensim.models.fasttext import load_facebook_vectors, save_facebook_model
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.inputs import BenchmarkInputs, sample_words
from benchmarks.timing import Result, assert_same_values, format_duration, time_implementations
from gensim_mmfuse import MultimodalKeyedVectors, load_vectors

_WORD_COUNT = 1000


def _measure_setup(model: MultimodalKeyedVectors) -> float:
    fresh_model = MultimodalKeyedVectors.from_arrays(model.index_to_key, model.readonly_vectors)
    start = time.perf_counter()
    fresh_model.infer_vectors(["qzunknownest"])
    return time.perf_counter() - start


def time_inference(inputs: BenchmarkInputs) -> Iterator[Result]:
    model = inputs.text
    misspelled = (word[:3] + word[2:] + "s" for word in sample_words(model, 5 * _WORD_COUNT))
    words = [word for word in misspelled if word not in model][:_WORD_COUNT]

    start = time.perf_counter()
    tf_idf = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), dtype=np.float32)
    postings = tf_idf.fit_transform(model.index_to_key).T.tocsr()
    peer_seconds = time.perf_counter() - start
    yield Result("set-up of `infer_vectors`", "scikit-learn", [_measure_setup(model)], [peer_seconds])

    def average_nearest_keys(words: list[str]) -> np.ndarray:
        rows = [scores.indices[np.argsort(scores.data)[-10:]] for scores in tf_idf.transform(words) @ postings]
        return np.array([model.readonly_vectors[nearest].sum(axis=0) for nearest in rows])

    def check_shape(actual: np.ndarray, expected: np.ndarray) -> None:
        assert actual.shape == expected.shape and actual.any(axis=1).mean() > 0.95

    peers = {"scikit-learn": average_nearest_keys}
    work = f"`infer_vectors` of {len(words):,} unknown words"
    result = time_implementations(work, model.infer_vectors, peers, [words] * 3, check_shape)
    result.note = f"{format_duration(np.mean(result.seconds) / len(words))} a word"
    yield result


def time_fasttext_loading(
    inputs: BenchmarkInputs, word_count: int = 100_000, bucket: int = 500_000
) -> Iterator[Result]:
    keys = inputs.text.index_to_key[:word_count]
    trainer = FastText(vector_size=100, min_count=1, bucket=bucket)
    trainer.build_vocab([keys])
    path = str(inputs.workspace / "fasttext.bin")
    save_facebook_model(trainer, path)
    del trainer
    words = [*keys[:100], "qzunknownest"]
    peers = {"gensim": lambda path: load_facebook_vectors(path)[words]}
    work = f"load a fastText .bin of {len(keys):,} words and {bucket:,} buckets"
    yield time_implementations(work, lambda path: load_vectors(path)[words], peers, [path] * 3, assert_same_values)
