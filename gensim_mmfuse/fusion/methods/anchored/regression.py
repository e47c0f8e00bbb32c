"""Kernel ridge regression on anchor words (the Nyström approximation), with exact leave-one-out predictions."""

import dataclasses

from gensim_mmfuse.numerics.arrays import NDArrayOrTensor, get_namespace

ALPHA = 0.3
_JITTER = 1e-3  # keeps the normal equations positive definite when anchors coincide
_ROWS_PER_BLOCK = 4096


@dataclasses.dataclass(frozen=True, eq=False)
class NormalEquations:
    """``gram @ coefficients = moments``, in float64."""

    gram: NDArrayOrTensor
    moments: NDArrayOrTensor

    @classmethod
    def from_prior(cls, anchor_kernel: NDArrayOrTensor, target_dim: int) -> "NormalEquations":
        """Return the equations of no samples, for the kernel matrix of the anchors."""
        xp = get_namespace(anchor_kernel)
        options = {"dtype": xp.float64, "device": anchor_kernel.device}
        gram = ALPHA * (anchor_kernel + _JITTER * xp.eye(len(anchor_kernel), **options))
        return cls(gram, xp.zeros((len(gram), target_dim), **options))

    def add_samples(self, kernel: NDArrayOrTensor, targets: NDArrayOrTensor, sign: int = 1) -> "NormalEquations":
        """Return the equations with these samples added or, if `sign` is -1, removed."""
        xp = get_namespace(kernel)
        gram = self.gram
        moments = self.moments
        for start in range(0, len(kernel), _ROWS_PER_BLOCK):
            rows = slice(start, start + _ROWS_PER_BLOCK)
            block = xp.asarray(kernel[rows], dtype=xp.float64)
            gram = gram + sign * (block.T @ block)
            moments = moments + sign * (block.T @ xp.asarray(targets[rows], dtype=xp.float64))
        return NormalEquations(gram, moments)

    def solve(self) -> NDArrayOrTensor:
        """Return the float32 coefficients, of shape (anchor_count, target_dim)."""
        xp = get_namespace(self.gram)
        return xp.asarray(xp.linalg.solve(self.gram, self.moments), dtype=xp.float32)

    def predict_held_out(self, kernel: NDArrayOrTensor, targets: NDArrayOrTensor) -> NDArrayOrTensor:
        """Predict each added sample from all the others."""
        xp = get_namespace(kernel)
        inverse_factor = xp.linalg.inv(xp.linalg.cholesky(self.gram))
        features = kernel @ xp.asarray(inverse_factor.T, dtype=xp.float32)
        leverages = xp.einsum("ij,ij->i", features, features)[:, None]
        predictions = features @ xp.asarray(inverse_factor @ self.moments, dtype=xp.float32)
        return (predictions - leverages * targets) / (1 - leverages)
