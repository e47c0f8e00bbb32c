"""Queries from several threads, from forked children and from new processes."""

import copy
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import numpy as np
import pytest

from gensim_mmfuse import MultimodalKeyedVectors
from gensim_mmfuse.threads import set_num_threads
from mmfuse_kernels.runtime import thread_pool
from tests.helpers import build_model, make_gaussian_rows, run_in_forked_child, run_python

ROW_COUNT = 100_000
KEYS = [f"w{row}" for row in range(0, ROW_COUNT, 1250)]


@pytest.fixture(scope="module")
def large_model():
    model = build_model(MultimodalKeyedVectors, make_gaussian_rows(ROW_COUNT, 300))
    model.build_index()
    return model


@pytest.fixture(scope="module")
def expected_neighbors(large_model):
    set_num_threads(1)
    neighbors = [large_model.most_similar(key) for key in KEYS]
    set_num_threads(None)
    return neighbors


@pytest.fixture
def four_threads():
    set_num_threads(4)
    yield
    set_num_threads(None)


@pytest.mark.slow
def test_most_similar_uses_pool_on_large_model(large_model, expected_neighbors, four_threads):
    assert thread_pool._pool is None
    assert large_model.most_similar(KEYS[0]) == expected_neighbors[0]
    assert thread_pool._pool.worker_count == 3


@pytest.mark.slow
@pytest.mark.parametrize("is_held", [False, True])
def test_most_similar_is_thread_safe_during_save(large_model, expected_neighbors, four_threads, is_held, tmp_path):
    model = copy.deepcopy(large_model)
    vectors = model.vectors if is_held else None
    with ThreadPoolExecutor(9) as pool:
        saves = pool.submit(lambda: [model.save(tmp_path / "model") for _ in range(3)])
        loops = [pool.submit(lambda: [model.most_similar(key) for key in KEYS]) for _ in range(6)]
        batches = [pool.submit(model.most_similar_batch, KEYS) for _ in range(2)]
    del vectors
    saves.result()
    assert [future.result() for future in loops + batches] == [expected_neighbors] * 8
    assert MultimodalKeyedVectors.load(tmp_path / "model").most_similar_batch(KEYS) == expected_neighbors


@pytest.mark.slow
def test_most_similar_works_in_forked_child(large_model, expected_neighbors, four_threads):
    large_model.most_similar_batch(KEYS)

    def check_neighbors():
        assert [large_model.most_similar(key) for key in KEYS] == expected_neighbors

    run_in_forked_child(check_neighbors)


def test_norms_and_distances_are_thread_safe(model, gensim_model, request):
    expected_distances = gensim_model.distances("w1")
    gensim_model.fill_norms()
    switch_interval = sys.getswitchinterval()
    request.addfinalizer(lambda: sys.setswitchinterval(switch_interval))
    sys.setswitchinterval(1e-6)

    def check_results(clone):
        np.testing.assert_allclose(clone.distances("w1"), expected_distances, atol=1e-6)
        clone.fill_norms(force=True)
        np.testing.assert_allclose(clone.norms, gensim_model.norms, rtol=1e-6)

    with ThreadPoolExecutor(8) as pool:
        for _ in range(50):
            list(pool.map(check_results, [copy.deepcopy(model)] * 8))


@pytest.mark.slow
def test_most_similar_works_in_spawned_process(model):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(methodcaller("most_similar", "w1"), [model]) == model.most_similar("w1")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_unpickled_model_is_independent_and_not_exported(model, protocol):
    clone = pickle.loads(pickle.dumps(model, protocol))
    clone.vectors[1] = 0
    assert model["w1"].any()
    assert not clone._matrix.is_exported()


@pytest.mark.slow
def test_second_process_neither_compiles_nor_imports_torch(model, tmp_path):
    model.build_index()
    expected_key = model.most_similar("w1")[0][0]
    model.save(tmp_path / "model")
    code = """
        import sys
        from numba.core import event
        from gensim_mmfuse import MultimodalKeyedVectors, evaluate, fuse, load_vectors
        with event.install_recorder("numba:compile") as compilations:
            model = load_vectors(sys.argv[1], mmap="r")
            model.build_index()
            print(model.most_similar("w1")[0][0])
        assert not compilations.buffer and "torch" not in sys.modules
    """
    assert run_python(code, tmp_path / "model").stdout.strip() == expected_key


@pytest.mark.slow
def test_most_similar_works_after_main_thread_ends():
    code = """
        import threading
        from tests.helpers import build_model, make_gaussian_rows
        from gensim_mmfuse import MultimodalKeyedVectors
        model = build_model(MultimodalKeyedVectors, make_gaussian_rows(100_000, 300))
        model.build_index()
        expected = model.most_similar("w1")
        main = threading.main_thread()
        threading.Thread(target=lambda: (main.join(), print(model.most_similar("w1") == expected))).start()
    """
    assert run_python(code, MMFUSE_NUM_THREADS="2").stdout == "True\n"
