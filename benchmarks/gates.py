"""Gate application and training, compared with direct implementations of the same formulas."""

import itertools
from collections.abc import Iterator
from types import ModuleType

import numpy as np
import torch
from torch.nn import functional

from benchmarks.inputs import BenchmarkInputs
from benchmarks.timing import Result, assert_same_values, time_implementations
from gensim_mmfuse.fusion.trainers.margin import GateTrainingConfig, Run, train_gates
from gensim_mmfuse.fusion.trainers.sampling import PairSampler
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.threads import parallel_for_blas
from gensim_mmfuse.transforms.gates import Gate, SampleGate, TableGate, apply_gate
from gensim_mmfuse.transforms.layers import Layer

RUNS = [Run(rate, seed) for rate, seed in itertools.product((0.01, 0.05, 0.1, 0.5), range(3))]
PAIR_COUNT = 1494  # as in Wang et al.


def build_parts(text_vectors: np.ndarray) -> list[np.ndarray]:
    """Return the unit text vectors and a 128-dimensional random projection of them."""
    text = normalize_rows(text_vectors)
    return [text, normalize_rows(text @ np.random.default_rng(0).standard_normal((text.shape[1], 128), np.float32))]


def _apply_gate_in_blocks(gate: Gate, parts: list[np.ndarray], keys: list[str]) -> np.ndarray:
    out = np.empty((len(keys), sum(part.shape[1] for part in parts)), np.float32)
    weights = np.empty((len(parts), len(keys)), np.float32)

    def apply_block(start: int, stop: int) -> None:
        rows = slice(start, stop)
        apply_gate(gate, [part[rows] for part in parts], keys[rows], out[rows], weights[:, rows])

    parallel_for_blas(apply_block, len(keys), 2048)
    return out


def _time_gate(name: str, parts: list[np.ndarray], keys: list[str]) -> Result:
    rng = np.random.default_rng(0)
    shapes = [(part.shape[1], part.shape[1] if name.endswith("vec") else 1) for part in parts]
    weights = [rng.standard_normal(shape, np.float32) for shape in shapes]
    biases = [rng.standard_normal(shape[1], np.float32) for shape in shapes]
    layers = [Layer(weight, bias, tanh=True) for weight, bias in zip(weights, biases, strict=True)]
    gate = SampleGate(layers) if name[0] == "s" else TableGate([bias[None] for bias in biases])

    def apply_reference(xp: ModuleType) -> np.ndarray:
        operands = [map(xp.asarray, arrays) for arrays in zip(parts, weights, biases, strict=True)]
        return np.asarray(xp.hstack([x * (xp.tanh(x @ w + b) if name[0] == "s" else b) for x, w, b in operands]))

    peers = {
        "NumPy": lambda _: apply_reference(np)[::97].copy(),
        "torch": lambda _: apply_reference(torch)[::97].copy(),
    }
    return time_implementations(
        f"apply `{name}` to {len(keys):,} words",
        lambda _: _apply_gate_in_blocks(gate, parts, keys)[::97].copy(),
        peers,
        range(6),
        assert_same_values,
    )


def time_gate_application(inputs: BenchmarkInputs) -> Iterator[Result]:
    parts = build_parts(inputs.text.vectors)
    for name in "m-gate-val", "m-gate-vec", "s-gate-val", "s-gate-vec":
        yield _time_gate(name, parts, inputs.text.index_to_key)


def train_reference_gate(parts: list[np.ndarray], pairs: np.ndarray, run: Run, device: str) -> np.ndarray:
    """Train `m-gate-vec` with a plain loop and torch's optimizer, on the same batches as `train_gates`."""
    words = torch.tensor(np.hstack(parts), device=device)
    gate = torch.ones(words.shape[1], device=device, requires_grad=True)
    optimizer = torch.optim.Adagrad([gate], run.learning_rate)
    sampler = PairSampler(torch.tensor(pairs, device=device), [run.seed], len(words), sample_negatives=False)
    for epoch in range(5):
        for batch in sampler.sample_epoch(epoch)[0].T.split(25):
            rows = batch.T.flatten()
            partners = batch.flip(1).T.flatten()
            fused = functional.normalize(words[rows] * gate)
            positive = (fused[: len(batch)] * fused[len(batch) :]).sum(1).repeat(2)
            in_own_pair = (rows[:, None] == rows) | (partners[:, None] == rows)
            negative = (fused @ fused.T).masked_fill(in_own_pair, -torch.inf).max(1).values
            optimizer.zero_grad()
            ((1 - positive + negative).relu().sum() / len(batch)).backward()
            torch.nn.utils.clip_grad_norm_([gate], 1.0)
            optimizer.step()
    return gate.detach().cpu().numpy()


def train_sweep(parts: list[np.ndarray], pairs: np.ndarray, device: str) -> list[np.ndarray]:
    """Return the `m-gate-vec` gate of each of `RUNS`."""
    results = train_gates(parts, np.zeros(len(parts[0]), int), 1, pairs, RUNS, GateTrainingConfig(device=device))
    return [np.hstack([gate["table"][0] for gate in gates]) for gates in results]


def assert_similar_gates(actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
    # Rounding can swap two nearly equal negatives, after which the runs diverge slightly.
    cosines = np.einsum("ij,ij->i", normalize_rows(np.array(actual)), normalize_rows(np.array(expected)))
    assert (cosines > 0.99).all(), cosines


def time_sweep(parts: list[np.ndarray], pairs: np.ndarray, device: str) -> Result:
    return time_implementations(
        f"train `m-gate-vec`, 4 rates, 3 seeds, on {device}",
        lambda _: train_sweep(parts, pairs, device),
        {"a torch loop": lambda _: [train_reference_gate(parts, pairs, run, device) for run in RUNS]},
        range(3),
        assert_similar_gates,
    )


def time_gate_sweep(inputs: BenchmarkInputs) -> Iterator[Result]:
    """Each pair is a word and its nearest neighbor."""
    _, rows = inputs.text.search(inputs.text[range(1000, 1000 + PAIR_COUNT)], topn=2)
    unique_rows, pairs = np.unique(rows, return_inverse=True)
    yield time_sweep(build_parts(inputs.text.vectors[unique_rows]), pairs.reshape(-1, 2), "cpu")
