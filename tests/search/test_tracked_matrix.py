"""The index and the norms follow every kind of write, and check no more rows than necessary."""

import copy
import ctypes
import itertools
import mmap
import os
import pickle
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from gensim.models import Word2Vec
from gensim.models.callbacks import CallbackAny2Vec

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors
from gensim_mmfuse.search import file_tracker, locking, page_tracker
from gensim_mmfuse.search.index import ColumnIndex
from gensim_mmfuse.search.tracked_matrix import TrackedMatrix
from tests.helpers import build_model, call_with_interrupt, make_gaussian_rows, run_in_forked_child, run_python

ROW_COUNT = 4000
DIM = 50  # rows straddle page boundaries
requires_page_tracking = pytest.mark.skipif(
    not page_tracker.is_page_tracking_available(), reason="needs userfaultfd and Linux 6.7"
)


def get_index_hashes(matrix):
    return matrix.index(matrix.columns).hashes


def assert_current(matrix):
    """Compare the index with one that is built from a copy of the rows, and the norms with NumPy's."""
    expected = get_index_hashes(TrackedMatrix(matrix.view.copy()))
    np.testing.assert_array_equal(get_index_hashes(matrix)[: len(expected)], expected)
    matrix.refresh_norms()
    np.testing.assert_allclose(matrix.norms(), np.linalg.norm(matrix.view, axis=1), rtol=1e-5)


@pytest.fixture
def matrix(write_tracking):
    matrix = TrackedMatrix(make_gaussian_rows(ROW_COUNT, DIM))
    assert_current(matrix)
    return matrix


@pytest.fixture
def count_checked_groups(monkeypatch):
    """Return a function that updates a matrix's index and returns the number of groups that it hashed."""
    counts = []
    update = ColumnIndex.update

    def record_update(self, rows, *, check_all):
        counts.append(np.inf if check_all else len(self.edited_groups))
        update(self, rows, check_all=check_all)

    def count_groups(matrix):
        counts.clear()
        matrix.index(matrix.columns)
        return sum(counts)

    monkeypatch.setattr(ColumnIndex, "update", record_update)
    return count_groups


@pytest.fixture
def exact_timestamps(monkeypatch):
    """Trust a modification time at once. `save_rows` sets it far enough back for any later write to change it."""
    monkeypatch.setattr(file_tracker, "_TIMESTAMP_RESOLUTION_NS", 0)


def save_rows(path):
    np.save(path, make_gaussian_rows(ROW_COUNT, DIM))
    os.utime(path, ns=(10**18 + 1, 10**18 + 1))
    return path


def allocate_in_private_mapping(rows):
    array = np.frombuffer(mmap.mmap(-1, rows.nbytes, mmap.MAP_PRIVATE), rows.dtype).reshape(rows.shape)
    array[:] = rows
    return array


ALLOCATORS = {
    "ndarray": np.copy,
    "unpickled": lambda rows: pickle.loads(pickle.dumps(rows, 4)),
    "slice": lambda rows: np.vstack([rows, rows])[7 : 7 + len(rows)],
    "columns": lambda rows: np.hstack([rows, rows])[:, 3 : 3 + DIM],
    "bytearray": lambda rows: np.frombuffer(bytearray(rows), rows.dtype).reshape(rows.shape),
    "mapping": allocate_in_private_mapping,
}


@pytest.mark.usefixtures("write_tracking")
@pytest.mark.parametrize("allocate", [*ALLOCATORS.values(), np.asfortranarray], ids=[*ALLOCATORS, "fortran"])
@pytest.mark.slow
def test_index_follows_writes_to_held_array(allocate):
    matrix = TrackedMatrix(allocate(make_gaussian_rows(ROW_COUNT, DIM)))
    array = matrix.export_array()
    assert_current(matrix)
    for rows, column in itertools.product([0, 1, 20, 21, 2047, -1, slice(None, None, 41), slice(None)], [0, -1]):
        array[rows, column] += 1
        assert_current(matrix)
    array[77] += 1
    del array
    assert_current(matrix)


@requires_page_tracking
@pytest.mark.parametrize("allocate", ALLOCATORS.values(), ids=ALLOCATORS)
def test_index_checks_only_written_pages(allocate, count_checked_groups):
    matrix = TrackedMatrix(allocate(make_gaussian_rows(ROW_COUNT, DIM)))
    assert count_checked_groups(matrix) == np.inf
    assert matrix.export_array().shape == (ROW_COUNT, DIM)
    assert count_checked_groups(matrix) == 0
    array = matrix.export_array()
    assert count_checked_groups(matrix) == 0
    array[2000, 0] += 1
    assert 1 <= count_checked_groups(matrix) <= 2 + mmap.PAGESIZE // (8 * array[0].nbytes)
    assert count_checked_groups(matrix) == 0


@requires_page_tracking
@pytest.mark.usefixtures("exact_timestamps")
@pytest.mark.parametrize("origin", [None, "r", "c", "r+", "word2vec", "add_vector", "copy", "deepcopy", "pickle"])
def test_held_model_checks_no_rows(origin, count_checked_groups, tmp_path):
    model = original = build_model(MultimodalKeyedVectors, make_gaussian_rows(ROW_COUNT, DIM))
    count_checked_groups(original._matrix)
    if origin == "word2vec":
        model.save_word2vec_format(tmp_path / "model", binary=True)
        model = MultimodalKeyedVectors.load_word2vec_format(tmp_path / "model", binary=True)
    elif origin == "add_vector":
        model.add_vector("otter", model["w1"] + 1)
    elif origin in ("copy", "deepcopy"):
        model = getattr(copy, origin)(model)
    elif origin == "pickle":
        model = pickle.loads(pickle.dumps(model, 5))
    else:
        model.save(tmp_path / "model")
        model = MultimodalKeyedVectors.load(tmp_path / "model", mmap=origin)
        if origin == "r+" and model._matrix._buffer._file_tracker._is_in_memory():
            pytest.skip("tmpfs cannot report other writers")
    count_checked_groups(model._matrix)
    vectors = model.vectors
    if origin == "add_vector":  # the first export reveals the page that the edit itself wrote, once
        assert count_checked_groups(model._matrix) <= 2 * mmap.PAGESIZE // (8 * 4 * DIM) + 2
    assert count_checked_groups(model._matrix) == 0
    assert vectors.shape[1] == DIM


@pytest.mark.usefixtures("write_tracking")
def test_stored_index_is_not_checked_until_write(count_checked_groups, tmp_path):
    build_model(MultimodalKeyedVectors, make_gaussian_rows(2 * ROW_COUNT, DIM)).save(tmp_path / "model")
    model = MultimodalKeyedVectors.load(tmp_path / "model")
    assert count_checked_groups(model._matrix) == 0
    model.vectors[2000] += 1
    assert_current(model._matrix)


@pytest.mark.usefixtures("write_tracking")
def test_index_follows_write_by_system_call(matrix, tmp_path):
    array = matrix.export_array()
    assert_current(matrix)
    make_gaussian_rows(100, DIM, seed=1).tofile(tmp_path / "rows")
    with (tmp_path / "rows").open("rb", buffering=0) as stream:
        assert stream.readinto(array[1000:1100]) == 100 * DIM * 4
    assert_current(matrix)


@pytest.mark.usefixtures("write_tracking")
@pytest.mark.parametrize("rows", [slice(None), slice(100, 3900)])
def test_matrices_over_same_memory_each_follow_write(matrix, rows):
    array = matrix.export_array()
    matrices = [matrix, TrackedMatrix(array[rows]), TrackedMatrix(np.asarray(array.data)[rows])]
    for row in 500, 1500, 2500:
        array[row] += 1
        for tracked in matrices:
            assert_current(tracked)


@pytest.mark.usefixtures("write_tracking")
def test_each_index_follows_write(matrix):
    array = matrix.export_array()
    columns = range(10, 30)
    matrix.index(columns)
    for row in 100, 3000:
        array[row] += 1
        assert_current(matrix)
    np.testing.assert_array_equal(matrix.index(columns).hashes, TrackedMatrix(array.copy()).index(columns).hashes)


@pytest.mark.usefixtures("write_tracking")
def test_index_follows_writes_on_both_sides_of_fork(matrix):
    array = matrix.export_array()
    assert_current(matrix)
    array[1000] += 1

    def write_and_check():
        for row in 2000, 3000:
            assert_current(matrix)
            array[row] += 1
        assert_current(matrix)

    run_in_forked_child(write_and_check)
    write_and_check()


def test_index_follows_write_to_shared_memory_by_child():
    array = np.frombuffer(mmap.mmap(-1, ROW_COUNT * DIM * 4), np.float32).reshape(ROW_COUNT, DIM)
    array[:] = make_gaussian_rows(ROW_COUNT, DIM)
    matrix = TrackedMatrix(array)
    assert_current(matrix)
    run_in_forked_child(lambda: array[2000].fill(1))
    assert (matrix.view[2000] == 1).all()
    assert_current(matrix)


@pytest.fixture(params=[None, "/dev/shm"], ids=["disk", "tmpfs"])
def matrix_path(request):
    if request.param and not os.access(request.param, os.W_OK):
        pytest.skip(f"needs {request.param}")
    with tempfile.TemporaryDirectory(dir=request.param) as directory:
        yield save_rows(Path(directory, "rows.npy"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems update the modification time late")
@pytest.mark.parametrize("mode", ["r", "c", "r+"])
@pytest.mark.parametrize("is_writer_first", [False, True])
def test_index_follows_repeated_writes_through_other_mapping(matrix_path, mode, is_writer_first):
    if is_writer_first:
        writer = np.load(matrix_path, "r+")
        writer[2000] = 1
    matrix = TrackedMatrix(np.load(matrix_path, mode))
    assert_current(matrix)
    if not is_writer_first:
        writer = np.load(matrix_path, "r+")
    for value in 2, 3, 4:
        writer[2000] = value
        os.utime(matrix_path, ns=(value, matrix_path.stat().st_mtime_ns - 10**9))  # as if a second had passed
        assert_current(matrix)
        writer[2000] = -value  # the page is already dirty
        assert_current(matrix)


@pytest.mark.parametrize("mode", ["r", "c", "r+"])
@pytest.mark.slow
def test_index_follows_write_by_other_process(matrix_path, mode):
    matrix = TrackedMatrix(np.load(matrix_path, mode))
    assert_current(matrix)
    run_python("import sys, numpy; numpy.load(sys.argv[1], 'r+')[2000] = 1", matrix_path)
    assert (matrix.view[2000] == 1).all()
    assert_current(matrix)


def test_index_follows_closed_writer_that_read_first(matrix_path):
    matrix = TrackedMatrix(np.load(matrix_path, "r"))
    assert_current(matrix)
    TrackedMatrix(np.load(matrix_path, "r+")).export_array()[2000] += 1
    assert_current(matrix)


@pytest.mark.usefixtures("write_tracking")
@pytest.mark.parametrize("mode", ["c", "r+"])
def test_index_follows_own_writes_to_mapped_file(matrix_path, mode):
    matrix = TrackedMatrix(np.load(matrix_path, mode))
    for row in 2000, 2000, 0:
        assert_current(matrix)
        matrix.export_array()[row] += 1
    assert_current(matrix)


@pytest.mark.usefixtures("write_tracking")
def test_fill_norms_with_force_detects_write_through_pointer():
    model = build_model(MultimodalKeyedVectors, make_gaussian_rows(ROW_COUNT, DIM))
    address = model["w2000"].ctypes.data
    assert_current(model._matrix)
    ctypes.c_float.from_address(address).value = 100
    model.fill_norms(force=True)
    assert_current(model._matrix)


@pytest.mark.usefixtures("write_tracking")
@pytest.mark.parametrize("dim", [16, 300])
@pytest.mark.slow
def test_epoch_callback_sees_current_index_and_norms(dim, tmp_path):
    sentences = [[f"w{row}" for row in rows] for rows in np.random.default_rng(0).integers(0, 500, (5000, 10))]
    (tmp_path / "corpus.txt").write_text("\n".join(map(" ".join, sentences)))
    trainer = Word2Vec(sentences[:1000], vector_size=dim, sg=1, sample=0, workers=1, epochs=1)
    trainer.wv = load_vectors(trainer.wv)
    trainer.wv.vectors_lockf = np.ones(1, np.float32)
    matrix = trainer.wv._matrix
    assert_current(matrix)
    epoch_ended = threading.Event()

    def query_repeatedly():
        while not epoch_ended.wait(0.001):
            matrix.index(matrix.columns)
            matrix.norms()

    class Callback(CallbackAny2Vec):
        def on_epoch_end(self, _):
            epoch_ended.set()
            thread.join()
            np.testing.assert_allclose(matrix.norms(), np.linalg.norm(matrix.view, axis=1), rtol=1e-5)
            assert_current(matrix)

    thread = threading.Thread(target=query_repeatedly, daemon=True)
    thread.start()
    trainer.train(corpus_file=str(tmp_path / "corpus.txt"), total_words=50_000, epochs=1, callbacks=[Callback()])
    assert epoch_ended.is_set()


@pytest.mark.slow
@pytest.mark.usefixtures("write_tracking")
@pytest.mark.parametrize("operation", ["build", "write", "grow", "edit"])
def test_index_is_current_after_interrupt_at_any_point(operation):
    rows = make_gaussian_rows(ROW_COUNT, DIM)
    for event_index in itertools.count():
        matrix = TrackedMatrix(rows.copy())
        array = matrix.export_array()
        if operation != "build":
            get_index_hashes(matrix)
            array[70] += 1
        if operation == "grow":
            matrix.edit(list(range(ROW_COUNT, 3 * ROW_COUNT)), np.vstack([rows, rows]), detach=True)

        def run_operation(matrix=matrix):
            if operation == "edit":
                matrix.edit([30, ROW_COUNT], rows[:2], detach=True)
            get_index_hashes(matrix)
            matrix.norms()

        is_interrupted = call_with_interrupt(run_operation, event_index)
        assert not locking._lock._is_owned()
        assert_current(matrix)
        if not is_interrupted:
            break
    assert event_index > 10


@pytest.mark.parametrize("refcheck", [False, True])
def test_resize_of_vectors_raises(model, refcheck):
    expected = model.most_similar("w1")
    model.vectors = model.vectors.copy()
    with pytest.raises(ValueError, match="resize"):
        model.vectors.resize((10, 24), refcheck=refcheck)
    assert model.most_similar("w1") == expected
