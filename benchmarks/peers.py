"""Search libraries other than gensim, each at its fastest setting that returns the exact answers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import faiss
import numpy as np
import turbovec

from gensim_mmfuse.utils.types import Float32Array, IntArray

TOPN = 10
_CANDIDATE_COUNTS = 10, 15, 20, 30, 50, 100, 200, 400, 1000
_TRAINING_ROW_COUNT = 20_000

type CandidateSearch = Callable[[Float32Array, int], IntArray]


class Peer(NamedTuple):
    name: str
    search: Callable[[Float32Array], Float32Array]  # the TOPN best scores of each query
    recall: float


def compute_recall(scores: Float32Array, expected_scores: Float32Array) -> float:
    """Compute the fraction of results that are among the best, up to ties."""
    return float(np.mean(scores >= expected_scores[:, -1:] - 2e-6))


def build_flat_index(units: Float32Array) -> faiss.Index:
    index = faiss.IndexFlatIP(units.shape[1])
    index.add(units)
    return index


def _sample_rows(units: Float32Array) -> Float32Array:
    return units[np.random.default_rng(0).permutation(len(units))[:_TRAINING_ROW_COUNT]]


def _build_panorama(units: Float32Array) -> Callable[[Float32Array], Float32Array]:
    """Index the rows on their principal axes, where the partial products prune best."""
    sample = _sample_rows(units)
    axes = np.ascontiguousarray(np.linalg.eigh((sample.T @ sample).astype(float))[1][:, ::-1], np.float32)
    transform = faiss.LinearTransform(*axes.shape, False)
    faiss.copy_array_to_vector(axes.T.ravel(), transform.A)
    transform.is_trained = True
    index = faiss.IndexPreTransform(transform, faiss.IndexFlatIPPanorama(len(axes), 8))
    index.add(units)
    return lambda queries: index.search(queries, TOPN)[0]


def _build_faiss(index: faiss.Index, units: Float32Array) -> CandidateSearch:
    index.train(_sample_rows(units))
    index.add(units)
    return lambda queries, count: index.search(queries, count)[1]


def _build_turbovec(units: Float32Array, bit_count: int) -> CandidateSearch:
    def pad_columns(rows: Float32Array) -> Float32Array:
        padded = np.zeros((len(rows), -(-rows.shape[1] // 8) * 8), np.float32)
        padded[:, : rows.shape[1]] = rows
        return padded

    sample = pad_columns(_sample_rows(units))
    index = turbovec.TurboQuantIndex(sample.shape[1], bit_count)
    index.calibrate(sample)
    index.add(pad_columns(units))
    index.prepare()
    return lambda queries, count: index.search(pad_columns(queries), count)[1]


def _search_and_rescore(
    units: Float32Array, find_candidates: CandidateSearch, count: int, queries: Float32Array
) -> Float32Array:
    rows = np.ascontiguousarray(find_candidates(queries, count), np.int64)
    scores = np.empty(rows.shape, np.float32)
    faiss.fvec_inner_products_by_idx(*map(faiss.swig_ptr, (scores, queries, units, rows)), units.shape[1], *rows.shape)
    return np.sort(scores)[:, : -TOPN - 1 : -1]


def iter_peers(units: Float32Array, queries: Float32Array, expected_scores: Float32Array) -> Iterator[Peer]:
    """Build each peer on the normalized rows. An approximate one rescores the fewest candidates that miss nothing."""
    panorama = _build_panorama(units)
    yield Peer("faiss Panorama", panorama, compute_recall(panorama(queries), expected_scores))
    dim = units.shape[1]
    metric = faiss.METRIC_INNER_PRODUCT
    builders = {
        "faiss fast scan, 4 bits": partial(
            _build_faiss, faiss.IndexSQFastScan(dim, faiss.ScalarQuantizer.QT_4bit, metric)
        ),
        **{
            f"faiss RaBitQ, {bit_count} bits": partial(
                _build_faiss, faiss.IndexRaBitQFastScan(dim, metric, 32, bit_count)
            )
            for bit_count in (2, 4)
        },
        **{f"turbovec, {bit_count} bits": partial(_build_turbovec, bit_count=bit_count) for bit_count in (2, 4)},
    }
    for name, build in builders.items():
        find_candidates = build(units)
        for count in _CANDIDATE_COUNTS:
            search = partial(_search_and_rescore, units, find_candidates, count)
            if (recall := compute_recall(search(queries), expected_scores)) == 1:
                break
        yield Peer(f"{name}, {count} rescored", search, recall)
