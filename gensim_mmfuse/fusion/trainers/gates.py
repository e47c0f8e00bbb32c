"""The gates of Wang et al. (2018). Every parameter has a leading run axis, so that a sweep trains as one model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class TableGate(nn.Module):
    """One gate per word category. With a single category this is the modality gate.

    Category 0 holds the shared gate, and every other category learns an offset from it: trained independently, a
    category's gate would see too few pairs.

    Parameters
    ----------
    run_count, category_count : int
    output_dim : int
        1 for a scalar gate, or the dimension of the gated part.
    """

    def __init__(self, run_count: int, category_count: int, output_dim: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.zeros(run_count, category_count, output_dim))
        self.rows.data[:, 0] = 1

    def forward(self, part: Tensor, categories: Tensor) -> Tensor:
        """Return the gates of `categories` (runs, words), broadcastable to `part` (runs, words, dim)."""
        if self.rows.shape[1] == 1:
            return self.rows
        # A one-hot product, because CUDA accumulates the gradient of an index operation in a nondeterministic order.
        category_ids = torch.arange(self.rows.shape[1], device=part.device)
        return ((categories[..., None] == category_ids) | (category_ids == 0)).to(part.dtype) @ self.rows

    def export_parameters(self) -> dict[str, Tensor]:
        """Return ``table`` (runs, categories, output_dim), with the shared gate added to every offset."""
        return {"table": torch.cat([self.rows[:, :1], self.rows[:, :1] + self.rows[:, 1:]], dim=1)}


class SampleGate(nn.Module):
    """The gate ``tanh(x @ weight + bias)`` of a word vector ``x``.

    `weight` starts at 0. The paper's initial value of 1 ties the gate to the sum of ``x`` and trains poorly.

    Parameters
    ----------
    run_count, input_dim : int
    output_dim : int
        1 for a scalar gate, or `input_dim`.
    """

    def __init__(self, run_count: int, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(run_count, input_dim, output_dim))
        self.bias = nn.Parameter(torch.ones(run_count, 1, output_dim))

    def forward(self, part: Tensor, categories: Tensor) -> Tensor:
        """Return the gates of `part` (runs, words, input_dim). `categories` is ignored."""
        return torch.tanh(torch.baddbmm(self.bias, part, self.weight))

    def export_parameters(self) -> dict[str, Tensor]:
        """Return ``weight`` (runs, input_dim, output_dim) and ``bias`` (runs, 1, output_dim)."""
        return {"weight": self.weight, "bias": self.bias}


class GatedFusion(nn.Module):
    """One gate for each part of a concatenated vector.

    Parameters
    ----------
    dims : sequence of int
        Dimension of each part.
    run_count : int
    by_sample : bool
        Use `SampleGate` instead of `TableGate`.
    vector : bool
        Learn one weight per column instead of one per part.
    category_count : int
    """

    def __init__(
        self, dims: Sequence[int], run_count: int, *, by_sample: bool, vector: bool, category_count: int
    ) -> None:
        super().__init__()
        self.dims = list(dims)
        self.gates = [
            SampleGate(run_count, dim, dim if vector else 1)
            if by_sample
            else TableGate(run_count, category_count, dim if vector else 1)
            for dim in dims
        ]
        self._submodules = nn.ModuleList(self.gates)

    def forward(self, vectors: Tensor, categories: Tensor) -> Tensor:
        """Return `vectors` (runs, words, sum(dims)) times their gates."""
        parts = vectors.split(self.dims, dim=-1)
        gates = [
            gate(part, categories).expand(-1, -1, part.shape[-1]) for gate, part in zip(self.gates, parts, strict=True)
        ]
        # Concatenating first leaves one multiplication, and a gate that all words share remains one row.
        return vectors * torch.cat(gates, dim=-1)
