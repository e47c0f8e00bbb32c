"""Random edits, interrupts and queries, compared with gensim in float64 with fresh norms."""

import copy
import ctypes
import pickle
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.search import matrix_buffer
from gensim_mmfuse.search.file_tracker import FileTracker
from gensim_mmfuse.search.index import ColumnIndex
from gensim_mmfuse.search.matrix_buffer import MatrixBuffer
from gensim_mmfuse.search.page_tracker import PageTracker, is_page_tracking_available
from mmfuse_kernels.search import scan
from tests.helpers import call_with_interrupt
from tests.reference import assert_same_ranking

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
ROW_COUNT = 1500
vector_types = st.sampled_from(["random", "random", "duplicate", "scaled", "zero", "nan", "huge", "tiny"])


class EditMachine(RuleBasedStateMachine):
    """`keys` and `rows` are the expected content of `model`. `held_view` is a reversed view of its matrix."""

    @initialize(
        seed=st.integers(0, 999), dim=st.sampled_from([2, 7, 33, 133]), dtype=st.sampled_from(["f2", "f4", "f8"])
    )
    def create_model(self, seed, dim, dtype):
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.directory = tempfile.TemporaryDirectory()
        self.path = Path(self.directory.name, "model.kv")
        self.rows = self.rng.standard_normal((ROW_COUNT, dim)).astype(dtype)
        self.keys = [f"w{row}" for row in range(ROW_COUNT)]
        self.added_count = 0
        self.held_view = None
        self.model = MultimodalKeyedVectors(dim, dtype=self.dtype)
        self.model.add_vectors(self.keys, self.rows)
        self.query_vector = self.rows[0].copy()

    def teardown(self):
        self.directory.cleanup()

    def sample_row(self):
        return int(self.rng.integers(len(self.keys)))

    def sample_vector(self, vector_type):
        vector = self.rng.standard_normal(self.rows.shape[1])
        extreme = 1e3 if self.dtype == "f2" else 1e30
        if vector_type == "random":
            self.query_vector = vector  # the next query must find this edit
        if vector_type in ("duplicate", "scaled"):
            vector = self.query_vector
        factor = {"scaled": 2, "zero": 0, "nan": np.nan, "huge": extreme, "tiny": 1 / extreme}.get(vector_type, 1)
        return np.asarray(vector * factor, self.dtype)

    def select_rows(self, rows):
        self.keys = [self.keys[row] for row in rows]
        self.rows = self.rows[rows]
        self.held_view = None

    @rule(vector_type=vector_types, count=st.sampled_from([1, 1, 40]))
    def add_keys(self, vector_type, count):
        keys = [f"new{self.added_count + index}" for index in range(count)]
        vectors = [self.sample_vector(vector_type) for _ in range(count)]
        self.model.add_vectors(keys, vectors) if count > 1 else self.model.add_vector(keys[0], vectors[0])
        self.keys = self.keys + keys
        self.rows = np.vstack([self.rows, vectors])
        self.added_count += count
        self.held_view = None

    @rule(vector_type=vector_types, method=st.sampled_from(["item", "raw", "out", "copy", "assign"]))
    def overwrite_row(self, vector_type, method):
        row = self.sample_row()
        self.rows[row] = vector = self.sample_vector(vector_type)
        if method == "item":
            self.model[self.keys[row]] = vector
            self.held_view = None
        elif method == "raw":
            self.model.vectors[row] = vector
        elif method == "out":
            np.copyto(self.model.vectors, self.rows)
        elif method == "copy":
            copy.copy(self.model).vectors[row] = vector
        else:
            self.model.vectors = self.rows.copy()
            self.held_view = None

    @rule(vector_type=vector_types)
    def write_through_held_view(self, vector_type):
        if self.held_view is None:
            self.held_view = self.model.vectors[::-1]
            self.model.most_similar(self.keys[0])
        row = self.sample_row()
        self.rows[row] = self.held_view[-1 - row] = self.sample_vector(vector_type)

    @rule()
    def release_held_view(self):
        self.held_view = None

    @rule(vector_type=vector_types)
    def write_through_pointer(self, vector_type):
        row = self.sample_row()
        self.rows[row] = vector = self.sample_vector(vector_type)
        ctypes.memmove(self.model[self.keys[row]].ctypes.data, vector.ctypes.data, vector.nbytes)
        self.model.fill_norms(force=True)

    @rule(vector_type=vector_types)
    def write_through_other_mapping(self, vector_type):
        self.reload_model("c")
        self.model.most_similar(self.keys[0])
        writer = MultimodalKeyedVectors.load(self.path, mmap="r+")
        row = self.sample_row()
        self.rows[row] = writer.vectors[row] = self.sample_vector(vector_type)

    @rule(vector_type=vector_types, event_index=st.integers(0, 120))
    def interrupt_query_after_write(self, vector_type, event_index):
        self.overwrite_row(vector_type, "raw")
        call_with_interrupt(lambda: self.model.most_similar(self.keys[0]), event_index)

    @rule(vector_type=vector_types, event_index=st.integers(0, 120))
    def interrupt_query_after_addition(self, vector_type, event_index):
        self.add_keys(vector_type, 40)
        call_with_interrupt(lambda: self.model.most_similar(self.keys[0]), event_index)

    @rule()
    def normalize_rows(self):
        self.model.unit_normalize_all()
        expected = self.rows / np.linalg.norm(self.rows.astype(float), axis=1, keepdims=True)
        self.rows = np.array([self.model[key] for key in self.keys])
        np.testing.assert_allclose(self.rows, expected, atol=1e-3 if self.dtype == "f2" else 1e-6)

    @rule()
    def sort_keys(self):
        counts = self.model.expandos["count"] = self.rng.permutation(len(self.keys))
        self.model.sort_by_descending_frequency()
        self.select_rows(np.argsort(-counts))

    @rule()
    def remove_keys(self):
        removed_rows = {self.sample_row() for _ in range(20)}
        self.model.remove_keys(self.keys[row] for row in removed_rows)
        self.select_rows([row for row in range(len(self.keys)) if row not in removed_rows])

    @rule(method=st.sampled_from([None, "c", "pickle", "deepcopy"]))
    def reload_model(self, method):
        if method == "pickle":
            self.model = pickle.loads(pickle.dumps(self.model, 5))
        elif method == "deepcopy":
            self.model = copy.deepcopy(self.model)
        else:
            self.model.save(self.path)
            self.model = MultimodalKeyedVectors.load(self.path, mmap=method)
        self.held_view = None

    @invariant()
    def check_queries(self):
        gensim_model = KeyedVectors(self.rows.shape[1], dtype=float)
        gensim_model.add_vectors(self.keys, self.rows)
        assert self.model.index_to_key == self.keys
        key_a = self.keys[self.sample_row()]
        key_b = self.keys[self.sample_row()]
        start = int(self.rng.integers(100))
        stop = len(self.keys) - start
        topn = int(self.rng.choice([1, 10, 60, 5000]))
        clipped_query = {"positive": [(key_a, 2.0)], "negative": [key_b], "clip_start": start, "clip_end": 1000}
        for query, rows, excluded_keys in [
            ({"positive": [self.query_vector.astype(float)]}, slice(None), []),
            ({"positive": [key_a], "restrict_vocab": stop}, slice(stop), [key_a]),
            (clipped_query, slice(start, 1000), [key_a, key_b]),
        ]:
            with warnings.catch_warnings(action="ignore"):
                scores = gensim_model.most_similar(**query, topn=None)
            np.testing.assert_allclose(self.model.most_similar(**query, topn=None), scores, atol=1e-6, rtol=0)
            indices = [index for index, key in enumerate(self.keys[rows]) if key not in excluded_keys]
            actual = self.model.most_similar(**query, topn=topn)
            assert_same_ranking(actual, scores[indices], np.array(self.keys[rows])[indices], topn)
            order = [(-np.nan_to_num(score, nan=-9), self.model.key_to_index[key]) for key, score in actual[:60]]
            assert order == sorted(order)


@pytest.fixture(autouse=True)
def track_pages_of_small_matrices(monkeypatch):
    monkeypatch.setattr(matrix_buffer, "MIN_PAGE_TRACKING_BYTES", 1 << 15)


def run_machine():
    config = settings(max_examples=40, stateful_step_count=20, phases=[Phase.generate], report_multiple_bugs=False)
    run_state_machine_as_test(EditMachine, settings=config)


def test_queries_match_gensim_after_random_edits(write_tracking):
    run_machine()


@pytest.mark.parametrize("search_path", ["brute force"], indirect=True)
def test_queries_without_index_match_gensim_after_random_edits(search_path):
    run_machine()


def test_machine_detects_wrong_error_bound(monkeypatch):
    monkeypatch.setattr(scan, "compute_quantile", lambda _: -1.0)
    monkeypatch.setattr(scan, "_thread_state", threading.local())
    with pytest.raises(AssertionError):
        run_machine()


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (MatrixBuffer, "is_exported", lambda self: False),
        (MatrixBuffer, "export_array", lambda self: self.array[: len(self.view)]),
        (MultimodalKeyedVectors, "fill_norms", lambda self, force=False: None),
        (ColumnIndex, "mark_edited", lambda self, rows: self.edited_groups.add(0)),
        (FileTracker, "poll_version", lambda self: 0),
        (PageTracker, "get_written_ranges", lambda self, since_version: np.empty((0, 2), np.int64)),
    ],
)
def test_machine_detects_missing_invalidation(monkeypatch, owner, name, replacement):
    if owner is PageTracker and not is_page_tracking_available():
        pytest.skip("needs userfaultfd and Linux 6.7")
    monkeypatch.setattr(owner, name, replacement)
    with pytest.raises(AssertionError):
        run_machine()
