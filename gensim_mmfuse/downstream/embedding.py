"""A torch embedding layer from a model."""

from typing import TYPE_CHECKING

import numpy as np

from gensim_mmfuse.sources.loader import Source, load_vectors
from gensim_mmfuse.utils.dependencies import require_modules

if TYPE_CHECKING:
    import torch


def to_embedding(vectors: Source, *, freeze: bool = True, padding: bool = False) -> "torch.nn.Embedding":
    """Copy word vectors into a torch layer.

    Parameters
    ----------
    vectors : model or source
        Anything that `load_vectors` takes.
    freeze : bool, default=True
        Exclude the weights from training.
    padding : bool, default=False
        Append a row of zeros as the layer's `padding_idx`.

    Returns
    -------
    torch.nn.Embedding
        With float32 weights, indexed by the model's `key_to_index`.
    """
    require_modules("an embedding layer", "torch")
    import torch

    rows = load_vectors(vectors).decode_rows()
    weight = np.zeros((len(rows) + padding, rows.shape[1]), np.float32)
    weight[: len(rows)] = rows
    return torch.nn.Embedding.from_pretrained(torch.from_numpy(weight), freeze, len(rows) if padding else None)
