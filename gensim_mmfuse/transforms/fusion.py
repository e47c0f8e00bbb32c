"""A fitted fusion: the transform from text vectors to fused vectors."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, convert_arrays, get_array_shapes, get_namespace
from gensim_mmfuse.numerics.linalg import normalize_rows
from gensim_mmfuse.threads import parallel_for_blas
from gensim_mmfuse.transforms.gates import Gate, TableGate, apply_gate
from gensim_mmfuse.transforms.layers import Networks
from gensim_mmfuse.transforms.report import FusionReport
from gensim_mmfuse.utils.devices import choose_device, get_workspace_bytes
from gensim_mmfuse.utils.types import Array, Float32Array

_ROWS_PER_HOST_BLOCK = 512
_MAX_ROWS_PER_DEVICE_BLOCK = 16_384  # saturates a GPU; larger blocks only enlarge the page-locked buffers
_WORKSPACE_BYTES_PER_COLUMN = 32  # eight float32 temporaries


class Encoder(Protocol):
    """A dataclass that computes one part per modality, text first."""

    def __call__(self, text: NDArrayOrTensor, visual: NDArrayOrTensor | None, /) -> list[NDArrayOrTensor]:
        """Return the parts for normalized `text` rows. Only an observed encoder reads `visual`."""


def _get_column_ranges(dims: Sequence[int]) -> list[range]:
    return list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(dims)])))


def build_identity_gate(part_count: int) -> TableGate:
    """Return the gate that gives each of `part_count` parts a weight of 1."""
    return TableGate([np.ones((1, 1), np.float32)] * part_count)


@dataclasses.dataclass(frozen=True, eq=False)
class Fusion:
    """An encoder, a gate, scale factors and projections, applied in that order."""

    input_dim: int
    part_dims: list[int]  # of the encoder's parts
    encoder: Encoder
    gate: Gate | None = dataclasses.field(default_factory=lambda: build_identity_gate(2))  # None: gated by the encoder
    reducers: list[Array] | None = None  # a projection for each part
    report: FusionReport = dataclasses.field(default_factory=FusionReport)
    modalities: list[str] | None = None  # the name of each part; None means text, then vision
    scales: list[float] | None = None  # a factor for each part

    @property
    def is_separable(self) -> bool:
        """Whether each output column belongs to one modality."""
        return not (isinstance(self.encoder, Networks) and self.encoder.joint is not None)

    @property
    def is_observed(self) -> bool:
        """Whether `apply` needs each word's observed visual vector."""
        return isinstance(self.encoder, Networks) and self.encoder.observed

    @property
    def modality_names(self) -> list[str]:
        """The names of the fused modalities, in column order."""
        return self.modalities or ["text", "vision"][: len(self.part_dims) if self.is_separable else 2]

    @property
    def weight_attributes(self) -> dict[str, str]:
        """The name of the per-word attribute that stores each modality's weight. Vision is listed even if absent."""
        return {name: f"{name}_weight" for name in ["text", "vision", *self.modality_names]}

    @property
    def output_part_dims(self) -> list[int]:
        """The number of output columns of each part."""
        return self.part_dims if self.reducers is None else [reducer.shape[1] for reducer in self.reducers]

    @property
    def output_dim(self) -> int:
        """The number of columns of a fused vector."""
        return sum(self.output_part_dims)

    def apply(
        self, text: Array, keys: Sequence[str], visual: Array | None = None, *, device: str | None = None
    ) -> tuple[Float32Array, Float32Array]:
        """Fuse text vectors.

        Parameters
        ----------
        text : ndarray of shape (len(keys), input_dim)
            The text vectors. A zero vector, such as that of padding, gives a zero vector.
        keys : sequence of str
            The words, which select category gates.
        visual : ndarray of shape (len(keys), vision_dim), optional
            Normalized visual vectors; required if `is_observed`.
        device : str, optional
            Compute with torch on this device, in blocks that fit its memory. By default NumPy computes.

        Returns
        -------
        vectors : ndarray of shape (len(keys), output_dim)
        weights : ndarray of shape (len(keys), len(weight_attributes))
            Each word's weight for each entry of `weight_attributes`.
        """
        expected_shape = len(keys), self.input_dim
        if text.shape != expected_shape:
            raise ValueError(f"{len(keys)} words need text vectors of shape {expected_shape}, got {text.shape}")
        vectors = np.empty((len(keys), self.output_dim), np.float32)
        part_weights = np.empty((len(self.part_dims), len(keys)), np.float32)

        def fuse_host_block(start: int, stop: int) -> None:
            rows = slice(start, stop)
            visual_block = None if visual is None else visual[rows]
            part_weights[:, rows] = self._fuse_block(text[rows], keys[rows], visual_block, vectors[rows])

        if device is None:
            parallel_for_blas(fuse_host_block, len(keys), _ROWS_PER_HOST_BLOCK)
        else:
            self._fuse_on_device(text, keys, visual, vectors, part_weights, device)
        names = list(self.weight_attributes)
        weights = np.zeros((len(names), len(keys)), np.float32)
        weights[[names.index(name) for name in self.modality_names]] = part_weights  # broadcasts a joint part
        return vectors, weights.T

    def _fuse_block(
        self, text: NDArrayOrTensor, keys: Sequence[str], visual: NDArrayOrTensor | None, out: NDArrayOrTensor
    ) -> NDArrayOrTensor:
        """Write the fused vectors to `out`, and return the weights, of shape (part_count, len(keys))."""
        xp = get_namespace(text)
        allocate = functools.partial(xp.empty, dtype=xp.float32, device=text.device)
        rows = normalize_rows(text)
        squared_norms = xp.einsum("ij,ij->i", rows, rows)
        if (is_invalid := xp.isnan(squared_norms)).any():
            raise ValueError(f"the text vector of {keys[is_invalid.tolist().index(True)]!r} holds NaN or infinity")
        gated = out if self.reducers is None else allocate((len(keys), sum(self.part_dims)))
        weights = allocate((len(self.part_dims), len(keys)))
        apply_gate(self.gate, self.encoder(rows, visual), keys, gated, weights)
        output_ranges = _get_column_ranges(self.output_part_dims)
        for index, (source, target) in enumerate(zip(_get_column_ranges(self.part_dims), output_ranges, strict=True)):
            output_part = out[:, target.start : target.stop]
            if self.reducers is not None:
                output_part[:] = gated[:, source.start : source.stop] @ self.reducers[index]
            if self.scales is not None:
                output_part *= self.scales[index]
                weights[index] *= self.scales[index]
        out[squared_norms == 0] = 0
        return weights

    def _fuse_on_device(
        self,
        text: Array,
        keys: Sequence[str],
        visual: Array | None,
        vectors: Float32Array,
        part_weights: Float32Array,
        device_name: str,
    ) -> None:
        """Fill `vectors` and `part_weights` by running `_fuse_block` on tensors."""
        device = choose_device(device_name)
        import torch

        upload = functools.partial(torch.tensor, device=device)
        fusion = convert_arrays(self, upload)
        # An intermediate result has at most as many columns as the longest axis of a parameter.
        column_count = max(self.input_dim, sum(self.part_dims), *itertools.chain(*get_array_shapes(self)))
        max_rows = get_workspace_bytes(device) // (_WORKSPACE_BYTES_PER_COLUMN * column_count)
        block_size = max(min(max_rows, _MAX_ROWS_PER_DEVICE_BLOCK, len(keys)), 1)
        # Transfers from page-locked buffers are several times faster than those from pageable memory.
        text_buffer, output_buffer = (
            torch.empty((block_size, dim), dtype=torch.float32, device="cpu", pin_memory=device.type == "cuda")
            for dim in (self.input_dim, self.output_dim)
        )
        device_output = torch.empty_like(output_buffer, device=device)
        with torch.no_grad():
            for start in range(0, len(keys), block_size):
                rows = slice(start, start + block_size)
                row_count = min(block_size, len(keys) - start)
                text_buffer.numpy()[:row_count] = text[rows]
                text_block = text_buffer[:row_count].to(device)
                visual_block = None if visual is None else upload(visual[rows])
                weights = Fusion._fuse_block(fusion, text_block, keys[rows], visual_block, device_output[:row_count])
                part_weights[:, rows] = weights.cpu().numpy()
                output_buffer.copy_(device_output)
                torch.from_numpy(vectors[rows]).copy_(output_buffer[:row_count])  # on all of torch's threads
