"""The one-layer networks of the baseline methods, trained on squared error with early stopping."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gensim_mmfuse.utils.devices import choose_device, estimate_cpu_seconds, seed_torch
from gensim_mmfuse.utils.types import Float32Array, FloatArray

_MAX_EPOCHS = 100
_EARLY_STOPPING_EPOCHS = 3
_BATCH_SIZE = 128
_LEARNING_RATE = 2e-3
_MIN_STEPS_PER_EPOCH = 20
_VALIDATION_FRACTION = 0.2
_INPUT_DROPOUT = 0.2


def _train_network(
    build_network: Callable[[], nn.Sequential], inputs: FloatArray, targets: FloatArray, seed: int, device_name: str
) -> nn.Sequential:
    """Return the network as of the epoch with the lowest validation error."""
    validation_count = max(int(_VALIDATION_FRACTION * len(inputs)), 1)
    steps_per_epoch = max((len(inputs) - validation_count) // _BATCH_SIZE, _MIN_STEPS_PER_EPOCH)
    # Both devices pay the dispatch time of every operator, so CUDA can save only the matrix products.
    flops_per_epoch = 4 * steps_per_epoch * _BATCH_SIZE * inputs.shape[1] * targets.shape[1]
    device = choose_device(device_name, cpu_seconds=estimate_cpu_seconds(_EARLY_STOPPING_EPOCHS * flops_per_epoch))
    with seed_torch(seed, device):
        network = build_network().to(device)
        input_rows = torch.tensor(inputs, dtype=torch.float32, device=device)
        target_rows = torch.tensor(targets, dtype=torch.float32, device=device)
        validation_indices, train_indices = torch.randperm(len(inputs), device=device).tensor_split([validation_count])
        optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE)

        def compute_loss(indices: Tensor) -> Tensor:
            return (network(input_rows[indices]) - target_rows[indices]).square().sum(1).mean()

        best_network = network
        best_error = np.inf
        best_epoch = 0
        for epoch in range(_MAX_EPOCHS):
            network.train()
            for _ in range(steps_per_epoch):
                optimizer.zero_grad()
                compute_loss(train_indices[torch.randint(len(train_indices), (_BATCH_SIZE,), device=device)]).backward()
                optimizer.step()
            network.eval()
            if (error := compute_loss(validation_indices).item()) < best_error:
                best_network = copy.deepcopy(network)
                best_error = error
                best_epoch = epoch
            elif epoch - best_epoch >= _EARLY_STOPPING_EPOCHS:
                break
    return best_network


def get_layer_arrays(layer: nn.Module) -> tuple[Float32Array, Float32Array]:
    """Return the weight, of shape (input_dim, output_dim), and the bias of a linear layer."""
    weight, bias = (parameter.detach().cpu().numpy() for parameter in layer.parameters())
    return np.ascontiguousarray(weight.T), bias.copy()


def train_mapping(inputs: FloatArray, targets: FloatArray, seed: int, device: str) -> tuple[Float32Array, Float32Array]:
    """Fit ``tanh(inputs @ weight + bias)`` to `targets`.

    Parameters
    ----------
    inputs : ndarray of shape (row_count, input_dim)
    targets : ndarray of shape (row_count, output_dim)
    seed : int
    device : str

    Returns
    -------
    weight : ndarray of shape (input_dim, output_dim)
    bias : ndarray of shape (output_dim,)
    """

    def build_network() -> nn.Sequential:
        return nn.Sequential(nn.Linear(inputs.shape[1], targets.shape[1]), nn.Tanh())

    return get_layer_arrays(_train_network(build_network, inputs, targets, seed, device)[0])


def train_autoencoder(rows: FloatArray, code_dim: int, seed: int, device: str) -> tuple[Float32Array, Float32Array]:
    """Train a denoising autoencoder and return its encoder, ``tanh(rows @ weight + bias)``.

    Parameters
    ----------
    rows : ndarray of shape (row_count, dim)
    code_dim : int
    seed : int
    device : str

    Returns
    -------
    weight : ndarray of shape (dim, code_dim)
    bias : ndarray of shape (code_dim,)
    """

    def build_network() -> nn.Sequential:
        dim = rows.shape[1]
        return nn.Sequential(nn.Dropout(_INPUT_DROPOUT), nn.Linear(dim, code_dim), nn.Tanh(), nn.Linear(code_dim, dim))

    return get_layer_arrays(_train_network(build_network, rows, rows, seed, device)[1])
