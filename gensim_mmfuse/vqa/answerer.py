"""A trained question-answering model."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Self, TypedDict

import torch
from torch import Tensor

from gensim_mmfuse.io.streams import check_writable
from gensim_mmfuse.utils.devices import choose_device
from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.vision.backbones import Backbone
from gensim_mmfuse.vqa.config import NetworkConfig
from gensim_mmfuse.vqa.dataset import Batch, Dataset, extract_regions, find_images
from gensim_mmfuse.vqa.ensemble import Ensemble
from gensim_mmfuse.vqa.heatmap import write_heatmap
from gensim_mmfuse.vqa.metrics import compute_mean_accuracy
from gensim_mmfuse.vqa.network import Network
from gensim_mmfuse.vqa.questions import Question, read_questions
from gensim_mmfuse.vqa.storage import ModelContent, read_model, write_model
from gensim_mmfuse.vqa.tokens import Tokenizer


class Scores(TypedDict):
    """The mean accuracy, from 0 to 1, and the number of questions."""

    accuracy: float
    questions: int


class Prediction(TypedDict):
    """An entry of VQA's official results format."""

    question_id: int | str
    answer: str


@dataclasses.dataclass(eq=False)
class Answerer:
    """A model that answers questions about images. Create one with `train` or `Answerer.load`.

    Attributes
    ----------
    config : NetworkConfig
        The fusion layer, glimpses, sizes, backbone and grid.
    answers : list of str
        The answers that the model chooses among.
    """

    config: NetworkConfig
    tokenizer: Tokenizer
    answers: list[str]
    ensemble: Ensemble

    @property
    def words(self) -> list[str]:
        """The words whose vectors the model stores."""
        return self.tokenizer.words

    @property
    def network(self) -> Network:
        """The neural network of the ensemble."""
        return self.ensemble.network

    @functools.cached_property
    def _backbone(self) -> Backbone:
        return Backbone(self.config.backbone, str(self.ensemble.device), self.config.grid)

    def _extract_regions(self, paths: Sequence[FilePath]) -> Tensor:
        regions = extract_regions(paths, self._backbone)
        projection = self.ensemble.region_projection
        return regions if projection is None else projection.project_regions(regions)

    def _predict_answers(self, questions: Sequence[Question], images: FilePath, allow_unknown: bool) -> list[str]:
        token_ids = self.tokenizer.encode_questions(questions, allow_unknown=allow_unknown)
        paths, image_indices = find_images(questions, images)
        dataset = Dataset(questions, token_ids, image_indices, self._extract_regions(paths))
        return [self.answers[label] for label in self.ensemble.predict_labels(dataset)]

    def ask(
        self, image: FilePath, question: str, topn: int = 5, *, attention: FilePath | None = None
    ) -> list[tuple[str, float]]:
        """Answer one question.

        Parameters
        ----------
        image : path
            An image file.
        question : str
            The question.
        topn : int, default=5
            The number of answers.
        attention : path, optional
            Write a heatmap of each glimpse's attention weights to this image file. For a model without attention, it
            shows the probability of the top answer given each region alone.

        Returns
        -------
        list of (str, float)
            Answers and their probabilities, in descending order.
        """
        if attention is not None:
            check_writable(attention, inputs=[image])
        questions = [Question(str(image), question, [], "cannot answer")]
        token_ids = self.tokenizer.encode_questions(questions)
        indices = torch.tensor([0])
        dataset = Dataset(questions, token_ids, indices, self._extract_regions([Path(image).expanduser()]))
        batch = dataset.get_batch(indices, self.ensemble.device)
        probabilities = self.ensemble.compute_probabilities(batch)[0]
        if attention is not None:
            weights = self._compute_region_weights(batch, int(probabilities.argmax()))
            write_heatmap(image, weights.unflatten(1, (self.config.grid, -1)).cpu().numpy(), attention)
        top, labels = probabilities.topk(min(topn, len(self.answers)))
        return list(zip((self.answers[label] for label in labels.tolist()), top.tolist(), strict=True))

    @torch.no_grad()
    def _compute_region_weights(self, batch: Batch, label: int) -> Tensor:
        """Return the weights for a heatmap of one question, with shape (panels, regions)."""
        if self.config.glimpses:
            return self.network(batch.token_ids, batch.regions)[1][0]
        regions = batch.regions.transpose(0, 1)  # each region as an image
        indices = torch.arange(len(regions), device=regions.device)
        single_regions = Batch(batch.token_ids.expand(len(regions), -1), indices, regions)
        return self.ensemble.compute_probabilities(single_regions)[None, :, label]

    def evaluate(self, table: FilePath, images: FilePath, *, image_list: FilePath | None = None) -> Scores:
        """Measure the accuracy on questions that have answers.

        Parameters
        ----------
        table, images, image_list : path
            As in `train`.

        Returns
        -------
        dict
            "accuracy", from 0 to 1, and the number of "questions".
        """
        questions = read_questions(table, image_list)
        predictions = self._predict_answers(questions, images, allow_unknown=False)
        return {"accuracy": compute_mean_accuracy(predictions, questions), "questions": len(questions)}

    def predict(self, table: FilePath, images: FilePath, *, image_list: FilePath | None = None) -> list[Prediction]:
        """Answer every question of a file, which needs no answers.

        Parameters
        ----------
        table : path
            VQA v2's questions file, or a table with the columns image, question and optionally question_id.
        images, image_list : path
            As in `train`.

        Returns
        -------
        list of dict
            "question_id" and "answer" for each question: VQA's official results format. In a table without ids, a
            question's id is the index of its data row, from 0.
        """
        questions = read_questions(table, image_list, require_answers=False)
        answers = self._predict_answers(questions, images, allow_unknown=True)
        return [
            {"question_id": question.question_id, "answer": answer}
            for question, answer in zip(questions, answers, strict=True)
        ]

    def save(self, path: FilePath) -> None:
        """Write the model to `path` as safetensors. An existing file is replaced atomically."""
        write_model(path, ModelContent(self.config, self.tokenizer, self.answers, self.ensemble))

    @classmethod
    def load(cls, path: FilePath, device: str = "auto") -> Self:
        """Read the model that `save` wrote to `path`, onto `device` ("auto", "cpu", "cuda" or "cuda:N")."""
        return cls(*read_model(path, choose_device(device)))
