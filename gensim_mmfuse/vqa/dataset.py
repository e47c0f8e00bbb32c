"""Questions and their images as tensors."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from gensim_mmfuse.utils.types import FilePath
from gensim_mmfuse.vision.backbones import Backbone
from gensim_mmfuse.vision.decoding import View
from gensim_mmfuse.vision.extraction import Extractor
from gensim_mmfuse.vision.images import ImageDirectory
from gensim_mmfuse.vqa.questions import Question

_REGION_DIM = 256
_MAX_PCA_REGIONS = 20_000
_IMAGES_PER_BATCH = 64


class Batch(NamedTuple):
    """The inputs for some questions, on the model's device."""

    token_ids: Tensor  # (questions, max_length)
    image_indices: Tensor  # (questions,), into `regions`
    regions: Tensor  # float32 (distinct images, regions, dim)


class Dataset(NamedTuple):
    """Questions with their token ids and region features, on the CPU."""

    questions: Sequence[Question]
    token_ids: Tensor  # (questions, max_length)
    image_indices: Tensor  # (questions,), into `regions`
    regions: Tensor  # float16 (images, regions, dim)

    def select_rows(self, rows: Tensor) -> Self:
        """Return the questions `rows`. `regions` is shared."""
        questions = [self.questions[row] for row in rows.tolist()]
        return self._replace(
            questions=questions, token_ids=self.token_ids[rows], image_indices=self.image_indices[rows]
        )

    def get_batch(self, rows: Tensor, device: torch.device) -> Batch:
        """Copy the inputs of the questions `rows` to `device`."""
        images, inverse_indices = self.image_indices[rows].unique(return_inverse=True)
        regions = self.regions[images].to(device).float()
        return Batch(self.token_ids[rows].to(device), inverse_indices.to(device), regions)

    def iter_batches(self, batch_size: int, device: torch.device) -> Iterator[Batch]:
        """Yield the inputs of all questions, in order."""
        return (self.get_batch(rows, device) for rows in torch.arange(len(self.questions)).split(batch_size))


class RegionProjection(NamedTuple):
    """Layer normalization of each region's features, followed by PCA."""

    mean: Tensor
    axes: Tensor  # (backbone dim, projected dim)

    @classmethod
    def from_regions(cls, regions: Tensor) -> Self:
        """Fit the PCA to a random sample of the images in `regions`."""
        images = torch.randperm(len(regions))[: max(2, _MAX_PCA_REGIONS // regions.shape[1])]
        sample = _normalize_regions(regions[images]).flatten(0, 1)
        mean = sample.mean(dim=0)
        sample -= mean
        return cls(mean, torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -_REGION_DIM:].flip(1).contiguous())

    def project_regions(self, regions: Tensor) -> Tensor:
        """Return the projected `regions`, as float16."""
        batches = regions.split(_IMAGES_PER_BATCH)
        return torch.cat([((_normalize_regions(batch) - self.mean) @ self.axes).half() for batch in batches])


def _normalize_regions(regions: Tensor) -> Tensor:
    return functional.layer_norm(regions.float(), regions.shape[-1:])


def extract_regions(paths: Sequence[FilePath], backbone: Backbone) -> Tensor:
    """Return the features of the image files `paths`, as float16 with shape (images, regions, dim)."""
    regions = torch.empty(0)
    for index, features in enumerate(Extractor(backbone).iter_required_features(map(View, paths), len(paths))):
        if index == 0:
            regions = torch.empty(len(paths), *features.shape, dtype=torch.float16)
        regions[index] = torch.from_numpy(features)
    return regions


def find_images(questions: Sequence[Question], images: FilePath) -> tuple[list[str], Tensor]:
    """Return the distinct image files of `questions` in the directory `images`, and each question's index into them."""
    first_locations: dict[str, str] = {}
    for question in questions:
        first_locations.setdefault(question.image, question.location)
    paths = itertools.starmap(ImageDirectory(images).find_image, first_locations.items())
    path_to_index: dict[str, int] = {}
    name_to_index = {
        name: path_to_index.setdefault(path, len(path_to_index))
        for name, path in zip(first_locations, paths, strict=True)
    }
    return list(path_to_index), torch.tensor([name_to_index[question.image] for question in questions])
