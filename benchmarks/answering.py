"""The tables of docs/vqa.md.

python -m benchmarks.answering DAQUAR TEXT FUSED    test accuracy
python -m benchmarks.answering DAQUAR TEXT --tune   hyperparameters of each fusion layer, on training images only
"""

import argparse
import collections
import contextlib
import dataclasses
import itertools
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from gensim_mmfuse import MultimodalKeyedVectors, load_vectors, vqa
from gensim_mmfuse.utils import defaults
from gensim_mmfuse.vision.backbones import Backbone
from gensim_mmfuse.vqa.config import TUNED_HYPERPARAMETERS, NetworkConfig
from gensim_mmfuse.vqa.dataset import Dataset, RegionProjection, extract_regions, find_images
from gensim_mmfuse.vqa.ensemble import Ensemble
from gensim_mmfuse.vqa.fitting import TrainingConfig, compute_labels, fit_network, select_answers
from gensim_mmfuse.vqa.metrics import compute_mean_accuracy
from gensim_mmfuse.vqa.questions import Question, read_questions
from gensim_mmfuse.vqa.tokens import select_word_vectors
from gensim_mmfuse.vqa.training import split_dataset

SEEDS = (0, 1, 2)
LEARNING_RATES = (3e-3, 8e-3)
DROPOUTS = (0.2, 0.4)


def read_split(directory: Path, split: str) -> list[Question]:
    return read_questions(directory / "data.csv", directory / f"{split}_images_list.txt")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_baselines(directory: Path) -> None:
    training = read_split(directory, "train")
    test = read_split(directory, "test")
    answers = [question.answers[0] for question in training]
    svm = make_pipeline(CountVectorizer(), LinearSVC(C=0.1)).fit([question.text for question in training], answers)
    baselines = {
        "most frequent answer": [collections.Counter(answers).most_common(1)[0][0]] * len(test),
        "no image: bag-of-words SVM": svm.predict([question.text for question in test]),
    }
    for name, predictions in baselines.items():
        print_row(name, f"{compute_mean_accuracy(predictions, test):.3f}", "")


def print_test_accuracy(
    name: str, directory: Path, vectors: MultimodalKeyedVectors, *, has_images: bool = True
) -> None:
    """Train with each seed, and score the ensemble and its network alone."""
    files = directory / "data.csv", directory / "images"
    zero_regions = mock.patch.object(RegionProjection, "project_regions", lambda _, regions: 0 * regions[..., :1])
    accuracies = []
    with contextlib.nullcontext() if has_images else zero_regions:
        for seed in SEEDS:
            model = vqa.train(*files, vectors, image_list=directory / "train_images_list.txt", seed=seed)
            weights = torch.ones(1, device=model.ensemble.device)
            for ensemble in model.ensemble, dataclasses.replace(model.ensemble, kernel_model=None, weights=weights):
                model.ensemble = ensemble
                accuracies.append(model.evaluate(*files, image_list=directory / "test_images_list.txt")["accuracy"])
    columns = np.reshape(accuracies, (len(SEEDS), 2)).T
    print_row(name, *(f"{column.mean():.3f} ± {column.std(ddof=1):.3f}" for column in columns))


def print_tuning(directory: Path, vectors: MultimodalKeyedVectors) -> None:
    """Train each layer's network with the same settings on two thirds of the training images; score the other third.

    The best setting is that of the highest mean reciprocal rank, which varies less than accuracy.
    """
    torch.manual_seed(0)
    questions = read_split(directory, "train")
    paths, image_indices = find_images(questions, directory / "images")
    tokenizer, word_vectors = select_word_vectors(vectors, questions)
    regions = extract_regions(paths, Backbone(defaults.BACKBONE, grid=3))
    regions = RegionProjection.from_regions(regions).project_regions(regions)
    dataset = Dataset(questions, tokenizer.encode_questions(questions), image_indices, regions)
    training, validation = split_dataset(dataset, 1 / 3)
    answers = select_answers(training.questions)
    labels = compute_labels(validation.questions, answers)

    def score_network(network_config: NetworkConfig, learning_rate: float) -> tuple[float, float]:
        torch.manual_seed(0)
        config = TrainingConfig(network_config, tokenizer, word_vectors, 12, learning_rate)
        ensemble = Ensemble(fit_network(training, answers, config), torch.ones(1))
        logits = torch.cat(list(ensemble.iter_member_scores(validation)))[..., 0]
        ranks = 1 + (logits > logits[torch.arange(len(labels)), labels, None]).sum(dim=1)
        reciprocal_ranks = (labels >= 0) / ranks
        return reciprocal_ranks.mean().item(), (reciprocal_ranks == 1).float().mean().item()

    print_header("`fusion`", "Learning rate", "Dropout", "Mean reciprocal rank", "Accuracy", "With 2 glimpses")
    for fusion, (sizes, _) in TUNED_HYPERPARAMETERS.items():
        results = {
            (config, learning_rate): score_network(config, learning_rate)
            for learning_rate, dropout in itertools.product(LEARNING_RATES, DROPOUTS)
            if (config := NetworkConfig(fusion, 0, sizes._replace(dropout=dropout)))
        }
        (config, learning_rate), scores = max(results.items(), key=lambda item: item[1])
        _, attention_accuracy = score_network(dataclasses.replace(config, glimpses=2), learning_rate)
        cells = (f"{score:.3f}" for score in (*scores, attention_accuracy))
        print_row(f"`{fusion}`", learning_rate, config.sizes.dropout, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("text")
    parser.add_argument("fused", nargs="?")
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    text = load_vectors(arguments.text)
    if arguments.tune:
        print_tuning(arguments.directory, text)
        return
    print_header("Model", "Accuracy", "Its network alone")
    print_baselines(arguments.directory)
    print_test_accuracy("no image: the default model", arguments.directory, text, has_images=False)
    print_test_accuracy("default", arguments.directory, text)
    if arguments.fused:
        print_test_accuracy("default, with fused word vectors", arguments.directory, load_vectors(arguments.fused))


if __name__ == "__main__":
    main()
