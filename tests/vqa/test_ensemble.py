"""The kernel model against scikit-learn, and the ensemble's weights and data split."""

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from gensim_mmfuse.vqa.dataset import Dataset
from gensim_mmfuse.vqa.fitting import fit_weights
from gensim_mmfuse.vqa.kernel_model import KernelModel
from gensim_mmfuse.vqa.questions import Question
from gensim_mmfuse.vqa.tokens import Tokenizer
from gensim_mmfuse.vqa.training import split_dataset
from tests.reference import normalize_rows
from tests.vision.backbones import DEVICES

WORDS = [f"w{index}" for index in range(20)]
ANSWERS = WORDS[:4]


@pytest.fixture
def dataset():
    """Three questions about each of 20 images."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    questions = [Question("", " ".join(rng.choice(WORDS, 2 + row % 3)), [rng.choice(ANSWERS)], "") for row in range(60)]
    token_ids = Tokenizer(WORDS).encode_questions(questions)
    return Dataset(questions, token_ids, torch.arange(60) // 3, torch.randn(20, 9, 8).half())


def fit_kernel_model(dataset, word_vectors):
    labels = torch.tensor([ANSWERS.index(question.answers[0]) for question in dataset.questions])
    return KernelModel.from_dataset(dataset, labels, ANSWERS, word_vectors), labels


@pytest.mark.parametrize("device", DEVICES)
def test_kernel_model_equals_scikit_learn(dataset, device):
    word_vectors = torch.cat([torch.zeros(1, 6), torch.randn(20, 6)])
    model, labels = fit_kernel_model(dataset.select_rows(torch.arange(45)), word_vectors.to(device))
    actual = model.compute_scores(dataset.get_batch(torch.arange(45, 60), device), word_vectors.to(device))

    regions = normalize_rows(dataset.regions.double().numpy().reshape(-1, 8)).reshape(20, 9, 8)
    image_kernel = np.array([[((a @ b.T).clip(0) ** 2).sum() for b in regions] for a in regions])
    image_kernel /= np.sqrt(np.outer(image_kernel.diagonal(), image_kernel.diagonal()))
    texts = [question.text for question in dataset.questions]
    tfidf = TfidfVectorizer(vocabulary=WORDS).fit(texts[:45]).transform(texts)
    questions = normalize_rows(tfidf @ normalize_rows(word_vectors[1:].numpy()))
    question_kernel = rbf_kernel(normalize_rows(questions - questions[:45].mean(axis=0)), gamma=1)
    kernel = (question_kernel + 0.1) * (np.kron(image_kernel, np.ones((3, 3))) + 1)
    regression = KernelRidge(1.5, kernel="precomputed").fit(kernel[:45, :45], np.eye(4)[labels])
    np.testing.assert_allclose(actual[0].cpu(), regression.predict(kernel[45:, :45]), atol=1e-4)

    is_mentioned = [[answer in [*q.text.split(), *q.answers] for answer in ANSWERS] for q in dataset.questions[:45]]
    presence = np.reshape(is_mentioned, (15, 3, 4)).any(axis=1)
    prior = presence.mean(axis=0)
    regression = KernelRidge(1, kernel="precomputed").fit(image_kernel[:15, :15], presence - prior)
    expected = (regression.predict(image_kernel[15:, :15]) + prior).clip(0)
    expected = np.log((expected + 0.2 * prior + 0.01) / (1.2 * prior + 0.01))
    np.testing.assert_allclose(actual[1].cpu(), expected.repeat(3, axis=0), atol=1e-4)


def test_kernel_model_samples_large_training_set(dataset, monkeypatch):
    monkeypatch.setattr("gensim_mmfuse.vqa.kernel_model.MAX_SUPPORT_IMAGES", 10)
    monkeypatch.setattr("gensim_mmfuse.vqa.kernel_model.MAX_SUPPORT_QUESTIONS", 25)
    word_vectors = torch.randn(21, 6)
    model, _ = fit_kernel_model(dataset._replace(regions=torch.randn(20, 25, 8).half()), word_vectors)
    assert model.support_regions.shape == (10, 9, 8)
    assert model.answer_coefficients.shape == (25, 4)
    assert model.support_image_indices.bincount().max() == 3


def test_fit_weights_recovers_generating_weights():
    torch.manual_seed(0)
    scores = torch.randn(5000, 6, 3)
    expected = torch.tensor([1.5, 0.8, 0.3])
    labels = torch.multinomial((scores @ expected).softmax(1), 1)[:, 0]
    torch.testing.assert_close(fit_weights(scores, labels), expected, atol=0.08, rtol=0)


def test_split_dataset_shares_no_image(dataset):
    training, validation = split_dataset(dataset, 0.25)
    assert (len(training.questions), len(validation.questions)) == (45, 15)
    assert not torch.isin(validation.image_indices, training.image_indices).any()
