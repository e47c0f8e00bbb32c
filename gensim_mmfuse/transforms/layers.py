"""Dense layers, and the feed-forward networks that compute a word's parts."""

import dataclasses

from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, get_namespace
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.utils.types import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    """``rows @ weight + bias``, followed by tanh if `tanh` is set."""

    weight: Array
    bias: Array | None = None
    tanh: bool = False

    def __call__(self, rows: NDArrayOrTensor) -> NDArrayOrTensor:
        """Apply the layer to `rows` of shape (row_count, input_dim)."""
        out = rows @ self.weight
        if self.bias is not None:
            out += self.bias
        return get_namespace(out).tanh(out, out=out) if self.tanh else out


def apply_layers(layers: list[Layer], rows: NDArrayOrTensor) -> NDArrayOrTensor:
    """Apply `layers` to `rows` in sequence."""
    for layer in layers:
        rows = layer(rows)
    return rows


@dataclasses.dataclass(frozen=True, eq=False)
class Networks:
    """One network per modality. An empty list of layers is the identity."""

    text: list[Layer]
    vision: list[Layer] | None  # None for a model without vision
    observed: bool = False  # whether the input of `vision` is a word's observed visual vector, not its text vector
    joint: list[Layer] | None = None  # merges all parts into one
    extra: list[list[Layer]] = dataclasses.field(default_factory=list)  # maps text to each extra modality

    def __call__(self, text: NDArrayOrTensor, visual: NDArrayOrTensor | None) -> list[NDArrayOrTensor]:
        """Return the normalized parts for normalized `text` rows and, if `observed`, their `visual` rows."""
        parts = [apply_layers(self.text, text)]
        if self.vision is not None:
            source = visual if self.observed else text
            if source is None:
                raise ValueError("this method joins observed visual vectors, so it cannot fuse a text vector alone")
            parts.append(apply_layers(self.vision, source))
        parts += [apply_layers(layers, text) for layers in self.extra]
        if self.joint is not None:
            parts = [apply_layers(self.joint, get_namespace(text).hstack(parts))]
        return [part if part is text else normalize_rows(part) for part in parts]
