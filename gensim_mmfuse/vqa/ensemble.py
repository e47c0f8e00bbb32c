"""The weighted sum of the network's and the kernel model's scores."""

import dataclasses
from collections.abc import Iterator

import torch
from torch import Tensor

from gensim_mmfuse.vqa.dataset import Batch, Dataset, RegionProjection
from gensim_mmfuse.vqa.kernel_model import KernelModel
from gensim_mmfuse.vqa.network import Network

_BATCH_SIZE = 256


@dataclasses.dataclass(eq=False)
class Ensemble:
    """All tensors of a model. Format version 1 has only a `network`.

    Attributes
    ----------
    network : Network
        In evaluation mode.
    weights : Tensor
        For the network's logits, the answer regression and the presence regression.
    kernel_model : KernelModel, optional
        On the network's device.
    region_projection : RegionProjection, optional
        On the CPU. The other members take the regions that it outputs.
    """

    network: Network
    weights: Tensor
    kernel_model: KernelModel | None = None
    region_projection: RegionProjection | None = None

    @property
    def device(self) -> torch.device:
        """The device of `network`."""
        return self.network.image_mean.device

    @torch.no_grad()
    def compute_member_scores(self, batch: Batch) -> Tensor:
        """Return the unweighted scores, with shape (batch, answers, members)."""
        scores = [self.network(batch.token_ids, batch.regions[batch.image_indices])[0]]
        if self.kernel_model is not None:
            scores += self.kernel_model.compute_scores(batch, self.network.encoder.vectors)
        return torch.stack(scores, dim=2)

    def iter_member_scores(self, dataset: Dataset) -> Iterator[Tensor]:
        """Yield `compute_member_scores` for the questions of `dataset`, in batches."""
        return map(self.compute_member_scores, dataset.iter_batches(_BATCH_SIZE, self.device))

    def compute_probabilities(self, batch: Batch) -> Tensor:
        """Return the probability of each answer, with shape (batch, answers)."""
        return (self.compute_member_scores(batch) @ self.weights).softmax(dim=1)

    def predict_labels(self, dataset: Dataset) -> list[int]:
        """Return the index of the most probable answer to each question of `dataset`."""
        return torch.cat([(scores @ self.weights).argmax(1) for scores in self.iter_member_scores(dataset)]).tolist()
