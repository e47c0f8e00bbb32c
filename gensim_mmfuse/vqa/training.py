"""Training an `Answerer` from files."""

import dataclasses
import logging
import math

import torch
from torch import Tensor

from gensim_mmfuse.sources.loader import Source, check_source, load_finite_vectors
from gensim_mmfuse.utils import defaults
from gensim_mmfuse.utils.devices import seed_torch
from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.vision.backbones import Backbone, resolve_backbone_device
from gensim_mmfuse.vqa.answerer import Answerer
from gensim_mmfuse.vqa.config import NetworkConfig, get_hyperparameters
from gensim_mmfuse.vqa.dataset import Dataset, RegionProjection, extract_regions, find_images
from gensim_mmfuse.vqa.fitting import TrainingConfig, compute_labels, fit_members, fit_weights, select_answers
from gensim_mmfuse.vqa.fusion_layers import Sizes
from gensim_mmfuse.vqa.metrics import compute_mean_accuracy
from gensim_mmfuse.vqa.questions import read_questions
from gensim_mmfuse.vqa.tokens import select_word_vectors

logger = logging.getLogger(__name__)

MIN_IMAGES_FOR_ATTENTION = 10_000
_DEFAULT_GLIMPSES = 2
_VALIDATION_FRACTION = 0.1
_MAX_VALIDATION_QUESTIONS = 5000


def train(
    table: FilePath,
    images: FilePath,
    vectors: Source,
    *,
    image_list: FilePath | None = None,
    fusion: str = "mutan",
    glimpses: int | None = None,
    sizes: Sizes | None = None,
    backbone: str = defaults.BACKBONE,
    grid: int = 3,
    epochs: int = 12,
    seed: int = 0,
    device: str = "auto",
) -> Answerer:
    """Train a model that answers questions about images.

    A tenth of the images is held out to fit the ensemble's weights. Its members are then refitted on all images.

    Parameters
    ----------
    table : path
        A table with the columns image, question and answer, or either JSON file of a VQA v2 split.
    images : path
        The directory that contains the images, at any depth.
    vectors : path, str or KeyedVectors
        Word vectors, from any source of `load_vectors`.
    image_list : path, optional
        A file with one image name on each line. Questions about other images are omitted.
    fusion : str, default="mutan"
        A key of `FUSIONS`.
    glimpses : int, optional
        The number of attention maps, or 0 for no attention. By default, 2 with at least 10,000 images, otherwise 0.
    sizes : Sizes, optional
        The fusion layer's sizes and dropout. By default, those that were tuned for `fusion`.
    backbone : str
        A timm model.
    grid : int, default=3
        An image has `grid` × `grid` regions.
    epochs : int, default=12
        Passes over the questions.
    seed : int, default=0
        Seeds the validation split and training.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Answerer
        The trained model.
    """
    if epochs < 1:
        raise ValueError(f"epochs must be at least 1, got {epochs}")
    tuned = get_hyperparameters(fusion)
    config = NetworkConfig(fusion, glimpses or 0, Sizes(*sizes or tuned.sizes), backbone, grid)
    check_source(vectors)
    questions = read_questions(table, image_list)
    paths, image_indices = find_images(questions, images)
    if len(paths) < 2:
        raise ValueError(f"{table} has questions about one image; validation needs a second")
    extractor = Backbone(backbone, resolve_backbone_device(device, len(paths)), grid)
    if glimpses is None and len(paths) >= MIN_IMAGES_FOR_ATTENTION:
        config = dataclasses.replace(config, glimpses=_DEFAULT_GLIMPSES)
    tokenizer, word_vectors = select_word_vectors(load_finite_vectors(vectors, device, "word"), questions)
    token_ids = tokenizer.encode_questions(questions)
    regions = extract_regions(paths, extractor)
    training_config = TrainingConfig(config, tokenizer, word_vectors.to(extractor.device), epochs, tuned.learning_rate)
    with seed_torch(seed, extractor.device):
        projection = RegionProjection.from_regions(regions)
        regions = projection.project_regions(regions)
        dataset = Dataset(questions, token_ids, image_indices, regions)
        weights = _fit_weights_on_validation(dataset, training_config)
        logger.info("Refitting on all %s questions", f"{len(questions):,}")
        answers = select_answers(questions)
        ensemble = fit_members(dataset, answers, training_config)
    ensemble = dataclasses.replace(ensemble, weights=weights, region_projection=projection)
    return Answerer(config, tokenizer, answers, ensemble)


def split_dataset(dataset: Dataset, validation_fraction: float) -> tuple[Dataset, Dataset]:
    """Split `dataset` at random into training and validation questions that have no image in common."""
    image_count = len(dataset.regions)
    validation_images = torch.randperm(image_count)[: math.ceil(image_count * validation_fraction)]
    is_validation = torch.isin(dataset.image_indices, validation_images)
    validation_rows = is_validation.nonzero()[:_MAX_VALIDATION_QUESTIONS, 0]
    return dataset.select_rows((~is_validation).nonzero()[:, 0]), dataset.select_rows(validation_rows)


def _fit_weights_on_validation(dataset: Dataset, config: TrainingConfig) -> Tensor:
    training, validation = split_dataset(dataset, _VALIDATION_FRACTION)
    logger.info("Training on %s questions", f"{len(training.questions):,}")
    answers = select_answers(training.questions)
    member_scores = torch.cat(list(fit_members(training, answers, config).iter_member_scores(validation)))
    weights = fit_weights(member_scores, compute_labels(validation.questions, answers))
    predictions = (answers[label] for label in (member_scores @ weights).argmax(dim=1).tolist())
    accuracy = compute_mean_accuracy(predictions, validation.questions)
    logger.info("Accuracy %.3f on %s held-out questions", accuracy, f"{len(validation.questions):,}")
    return weights
