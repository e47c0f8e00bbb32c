"""Fitting the members of an ensemble, and their weights."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gensim_mmfuse.utils.progress import track_progress
from gensim_mmfuse.vqa.config import NetworkConfig
from gensim_mmfuse.vqa.dataset import Dataset
from gensim_mmfuse.vqa.ensemble import Ensemble
from gensim_mmfuse.vqa.kernel_model import KernelModel
from gensim_mmfuse.vqa.metrics import normalize_answer
from gensim_mmfuse.vqa.network import Network, NetworkConstants
from gensim_mmfuse.vqa.questions import Question
from gensim_mmfuse.vqa.tokens import Tokenizer

MAX_ANSWERS = 2000
_BATCH_SIZE = 128
_MIN_BATCHES_PER_EPOCH = 8
_WEIGHT_DECAY = 0.1
_IMAGE_NORM = 3.0  # root mean square norm of the scaled mean region; larger values overfit
_MAX_IMAGES_FOR_SCALE = 2000
_PRIOR_WEIGHTS = (0.5, 4.0, 0.55)
_PRIOR_STRENGTH = 5.0  # keeps the weights near the prior when there are few validation questions


class TrainingConfig(NamedTuple):
    """The inputs of training other than the questions."""

    network: NetworkConfig
    tokenizer: Tokenizer
    word_vectors: Tensor  # on the training device
    epochs: int
    learning_rate: float


def _get_majority_answer(question: Question) -> str:
    return collections.Counter(question.answers).most_common(1)[0][0]


def select_answers(questions: Sequence[Question]) -> list[str]:
    """Return the most frequent answers of `questions` after normalization, each in its most frequent spelling."""
    spellings: dict[str, str] = {}
    counts: collections.Counter[str] = collections.Counter()
    for answer, count in collections.Counter(map(_get_majority_answer, questions)).most_common():
        counts[spellings.setdefault(normalize_answer(answer), answer)] += count
    return [answer for answer, _ in counts.most_common(MAX_ANSWERS)]


def compute_labels(questions: Sequence[Question], answers: list[str]) -> Tensor:
    """Return the index into `answers` of each question's majority answer, or -1."""
    answer_to_label = {normalize_answer(answer): label for label, answer in enumerate(answers)}
    return torch.tensor([answer_to_label.get(normalize_answer(_get_majority_answer(q)), -1) for q in questions])


def _compute_constants(dataset: Dataset, answers: list[str], config: TrainingConfig) -> NetworkConstants:
    images = dataset.regions[dataset.image_indices.unique()[:_MAX_IMAGES_FOR_SCALE]].mean(dim=1).float()
    scale = _IMAGE_NORM / images.square().sum(dim=1).mean().sqrt().clamp_min(1e-3)
    answer_words = config.word_vectors[config.tokenizer.encode_answers(answers).to(config.word_vectors.device)]
    answer_vectors = functional.normalize(functional.normalize(answer_words.float(), dim=2).sum(dim=1))
    return NetworkConstants(config.word_vectors, images.mean(dim=0), scale, answer_vectors)


def fit_network(dataset: Dataset, answers: list[str], config: TrainingConfig) -> Network:
    """Train a network with AdamW and a linearly decaying learning rate, and return it in evaluation mode."""
    device = config.word_vectors.device
    labels = compute_labels(dataset.questions, answers)
    rows = (labels >= 0).nonzero()[:, 0]
    network = Network(config.network, _compute_constants(dataset, answers, config), len(answers)).to(device)
    assert network.head is not None
    with torch.no_grad():
        network.head.output.bias.copy_(labels[rows].bincount(minlength=len(answers)).log1p())
    parameter_groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": _WEIGHT_DECAY},
        {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, config.learning_rate, fused=True)
    batch_size = min(_BATCH_SIZE, math.ceil(len(rows) / _MIN_BATCHES_PER_EPOCH))
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, config.epochs * math.ceil(len(rows) / batch_size))
    for _ in track_progress(range(config.epochs), "Training"):
        for batch_rows in rows[torch.randperm(len(rows))].split(batch_size):
            batch = dataset.get_batch(batch_rows, device)
            logits, _ = network(batch.token_ids, batch.regions[batch.image_indices])
            optimizer.zero_grad()
            functional.cross_entropy(logits, labels[batch_rows].to(device)).backward()
            optimizer.step()
            scheduler.step()
    optimizer.zero_grad()
    return network.eval()


def fit_members(dataset: Dataset, answers: list[str], config: TrainingConfig) -> Ensemble:
    """Fit the network and the kernel model. The ensemble has the prior weights."""
    network = fit_network(dataset, answers, config)
    labels = compute_labels(dataset.questions, answers)
    kernel_model = KernelModel.from_dataset(dataset, labels, answers, config.word_vectors)
    return Ensemble(network, torch.tensor(_PRIOR_WEIGHTS, device=config.word_vectors.device), kernel_model)


def fit_weights(member_scores: Tensor, labels: Tensor) -> Tensor:
    """Return the positive weights of maximum posterior probability, which also calibrate the ensemble.

    Parameters
    ----------
    member_scores : Tensor of shape (questions, answers, members)
        Scores of questions about images that the members were not trained on.
    labels : Tensor of shape (questions,)
        The correct answers. Questions with the label -1 are ignored.
    """
    prior = torch.tensor(_PRIOR_WEIGHTS, device=member_scores.device)
    labels = labels.to(member_scores.device)
    log_ratios = torch.zeros_like(prior, requires_grad=True)
    optimizer = torch.optim.LBFGS([log_ratios], line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = member_scores @ (prior * log_ratios.exp())
        log_loss = functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
        loss = (log_loss + _PRIOR_STRENGTH * log_ratios.square().sum()) / len(labels)
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return prior * log_ratios.detach().exp()
