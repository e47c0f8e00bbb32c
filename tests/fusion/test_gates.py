"""Gates: the Numba kernels against NumPy and torch, and the batched trainer against torch's optimizer."""

import numpy as np
import pytest
import torch

from benchmarks.gates import train_reference_gate
from gensim_mmfuse.fusion.methods.gated import build_gate
from gensim_mmfuse.fusion.trainers.gates import GatedFusion
from gensim_mmfuse.fusion.trainers.margin import GateTrainer, GateTrainingConfig, Run, compute_margin_loss, train_gates
from gensim_mmfuse.fusion.trainers.sampling import PairSampler, generate_splitmix64
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.transforms.gates import Categories, apply_gate
from mmfuse_kernels.linalg.gates import gate_rows
from tests import reference
from tests.helpers import make_gaussian_rows, run_python

PARTS = [normalize_rows(make_gaussian_rows(80, dim, seed)) for seed, dim in enumerate([9, 5, 3])]
PAIRS = np.random.default_rng(0).permutation(80).reshape(-1, 2)
CATEGORIES = np.arange(80) % 3
GATE_LEVELS = [(False, 1), (False, 3), (True, 1)]
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])


def test_normalize_rows_handles_extreme_and_zero_rows():
    rows = make_gaussian_rows(7, 13) * np.array([1, 1e-30, 1e30, 1, 1, 1, 0], np.float32)[:, None]
    np.testing.assert_allclose(normalize_rows(rows), np.nan_to_num(reference.normalize_rows(rows)), atol=1e-6)


@pytest.mark.parametrize("gate_dim", [1, 9])
def test_gate_rows_matches_numpy(gate_dim):
    gates = make_gaussian_rows(3, gate_dim)
    out = np.zeros((80, 12), np.float32)
    weights = np.empty(80, np.float32)
    gate_rows(PARTS[0], gates, CATEGORIES, out, 2, weights)
    np.testing.assert_allclose(out, np.pad(PARTS[0] * gates[CATEGORIES], [(0, 0), (2, 1)]), rtol=1e-6)
    np.testing.assert_allclose(weights, np.sqrt((gates**2).mean(axis=1))[CATEGORIES], rtol=1e-6)


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(("by_sample", "category_count"), GATE_LEVELS)
def test_apply_gate_matches_torch_module(by_sample, category_count, vector):
    model = GatedFusion([9, 5, 3], 1, by_sample=by_sample, vector=vector, category_count=category_count)
    category_ids = np.arange(80) % category_count
    torch.manual_seed(0)
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_()
    expected = model(torch.tensor(np.hstack(PARTS))[None], torch.tensor(category_ids)[None])[0]
    keys = [f"w{row}" for row in range(80)]
    names = [str(category_id) for category_id in range(1, category_count)]
    arrays = [{name: array[0].numpy() for name, array in gate.export_parameters().items()} for gate in model.gates]
    gate = build_gate(arrays, Categories.from_mapping(dict(zip(keys, map(str, category_ids), strict=True)), names))
    out = np.empty((80, 17), np.float32)
    apply_gate(gate, PARTS, keys, out, np.empty((3, 80), np.float32))
    np.testing.assert_allclose(out, expected, atol=1e-5)


@on_each_device
def test_generate_splitmix64_matches_integer_arithmetic(device):
    def compute_output(state, index):
        value = (state + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    states = [0, 1234567, -5]
    actual = generate_splitmix64(torch.tensor(states, device=device), 3, 40).cpu().numpy().view(np.uint64)
    assert actual.tolist() == [[compute_output(state, index) for index in range(3, 40)] for state in states]


def test_sample_epoch_permutes_pairs_and_draws_uniform_negatives():
    sampler = PairSampler(torch.tensor(PAIRS), [0, 1, 0], 80, sample_negatives=True)
    epochs = np.stack([sampler.sample_epoch(epoch).numpy() for epoch in range(100)])
    np.testing.assert_array_equal(epochs[:, 0], epochs[:, 2])
    orders = epochs[:, :2, :2].reshape(200, 2, 40)
    assert len(np.unique(orders, axis=0)) == 200
    assert all(sorted(order.T.tolist()) == sorted(PAIRS.tolist()) for order in orders)
    counts = np.bincount(epochs[:, :2, 2:].ravel())
    assert len(counts) == 80
    assert np.abs(counts - 200).max() < 4 * 200**0.5


@on_each_device
@pytest.mark.parametrize("part_count", [1, 2, 3])
def test_train_gates_matches_plain_adagrad_loops(part_count, device):
    parts = PARTS[:part_count]
    runs = [Run(0.01, 0), Run(0.1, 0), Run(0.1, 1)]
    results = train_gates(parts, 0 * CATEGORIES, 1, PAIRS, runs, GateTrainingConfig(device=device))
    for run, gates in zip(runs, results, strict=True):
        actual = np.hstack([gate["table"][0] for gate in gates])
        np.testing.assert_allclose(actual, train_reference_gate(parts, PAIRS, run, "cpu"), atol=1e-4)
        assert np.ptp(actual) > 0.01


@pytest.mark.parametrize("cosine", [False, True])
def test_compute_margin_loss_with_sampled_negatives_matches_paper(cosine):
    vectors = make_gaussian_rows(4 * 6, 5).reshape(4, 6, 5)
    first, second, first_negative, second_negative = reference.normalize_rows(vectors) if cosine else vectors
    positive = (first * second).sum(axis=1)
    expected = sum(
        np.maximum(0, 1 - positive + (word * negative).sum(axis=1))
        for word, negative in [(first, first_negative), (second, second_negative)]
    )
    fused = torch.tensor(vectors.reshape(1, -1, 5), dtype=torch.float64, requires_grad=True)
    words = torch.arange(12)[None]
    assert compute_margin_loss(fused, words, cosine).item() == pytest.approx(expected.mean(), rel=1e-5)
    assert torch.autograd.gradcheck(compute_margin_loss, (fused, words, cosine))


@pytest.mark.slow
def test_trainers_import_without_gensim_or_numba():
    code = """
        import sys
        from gensim_mmfuse.fusion.trainers import margin, networks
        print(sorted({"gensim", "numba", "sklearn"} & set(sys.modules)))
    """
    assert run_python(code).stdout == "[]\n"


@requires_cuda
@pytest.mark.parametrize("hardest_negatives", [False, True])
@pytest.mark.parametrize(("by_sample", "category_count"), GATE_LEVELS)
def test_train_gates_on_cuda_matches_cpu(by_sample, category_count, hardest_negatives):
    arguments = PARTS, CATEGORIES % category_count, category_count, PAIRS, [Run(0.01, 0), Run(0.05, 1)]
    expected, actual, repeated = (
        train_gates(*arguments, GateTrainingConfig(by_sample, hardest_negatives=hardest_negatives, device=device))
        for device in ("cpu", "cuda", "cuda")
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(repeated, actual, atol=0, rtol=0)


@requires_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize(("by_sample", "category_count"), GATE_LEVELS)
def test_run_epochs_on_cuda_replays_graphs_without_synchronization(by_sample, category_count):
    config = GateTrainingConfig(by_sample, epochs=20, device="cuda")
    trainer = GateTrainer(PARTS, CATEGORIES % category_count, category_count, PAIRS, [Run(0.1, 0)], config)
    eager_calls = []
    trainer.model.register_forward_hook(lambda *_: eager_calls.append(None))
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.run_epochs()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(eager_calls) == 4  # one warm-up and one capture for each of two batch sizes
