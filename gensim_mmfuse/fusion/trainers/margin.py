"""Gate training with the max-margin loss of Wang et al. (2018), batched over learning rates and seeds."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gensim_mmfuse.fusion.trainers.gates import GatedFusion
from gensim_mmfuse.fusion.trainers.sampling import PairSampler
from gensim_mmfuse.utils.devices import choose_device, estimate_cpu_seconds, make_graphed_step
from gensim_mmfuse.utils.types import Array, FloatArray, IntArray

_MARGIN = 1.0
_MAX_GRADIENT_NORM = 1.0
_ADAGRAD_EPSILON = 1e-10
_CPU_DISPATCH_SECONDS = 3e-4  # lower estimate of a step's operator dispatch time on the CPU


class Run(NamedTuple):
    """The hyperparameters of one training run in a sweep."""

    learning_rate: float
    seed: int


@dataclasses.dataclass(frozen=True)
class GateTrainingConfig:
    """Settings shared by all runs. The defaults are the paper's, with the negatives and score of its released code.

    Parameters
    ----------
    by_sample : bool
        Compute each word's gate from its vector instead of looking it up by category.
    vector : bool
        Learn one weight per column instead of one per part.
    epochs, batch_size : int
    hardest_negatives : bool
        Use the most similar word of the batch as the negative instead of a uniform sample.
    cosine : bool
        Score pairs by cosine instead of dot product.
    device : str
    """

    by_sample: bool = False
    vector: bool = True
    epochs: int = 5
    batch_size: int = 25
    hardest_negatives: bool = True
    cosine: bool = True
    device: str = "auto"


class _GramMatrix(torch.autograd.Function):
    """``x @ x.mT``. Its symmetry reduces the backward pass from two matrix products to one."""

    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        context.save_for_backward(vectors)
        return vectors @ vectors.mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return (gradient + gradient.mT) @ context.saved_tensors[0]


def compute_margin_loss(fused: Tensor, words: Tensor, cosine: bool) -> Tensor:
    """Compute the mean max-margin loss of each run.

    Parameters
    ----------
    fused : Tensor of shape (runs, 2 * batch_size or 4 * batch_size, dim)
        Vectors of the pairs' first words, their second words and, optionally, a negative for each. Without negatives,
        a word's negative is the most similar word of the batch outside its own pair.
    words : Tensor of shape (runs, 2 * batch_size)
        Indices of the first and second words.
    cosine : bool
        Score by cosine instead of dot product.

    Returns
    -------
    Tensor of shape (runs,)
    """
    word_count = words.shape[1]
    batch_size = word_count // 2
    scores = _GramMatrix.apply(fused)
    if cosine:
        # Normalizing the scores takes fewer operations than normalizing the vectors.
        inverse_norms = scores.diagonal(dim1=1, dim2=2).clamp_min(1e-24).rsqrt()
        scores = scores * inverse_norms[:, :, None] * inverse_norms[:, None]
    positive = scores.diagonal(batch_size, 1, 2)[:, :batch_size].repeat(1, 2)
    if fused.shape[1] > word_count:
        negative = scores.diagonal(word_count, 1, 2)
    else:
        partners = words.roll(batch_size, 1)
        in_own_pair = (words[:, :, None] == words[:, None]) | (partners[:, :, None] == words[:, None])
        negative = scores.masked_fill(in_own_pair, -torch.inf).max(-1).values
    return 2 * torch.relu(_MARGIN - positive + negative).mean(-1)


class _BatchedAdagrad:
    """Adagrad with a learning rate and a clipped gradient norm per run; torch's optimizers have one per tensor."""

    def __init__(self, parameters: Sequence[Tensor], learning_rates: Sequence[float]) -> None:
        self.parameters = parameters
        self._squared_sums = [torch.zeros_like(parameter) for parameter in parameters]
        self._learning_rates = torch.tensor(learning_rates, device=parameters[0].device)[:, None, None]

    @torch.no_grad()
    def apply_gradients(self, gradients: Sequence[Tensor]) -> None:
        norms = torch.stack([torch.linalg.vector_norm(gradient, dim=(1, 2), keepdim=True) for gradient in gradients])
        scales = (_MAX_GRADIENT_NORM / (torch.linalg.vector_norm(norms, dim=0) + 1e-6)).clamp_max(1)
        for parameter, gradient, squared_sum in zip(self.parameters, gradients, self._squared_sums, strict=True):
            clipped = gradient * scales
            squared_sum.addcmul_(clipped, clipped)
            parameter.addcdiv_(clipped.mul_(self._learning_rates), squared_sum.sqrt().add_(_ADAGRAD_EPSILON), value=-1)


class GateTrainer:
    """The state of a sweep, resident on one device. The parameters are those of `train_gates`."""

    def __init__(
        self,
        parts: Sequence[FloatArray],
        categories: IntArray,
        category_count: int,
        pairs: IntArray,
        runs: Sequence[Run],
        config: GateTrainingConfig,
    ) -> None:
        dims = [part.shape[1] for part in parts]
        device = choose_device(config.device, cpu_seconds=_estimate_sweep_seconds(dims, len(pairs), len(runs), config))
        self.model = GatedFusion(
            dims, len(runs), by_sample=config.by_sample, vector=config.vector, category_count=category_count
        ).to(device)
        self._config = config
        self._vectors = torch.as_tensor(np.hstack(parts), dtype=torch.float32, device=device)
        self._categories = torch.tensor(categories, device=device)
        self._optimizer = _BatchedAdagrad(list(self.model.parameters()), [run.learning_rate for run in runs])
        self._sampler = PairSampler(
            torch.tensor(pairs, dtype=torch.int64, device=device),
            [run.seed for run in runs],
            len(self._vectors),
            sample_negatives=not config.hardest_negatives,
        )
        self._samples = self._sampler.sample_epoch(0)
        self._batch_indices = torch.arange(config.batch_size, device=device)  # advanced on the device by each step
        self._device = device

    def _run_step(self, batch_size: int) -> None:
        words = self._samples.index_select(2, self._batch_indices[:batch_size]).flatten(1)
        self._batch_indices += batch_size
        with torch.enable_grad():
            fused = self.model(torch.nn.functional.embedding(words, self._vectors), self._categories[words])
            loss = compute_margin_loss(fused, words[:, : 2 * batch_size], self._config.cosine)
            self._optimizer.apply_gradients(torch.autograd.grad(loss.sum(), self._optimizer.parameters))

    def run_epochs(self) -> None:
        """Train for ``config.epochs``, without a host synchronization or a transfer."""
        pair_count = self._samples.shape[2]
        batch_size = self._config.batch_size
        batch_sizes = [min(batch_size, pair_count - start) for start in range(0, pair_count, batch_size)]
        # A graph has static shapes, so a shorter last batch has its own.
        steps = {
            size: make_graphed_step(functools.partial(self._run_step, size), self._device) for size in set(batch_sizes)
        }
        for epoch in range(self._config.epochs):
            self._samples.copy_(self._sampler.sample_epoch(epoch))
            torch.arange(batch_size, out=self._batch_indices)
            for size in batch_sizes:
                steps[size]()


def _estimate_sweep_seconds(dims: Sequence[int], pair_count: int, run_count: int, config: GateTrainingConfig) -> float:
    """Return a lower estimate of the sweep's duration on the CPU."""
    word_count = 2 * config.batch_size
    gate_size = sum(dim * dim for dim in dims) if config.by_sample and config.vector else sum(dims)
    flops_per_step = 4 * run_count * word_count * (word_count * sum(dims) + gate_size)
    step_count = config.epochs * math.ceil(pair_count / config.batch_size)
    return step_count * (_CPU_DISPATCH_SECONDS + estimate_cpu_seconds(flops_per_step))


def train_gates(
    parts: Sequence[FloatArray],
    categories: IntArray,
    category_count: int,
    pairs: IntArray,
    runs: Sequence[Run],
    config: GateTrainingConfig,
) -> list[list[dict[str, Array]]]:
    """Train one gate per part for each run. A run's result does not depend on the other runs.

    Parameters
    ----------
    parts : sequence of ndarray of shape (word_count, dim)
        Frozen vectors of each modality.
    categories : ndarray of shape (word_count,)
        Category index of each word, below `category_count`.
    category_count : int
    pairs : ndarray of shape (pair_count, 2)
        Row indices of related words.
    runs : sequence of Run
    config : GateTrainingConfig

    Returns
    -------
    list of list of dict
        For each run and part, the gate's arrays: ``table``, or ``weight`` and ``bias``.
    """
    trainer = GateTrainer(parts, categories, category_count, pairs, runs, config)
    trainer.run_epochs()
    gates = [
        {name: tensor.detach().cpu().numpy() for name, tensor in gate.export_parameters().items()}
        for gate in trainer.model.gates
    ]
    return [[{name: array[run].copy() for name, array in gate.items()} for gate in gates] for run in range(len(runs))]
