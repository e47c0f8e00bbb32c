"""The neural network that scores answers from a question's tokens and an image's regions."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gensim_mmfuse.vqa.config import NetworkConfig
from gensim_mmfuse.vqa.fusion_layers import FUSIONS, Attention
from gensim_mmfuse.vqa.tokens import PADDING_ID

_KERNEL_SIZE = 3
_EMBEDDING_DIM = 128  # of the projected word vectors and of the answer embeddings
_QUESTION_DIM = 256
_VERSION_1_QUESTION_DIM = 384
_MENTION_EXPONENT = 4  # suppresses the cosines of words that are related but not synonyms
_MENTION_SCALE = 3.0


class NetworkConstants(NamedTuple):
    """The tensors of a network that are not trained."""

    word_vectors: Tensor  # (token ids, word dim)
    image_mean: Tensor  # (region dim,)
    image_scale: Tensor  # scalar
    answer_vectors: Tensor | None  # unit rows (answers, word dim); None in format version 1


class QuestionEncoder(nn.Module):
    """A convolution and max pooling over word vectors. They are frozen, so unseen words keep their meaning.

    Parameters
    ----------
    vectors : Tensor
        The word vectors, indexed by token id.
    output_dim : int
        The number of filters.
    embedding_dim : int, optional
        Project the word vectors to this dimension first.
    """

    vectors: Tensor

    def __init__(self, vectors: Tensor, output_dim: int, embedding_dim: int | None) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors)
        self.projection = nn.Linear(vectors.shape[1], embedding_dim, bias=False) if embedding_dim else nn.Identity()
        self.filters = nn.Linear(_KERNEL_SIZE * (embedding_dim or vectors.shape[1]), output_dim)

    def forward(self, token_ids: Tensor) -> Tensor:
        """Encode padded `token_ids` with shape (batch, max_length)."""
        is_word = token_ids != PADDING_ID
        windows = functional.pad(token_ids, [_KERNEL_SIZE // 2] * 2).unfold(1, _KERNEL_SIZE, 1)[is_word]
        unique_ids, inverse_indices = windows.unique(return_inverse=True)
        embeddings = functional.embedding(inverse_indices, self.projection(self.vectors[unique_ids].float()))
        activations = self.filters(embeddings.flatten(1)).relu()
        return torch.segment_reduce(activations, "max", lengths=is_word.sum(dim=1), initial=0)


class AnswerHead(nn.Module):
    """Scores answers by embeddings derived from their word vectors, so that similar answers share training data.

    A gated term lowers or raises the score of an answer that the question mentions: the answer to "what is on the
    table?" is never "table", and that to "is it red or blue?" is one of the two.
    """

    answer_vectors: Tensor

    def __init__(self, answer_vectors: Tensor, dropout: float) -> None:
        super().__init__()
        self.register_buffer("answer_vectors", answer_vectors)
        self.dropout = nn.Dropout(dropout)
        self.question_residual = nn.Linear(_QUESTION_DIM, _EMBEDDING_DIM)
        self.projection = nn.Linear(answer_vectors.shape[1], _EMBEDDING_DIM, bias=False)
        self.output = nn.Linear(_EMBEDDING_DIM, len(answer_vectors))
        self.mention_gate = nn.Linear(_QUESTION_DIM, 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.mention_gate.weight)
        nn.init.constant_(self.mention_gate.bias, -1)

    def forward(self, fused: Tensor, question: Tensor, token_ids: Tensor, word_vectors: Tensor) -> Tensor:
        """Return the logits with shape (batch, answers), from the `fused` vector and the encoded `question`."""
        hidden = fused + self.question_residual(self.dropout(question))
        logits = self.output(hidden) + hidden @ self.projection.weight @ self.answer_vectors.T
        unique_ids, inverse_indices = token_ids.unique(return_inverse=True)
        cosines = functional.normalize(word_vectors[unique_ids].float()) @ self.answer_vectors.T
        mentions = functional.embedding_bag(inverse_indices, cosines.relu() ** _MENTION_EXPONENT, mode="sum")
        return logits + _MENTION_SCALE * self.mention_gate(question) * mentions.clamp_max(1)


class Network(nn.Module):
    """A question encoder, optional attention, a fusion layer and an answer head.

    Without `constants.answer_vectors`, this is the network of format version 1: its word vectors are not projected,
    and its fusion layer outputs the logits.
    """

    image_mean: Tensor
    image_scale: Tensor

    def __init__(self, config: NetworkConfig, constants: NetworkConstants, answer_count: int) -> None:
        super().__init__()
        self.register_buffer("image_mean", constants.image_mean)
        self.register_buffer("image_scale", constants.image_scale)
        if constants.answer_vectors is None:
            self.encoder = QuestionEncoder(constants.word_vectors, _VERSION_1_QUESTION_DIM, None)
            self.head = None
        else:
            self.encoder = QuestionEncoder(constants.word_vectors, _QUESTION_DIM, _EMBEDDING_DIM)
            self.head = AnswerHead(constants.answer_vectors, config.sizes.dropout)
        layer_class = FUSIONS[config.fusion]
        question_dim = self.encoder.filters.out_features
        region_dim = len(constants.image_mean)
        self.attention = None
        if config.glimpses:
            self.attention = Attention(layer_class(question_dim, region_dim, config.glimpses, config.sizes))
        output_dim = answer_count if self.head is None else _EMBEDDING_DIM
        self.fusion = layer_class(question_dim, region_dim * max(config.glimpses, 1), output_dim, config.sizes)

    def forward(self, token_ids: Tensor, regions: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the logits (batch, answers), and the attention weights (batch, glimpses, regions) or None."""
        question = self.encoder(token_ids)
        if self.attention is None:
            image = (regions.mean(dim=1) - self.image_mean) * self.image_scale
            weights = None
        else:
            image, weights = self.attention(question, (regions - self.image_mean) * self.image_scale)
        fused = self.fusion(question, image)
        return fused if self.head is None else self.head(fused, question, token_ids, self.encoder.vectors), weights
