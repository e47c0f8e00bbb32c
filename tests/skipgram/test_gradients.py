"""Each explicit gradient against torch's autograd. A small update divided by its learning rate is the gradient."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, logsigmoid

from gensim_mmfuse.skipgram.config import SkipGramConfig
from gensim_mmfuse.skipgram.objectives import context_layers, visual_margin
from gensim_mmfuse.skipgram.objectives.base import MATRIX_RATE_FACTOR, pad_table, sample_targets
from gensim_mmfuse.skipgram.objectives.context_pairs import ContextPairs
from gensim_mmfuse.skipgram.objectives.visual_context import VisualContextObjective
from mmfuse_kernels.skipgram.sgd import MARGIN, MAX_RELATIVE_STEP, SENTENCE_END, train_margins, train_windows
from tests.helpers import make_gaussian_rows

LEARNING_RATE = 1e-3
ROWS = np.array([3, 1, 3, 0, 7, 5, 2], np.int32)


def make_table(row_count, dim, seed):
    return pad_table(0.3 * make_gaussian_rows(row_count, dim, seed))


def assert_gradient_ascent(compute_objective, apply_step, arrays, learning_rates):
    leaves = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    gradients = torch.autograd.grad(compute_objective(*leaves), leaves)
    apply_step()
    for array, leaf, gradient, learning_rate in zip(arrays, leaves, gradients, learning_rates, strict=True):
        assert gradient.abs().max() > 0.05
        actual = (array - leaf.detach().numpy()) / learning_rate
        np.testing.assert_allclose(actual, gradient, atol=0.01 * gradient.abs().max().item())


def compute_log_likelihood(vector, outputs, targets):
    negatives = [target for target in targets[1:] if target != targets[0]]
    return logsigmoid(vector @ outputs[targets[0]]) + logsigmoid(-outputs[negatives] @ vector).sum()


@pytest.mark.parametrize(("dim", "negative_count"), [(5, 1), (16, 5), (37, 7)])
@pytest.mark.slow
def test_train_windows_matches_autograd(dim, negative_count):
    tokens = [3, 1, 3, 0, SENTENCE_END, 7, 5, 2, 2, 6]
    window_sizes = np.array([1, 3, 2, 2, 1, 3, 1, 2, 3, 3])
    inputs = make_table(9, dim, 0)
    outputs = make_table(9, dim, 1)
    targets = sample_targets(tokens, 9, negative_count, np.random.default_rng(0))
    sentences = range(4), range(5, 10)
    pairs = [(a, b) for span in sentences for a in span for b in span if 0 < abs(a - b) <= window_sizes[a]]

    def compute_objective(inputs, outputs):
        return sum(
            compute_log_likelihood(inputs[tokens[context]], outputs, targets[center]) for center, context in pairs
        )

    assert_gradient_ascent(
        compute_objective,
        lambda: train_windows(inputs, outputs, targets, window_sizes, LEARNING_RATE),
        [inputs, outputs],
        [LEARNING_RATE] * 2,
    )


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.slow
def test_margin_objective_matches_autograd(is_mapped):
    vectors = make_table(9, 20, 0)
    arguments = np.arange(9), make_gaussian_rows(9, 6 if is_mapped else 20, 1), 9, 1.0
    objective = (
        visual_margin.MappedMarginObjective(*arguments, 0.3 * make_gaussian_rows(20, 6, 2))
        if is_mapped
        else visual_margin.DirectMarginObjective(*arguments)
    )
    targets = sample_targets(ROWS, 9, objective.negative_count, np.random.default_rng(0))
    visual = torch.tensor(objective._visual)

    def compute_objective(vectors, mapping=None):
        cosines = cosine_similarity((vectors @ mapping if is_mapped else vectors)[ROWS, None], visual[targets], dim=2)
        penalty = visual_margin.WEIGHT_DECAY * len(ROWS) * mapping.square().sum() if is_mapped else 0
        return -(MARGIN - cosines[:, :1] + cosines[:, 1:]).relu().sum() - penalty

    arrays = [vectors, *objective.parameters]
    learning_rate = LEARNING_RATE / (4 if is_mapped else 20)
    assert_gradient_ascent(
        compute_objective,
        lambda: objective.apply_step(vectors, ROWS, targets, learning_rate),
        arrays,
        [learning_rate, learning_rate * MATRIX_RATE_FACTOR][: len(arrays)],
    )


def test_train_margins_bounds_step_relative_to_norm():
    vectors = 1e-3 * make_table(9, 16, 0)
    initial = vectors[3].copy()
    train_margins(
        vectors, ROWS[:1], pad_table(np.eye(16)), sample_targets([2], 16, 20, np.random.default_rng(0)), 0.025
    )
    assert 0 < np.linalg.norm(vectors[3] - initial) <= 2 * MAX_RELATIVE_STEP * np.linalg.norm(initial)


@pytest.mark.parametrize("has_images", [False, True])
@pytest.mark.parametrize(("geometry", "merge"), [(None, "concat"), ("numbers", "concat"), ("flags", "bilinear")])
def test_visual_context_objective_matches_autograd(has_images, geometry, merge):
    rng = np.random.default_rng(0)
    features = 0.5 * make_gaussian_rows(5, 4, 3)
    vectors = make_table(9, 16, 0)
    boxes = rng.random((7, 2, 2), np.float32).cumsum(axis=1).reshape(7, 4)
    items = np.array([0, 1, 4, 1, 2, 3, 0])
    objects = np.arange(7)
    contexts = np.array([1, 3, 0, 5, 5, 2, 4])
    objective = VisualContextObjective(
        ContextPairs(ROWS, boxes, None, None, items, boxes),
        context_layers.ImageFeatureProjection(features, 16) if has_images else context_layers.ObjectEmbedding(5, 16),
        SkipGramConfig(geometry=geometry, merge=merge),
        1,
    )
    for parameter in objective.parameters:
        parameter[:] = 0.25 * rng.standard_normal(parameter.shape)
    targets = sample_targets(objects, 7, 3, rng)
    geometry_values = torch.tensor(context_layers.GEOMETRIES[geometry or "flags"](boxes, boxes[contexts])).double()

    def compute_objective(vectors, encoder_weights, *matrices):
        encoded = (torch.tensor(features).double() @ encoder_weights if has_images else encoder_weights)[
            items[contexts]
        ]
        if merge == "bilinear":
            encoded = encoded + torch.einsum("nk,ni,kij->nj", geometry_values, encoded, *matrices)
        elif geometry:
            encoded = torch.hstack([encoded, geometry_values]) @ torch.vstack(matrices)
        return sum(compute_log_likelihood(vectors[ROWS[pair]], encoded, targets[pair]) for pair in objects)

    assert_gradient_ascent(
        compute_objective,
        lambda: objective.apply_step(vectors, objects, contexts, targets, LEARNING_RATE),
        [vectors, *objective.parameters],
        [LEARNING_RATE] * 2 + [LEARNING_RATE * MATRIX_RATE_FACTOR] * (len(objective.parameters) - 1),
    )


def test_compute_geometry_returns_relative_position_and_size():
    boxes = np.array([[4.0, 4, 6, 6]] * 3)
    context_boxes = np.array([[4.0, 8, 6, 9], [0, 0, 9, 2], [7, 4, 9, 6]])
    flags = context_layers.compute_geometry_flags(boxes, context_boxes)
    assert flags.tolist() == [[1, 0, 0, 0], [0, 1, 0, 1], [0, 0, 1, 0]]
    numbers = context_layers.compute_geometry_numbers(boxes, context_boxes)
    np.testing.assert_allclose(numbers[0], np.tanh([0, 7 / 3, 0, np.log(0.5)]), atol=1e-5)
