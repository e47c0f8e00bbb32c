"""Stochastic gradient steps for skip-gram and its visual objectives. The caller draws every random number.

Each row of `targets` lists the positive output, then the negatives. Threads update the tables without locks.
"""

import math
from typing import NamedTuple

import numpy as np

from mmfuse_kernels.linalg.cosine import compute_norm
from mmfuse_kernels.linalg.matmul import add_weighted_rows, dot_rows, prefetch_rows
from mmfuse_kernels.runtime.jit import Array, jit_function, kernel
from mmfuse_kernels.simd.float32x16 import WIDTH, load, store

SENTENCE_END = -1
MARGIN = 0.5
# Bound on a margin step, as a fraction of the vector's norm. The gradient of a cosine is inversely proportional to that
# norm, which is small at initialization.
MAX_RELATIVE_STEP = 0.25

_SIGMOID_ENTRIES_PER_UNIT = 256
_MAX_LOGIT = 8
_LOGITS = np.arange(2 * _MAX_LOGIT * _SIGMOID_ENTRIES_PER_UNIT + 1) / _SIGMOID_ENTRIES_PER_UNIT - _MAX_LOGIT
_SIGMOID_TABLE = (1 / (1 + np.exp(-_LOGITS))).astype(np.float32)


class _Workspace(NamedTuple):
    input_rows: Array  # int32: the input rows of one step
    weights: Array  # (inputs, targets)
    old_outputs: Array  # (targets, dim): the targets' rows before the step
    target_indices: Array  # int32: 0, 1, 2, ...


def _allocate_workspace(max_input_count: int, targets: Array, table: Array) -> _Workspace:
    target_count = targets.shape[1]
    return _Workspace(
        np.empty(max_input_count, np.int32),
        np.empty((max_input_count, target_count), np.float32),
        np.empty((target_count, table.shape[1]), np.float32),
        np.arange(target_count, dtype=np.int32),
    )


@jit_function
def _look_up_sigmoid(logit: float) -> float:
    index = (logit + _MAX_LOGIT) * _SIGMOID_ENTRIES_PER_UNIT + 0.5
    return _SIGMOID_TABLE[int(min(index, len(_SIGMOID_TABLE) - 1)) if index > 0 else 0]


@jit_function
def _apply_logistic_step(
    inputs: Array, rows: Array, outputs: Array, targets: Array, learning_rate: float, workspace: _Workspace
) -> None:
    """Ascend ``log sigmoid(x . positive) + sum(log sigmoid(-x . negative))`` for each ``x`` in ``inputs[rows]``."""
    weights = workspace.weights[: len(rows)]
    for index in range(len(targets)):
        for offset in range(0, outputs.shape[1], WIDTH):
            store(workspace.old_outputs[index], offset, load(outputs[targets[index]], offset))
    dot_rows(inputs, rows, workspace.old_outputs, workspace.target_indices, weights)
    for row in range(len(rows)):
        for index in range(len(targets)):
            is_false_negative = index > 0 and targets[index] == targets[0]
            error = (index == 0) - _look_up_sigmoid(weights[row, index])
            weights[row, index] = 0 if is_false_negative else learning_rate * error
    add_weighted_rows(outputs, targets, weights.T, inputs, rows)
    add_weighted_rows(inputs, rows, weights, workspace.old_outputs, workspace.target_indices)


@kernel
def _train_windows(
    inputs: Array, outputs: Array, targets: Array, window_sizes: Array, learning_rate: float, workspace: _Workspace
) -> None:
    for center in range(len(targets)):
        if targets[center, 0] == SENTENCE_END:
            continue
        count = 0
        for direction in -1, 1:
            for distance in range(1, window_sizes[center] + 1):
                index = center + direction * distance
                if not 0 <= index < len(targets) or targets[index, 0] == SENTENCE_END:
                    break
                workspace.input_rows[count] = targets[index, 0]
                count += 1
        prefetch_rows(outputs, targets[min(center + 1, len(targets) - 1)])
        prefetch_rows(inputs, targets[min(center + len(workspace.input_rows) // 2 + 1, len(targets) - 1), :1])
        _apply_logistic_step(inputs, workspace.input_rows[:count], outputs, targets[center], learning_rate, workspace)


def train_windows(inputs: Array, outputs: Array, targets: Array, window_sizes: Array, learning_rate: float) -> None:
    """Train skip-gram on a token sequence. The words of a window predict its center, and share its negatives.

    Parameters
    ----------
    inputs, outputs : ndarray of shape (word_count, dim)
        Updated in place.
    targets : ndarray of shape (token_count, 1 + negative_count)
        The first column is the token sequence, with `SENTENCE_END` between sentences.
    window_sizes : ndarray of shape (token_count,)
        Maximum distance of a context word from each token.
    learning_rate : float
    """
    workspace = _allocate_workspace(2 * int(window_sizes.max(initial=0)), targets, outputs)
    _train_windows(inputs, outputs, targets, window_sizes, learning_rate, workspace)


@kernel
def _train_pairs(
    inputs: Array, rows: Array, outputs: Array, targets: Array, learning_rate: float, workspace: _Workspace
) -> None:
    for pair in range(len(rows)):
        _apply_logistic_step(inputs, rows[pair : pair + 1], outputs, targets[pair], learning_rate, workspace)


def train_pairs(inputs: Array, rows: Array, outputs: Array, targets: Array, learning_rate: float) -> None:
    """Train ``inputs[rows[i]]`` to predict ``outputs[targets[i, 0]]`` against the other ``targets[i]``, in place."""
    _train_pairs(inputs, rows, outputs, targets, learning_rate, _allocate_workspace(1, targets, outputs))


@kernel
def _train_margins(
    vectors: Array, rows: Array, visual: Array, targets: Array, learning_rate: float, workspace: _Workspace
) -> None:
    weights = workspace.weights[:1]
    for pair in range(len(rows)):
        row = rows[pair : pair + 1]
        vector = vectors[rows[pair]]
        prefetch_rows(visual, targets[min(pair + 1, len(rows) - 1)])
        dot_rows(vectors, row, visual, targets[pair], weights)
        norm = compute_norm(vector)
        positive = weights[0, 0]
        violation_count = 0
        projection = 0.0  # of the summed target differences on `vector`
        for index in range(1, targets.shape[1]):
            is_violation = weights[0, index] > positive - MARGIN * norm and targets[pair, index] != targets[pair, 0]
            violation_count += is_violation
            projection += is_violation * (positive - weights[0, index])
            weights[0, index] = -np.float32(is_violation)
        if not violation_count or not 0 < norm < math.inf:
            continue
        weights[0, 0] = violation_count
        scale = min(learning_rate / norm, MAX_RELATIVE_STEP * norm / violation_count)
        for index in range(targets.shape[1]):
            weights[0, index] *= scale
        radial_factor = np.float32(1 - scale * projection / norm**2)
        for column in range(len(vector)):
            vector[column] *= radial_factor
        add_weighted_rows(vectors, row, weights, visual, targets[pair])


def train_margins(vectors: Array, rows: Array, visual: Array, targets: Array, learning_rate: float) -> None:
    """Descend the sum over negatives of ``max(0, MARGIN - cos(z, positive) + cos(z, negative))``.

    Parameters
    ----------
    vectors : ndarray of shape (word_count, dim)
        Updated in place.
    rows : ndarray of shape (pair_count,)
        Row of each ``z`` in `vectors`.
    visual : ndarray of shape (visual_count, dim)
        Unit rows; not updated.
    targets : ndarray of shape (pair_count, 1 + negative_count)
        Rows of `visual`.
    learning_rate : float
    """
    _train_margins(vectors, rows, visual, targets, learning_rate, _allocate_workspace(1, targets, visual))
