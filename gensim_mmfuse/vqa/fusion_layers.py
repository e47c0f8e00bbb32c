"""Layers that fuse a question with an image, and attention built from any of them.

Each is constructed as `Layer(question_size, image_size, output_size, sizes)`. Leading axes broadcast, so a question of
shape (batch, 1, size) is fused with regions of shape (batch, regions, size).
"""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn


class Sizes(NamedTuple):
    """The hyperparameters of a fusion layer. The defaults are the paper's without attention; with it, 310, 510 and 5.

    Attributes
    ----------
    projection : int
        The dimension to which each input is projected.
    core : int
        The dimension of the combination, for `mlp`, `tucker` and `mutan`.
    rank : int
        The maximum rank of each slice of MUTAN's core.
    dropout : float
        The dropout probability of the inputs and of the combination.
    """

    projection: int = 360
    core: int = 360
    rank: int = 10
    dropout: float = 0.5


_DEFAULT_SIZES = Sizes()


class FusionLayer(nn.Module):
    """Projects each input, combines the projections, and maps the result to the outputs.

    Parameters
    ----------
    question_size, image_size, output_size : int
        The dimensions of the inputs and of the output.
    sizes : Sizes
        The hyperparameters.
    """

    def __init__(self, question_size: int, image_size: int, output_size: int, sizes: Sizes = _DEFAULT_SIZES) -> None:
        super().__init__()
        self.dropout = nn.Dropout(sizes.dropout)
        self.question = nn.Linear(question_size, sizes.projection)
        self.image = nn.Linear(image_size, sizes.projection)
        nn.init.ones_(self.image.bias)  # initializes a product to approximately the question alone
        self.output = nn.Linear(self._create_parameters(sizes), output_size)

    def _create_parameters(self, sizes: Sizes) -> int:
        """Create the parameters of `combine`, and return the dimension of its result."""
        return sizes.projection

    def combine(self, question: Tensor, image: Tensor) -> Tensor:
        """Combine the projected `question` and `image`."""
        raise NotImplementedError

    def forward(self, question: Tensor, image: Tensor) -> Tensor:
        """Fuse `question` and `image`, whose leading axes broadcast."""
        question = self.question(self.dropout(question)).tanh()
        image = self.image(self.dropout(image)).tanh()
        return self.output(self.dropout(self.combine(question, image)))


class Concatenation(FusionLayer):
    """Concatenation of the projections."""

    @override
    def _create_parameters(self, sizes: Sizes) -> int:
        return 2 * sizes.projection

    @override
    def combine(self, question: Tensor, image: Tensor) -> Tensor:
        return torch.cat(torch.broadcast_tensors(question, image), dim=-1)


class Sum(FusionLayer):
    """Sum of the projections."""

    @override
    def combine(self, question: Tensor, image: Tensor) -> Tensor:
        return question + image


class Product(FusionLayer):
    """Elementwise product of the projections."""

    @override
    def combine(self, question: Tensor, image: Tensor) -> Tensor:
        return question * image


class MLP(FusionLayer):
    """A hidden layer over the concatenation, whose question term is computed once for all regions."""

    @override
    def _create_parameters(self, sizes: Sizes) -> int:
        self.question_hidden = nn.Linear(sizes.projection, sizes.core)
        self.image_hidden = nn.Linear(sizes.projection, sizes.core, bias=False)
        return sizes.core

    @override
    def combine(self, question: Tensor, image: Tensor) -> Tensor:
        return (self.question_hidden(question) + self.image_hidden(image)).relu()


class Tucker(FusionLayer):
    """A full core tensor. It has `projection`² × `core` parameters."""

    @override
    def _create_parameters(self, sizes: Sizes) -> int:
        self.core = nn.Parameter(torch.randn(sizes.projection, sizes.projection, sizes.core) / sizes.projection)
        return sizes.core

    @override
    def combine(self, question: Tensor, image: Tensor) -> Tensor:
        return torch.einsum("...jk,...j->...k", torch.tensordot(question, self.core, dims=1), image)


class Mutan(FusionLayer):
    """A Tucker core whose every slice is a sum of `rank` outer products. One batched product covers all ranks."""

    @override
    def _create_parameters(self, sizes: Sizes) -> int:
        bound = sizes.projection**-0.5
        shape = (sizes.rank, sizes.projection, sizes.core)
        self.question_factors = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.image_factors = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        return sizes.core

    @override
    def combine(self, question: Tensor, image: Tensor) -> Tensor:
        rank, projection, _ = self.image_factors.shape
        question_terms = _apply_factors(question, self.question_factors)
        if rank * image.numel() > projection * question.numel():
            # With many regions it is cheaper to sum over the ranks first, which leaves one matrix for each question.
            matrices = torch.einsum("r...k,rjk->...jk", question_terms, self.image_factors)
            return torch.einsum("...jk,...j->...k", matrices, image)
        return (question_terms * _apply_factors(image, self.image_factors)).sum(0)


def _apply_factors(inputs: Tensor, factors: Tensor) -> Tensor:
    """Multiply `inputs` by each factor. The result has shape (rank, *leading axes, core)."""
    rows = inputs.reshape(1, -1, inputs.shape[-1]).expand(len(factors), -1, -1)
    return torch.bmm(rows, factors).view(len(factors), *inputs.shape[:-1], -1)


FUSIONS: dict[str, type[FusionLayer]] = {
    "concat": Concatenation,
    "sum": Sum,
    "product": Product,
    "mlp": MLP,
    "tucker": Tucker,
    "mutan": Mutan,
}


class Attention(nn.Module):
    """Soft attention over the regions of an image.

    Parameters
    ----------
    scorer : FusionLayer
        Scores a region against the question, with one output for each glimpse.
    """

    def __init__(self, scorer: FusionLayer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, question: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the concatenated glimpses, and the weights with shape (batch, glimpses, regions)."""
        weights = self.scorer(question[:, None], regions).mT.softmax(dim=-1)
        return (weights @ regions).flatten(1), weights
