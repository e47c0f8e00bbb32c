"""Two kernel ridge regressions that score answers beside the network.

With under a thousand images, a network memorizes them before it learns what is in them. These have closed forms:

- The *answer* regression predicts the answer, with the product of a question kernel and an image kernel.
- The *presence* regression predicts, from the image alone, which answers occur in any question or answer about it.
  "What is on the table?" thereby teaches what a table looks like.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from gensim_mmfuse.utils.vocabulary import tokenize
from gensim_mmfuse.vqa.dataset import Batch, Dataset
from gensim_mmfuse.vqa.tokens import PADDING_ID

# A larger training set is sampled, since fitting takes cubic time.
MAX_SUPPORT_QUESTIONS = 8192
MAX_SUPPORT_IMAGES = 2000
_MAX_GRID = 3
_IMAGES_PER_BATCH = 32
_QUESTION_GAMMA = 2.0
_QUESTION_KERNEL_OFFSET = 0.1  # lets the image contribute whatever the question
_ANSWER_ALPHA = 1.5
_PRESENCE_ALPHA = 1.0
_PRESENCE_RELATIVE_SMOOTHING = 0.2
_PRESENCE_SMOOTHING = 0.01


def embed_regions(regions: Tensor) -> Tensor:
    """Pool `regions` to at most 3 × 3, and scale them so that the image kernel of each image with itself is 1."""
    if (grid := math.isqrt(regions.shape[1])) > _MAX_GRID:
        regions = functional.adaptive_avg_pool2d(regions.mT.unflatten(2, (grid, grid)), _MAX_GRID).flatten(2).mT
    regions = functional.normalize(regions, dim=2)
    self_similarity = (regions @ regions.mT).relu().square().sum(dim=(1, 2), keepdim=True)
    return regions * self_similarity.clamp_min(1) ** -0.25


def compute_image_kernel(a: Tensor, b: Tensor) -> Tensor:
    """Sum the squared positive dot products over all pairs of regions, so that an object matches at any position."""
    blocks = []
    for images in a.split(_IMAGES_PER_BATCH):
        products = (images.flatten(0, 1) @ b.flatten(0, 1).T).relu_().square_()
        blocks.append(products.view(len(images), a.shape[1], -1).sum(dim=1).unflatten(1, b.shape[:2]).sum(dim=2))
    return torch.cat(blocks)


def _average_words(token_ids: Tensor, word_vectors: Tensor, word_weights: Tensor) -> Tensor:
    unique_ids, inverse_indices = token_ids.unique(return_inverse=True)
    weighted = functional.normalize(word_vectors[unique_ids].float()) * word_weights[unique_ids, None]
    return functional.normalize(functional.embedding_bag(inverse_indices, weighted, mode="sum"))


def _compute_idf(token_ids: Tensor, vocabulary_size: int) -> Tensor:
    sorted_ids = token_ids.sort(dim=1).values
    is_first = sorted_ids != functional.pad(sorted_ids, (1, -1), value=PADDING_ID)
    document_counts = sorted_ids[is_first].bincount(minlength=vocabulary_size)
    return ((1 + len(token_ids)) / (1 + document_counts)).log() + 1


def _compute_product_kernel(a: Tensor, b: Tensor, image_kernel: Tensor) -> Tensor:
    """Multiply the RBF kernel of the questions `a` and `b` by their `image_kernel`, which is modified."""
    question_kernel = (a @ b.T).sub_(1).mul_(_QUESTION_GAMMA).exp_()
    return question_kernel.add_(_QUESTION_KERNEL_OFFSET).mul_(image_kernel.add_(1))


def _solve_ridge(kernel: Tensor, targets: Tensor, alpha: float) -> Tensor:
    kernel.diagonal().add_(alpha)
    factor, error_code = torch.linalg.cholesky_ex(kernel)
    # The rectified image kernel is not positive semidefinite for every input.
    return torch.linalg.solve(kernel, targets) if error_code else torch.cholesky_solve(targets, factor)


def _find_present_answers(dataset: Dataset, images: list[int], answers: list[str]) -> Tensor:
    """Return, for each of `images` and `answers`, whether all words of the answer occur in the image's texts."""
    image_words: dict[int, set[str]] = {image: set() for image in images}
    for question, image in zip(dataset.questions, dataset.image_indices.tolist(), strict=True):
        if image in image_words:
            image_words[image].update(tokenize(" ".join([question.text, *question.answers]).replace("_", " ")))
    answer_words = [set(tokenize(answer.replace("_", " "))) for answer in answers]
    return torch.tensor([[required <= words for required in answer_words] for words in image_words.values()]).float()


class KernelModel(NamedTuple):
    """The support sets and dual coefficients of the answer and presence regressions."""

    word_weights: Tensor  # (token ids,): inverse document frequencies
    question_mean: Tensor  # (word dim,)
    support_questions: Tensor  # (support questions, word dim)
    support_image_indices: Tensor  # (support questions,), into `support_regions`
    support_regions: Tensor  # (support images, regions, dim)
    answer_coefficients: Tensor  # (support questions, answers)
    presence_coefficients: Tensor  # (support images, answers)
    presence_prior: Tensor  # (answers,)

    @classmethod
    def from_dataset(cls, dataset: Dataset, labels: Tensor, answers: list[str], word_vectors: Tensor) -> Self:
        """Fit both regressions, on the device of `word_vectors`.

        Parameters
        ----------
        dataset : Dataset
            The training questions, with projected regions.
        labels : Tensor
            Each question's index into `answers`, or -1.
        answers : list of str
            The answer classes.
        word_vectors : Tensor
            Indexed by token id.
        """
        device = word_vectors.device
        images = dataset.image_indices.unique()
        images = images[torch.randperm(len(images))[:MAX_SUPPORT_IMAGES]].sort().values
        rows = torch.isin(dataset.image_indices, images).nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows))[:MAX_SUPPORT_QUESTIONS]]
        image_indices = torch.searchsorted(images, dataset.image_indices[rows]).to(device)
        regions = embed_regions(dataset.regions[images].to(device).float())
        image_kernel = compute_image_kernel(regions, regions)

        word_weights = _compute_idf(dataset.token_ids, len(word_vectors)).to(device)
        questions = _average_words(dataset.token_ids[rows].to(device), word_vectors, word_weights)
        question_mean = questions.mean(dim=0)
        questions = functional.normalize(questions - question_mean, eps=1e-3)
        kernel = _compute_product_kernel(questions, questions, image_kernel[image_indices][:, image_indices])
        targets = (labels[rows, None] == torch.arange(len(answers))).to(device).float()
        answer_coefficients = _solve_ridge(kernel, targets, _ANSWER_ALPHA)

        presence = _find_present_answers(dataset, images.tolist(), answers).to(device)
        prior = presence.mean(dim=0)
        presence_coefficients = _solve_ridge(image_kernel, presence - prior, _PRESENCE_ALPHA)
        return cls(
            word_weights,
            question_mean,
            questions,
            image_indices,
            regions,
            answer_coefficients,
            presence_coefficients,
            prior,
        )

    def compute_scores(self, batch: Batch, word_vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the answer regression's output, and the log ratio of presence to its prior, each (batch, answers)."""
        image_kernel = compute_image_kernel(embed_regions(batch.regions), self.support_regions)
        presence = (image_kernel @ self.presence_coefficients + self.presence_prior).relu()
        smoothing = _PRESENCE_RELATIVE_SMOOTHING * self.presence_prior + _PRESENCE_SMOOTHING
        log_ratios = ((presence + smoothing) / (self.presence_prior + smoothing)).log()

        questions = _average_words(batch.token_ids, word_vectors, self.word_weights)
        questions = functional.normalize(questions - self.question_mean, eps=1e-3)
        pair_kernel = image_kernel[:, self.support_image_indices][batch.image_indices]
        kernel = _compute_product_kernel(questions, self.support_questions, pair_kernel)
        return kernel @ self.answer_coefficients, log_ratios[batch.image_indices]
