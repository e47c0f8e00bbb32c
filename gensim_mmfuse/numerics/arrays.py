"""Support for code that runs on NumPy arrays and on torch tensors. Importing this module does not import torch."""

import dataclasses
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gensim_mmfuse.utils.types import Array

# A union of the two classes would need torch at run time, and a cast at every operator.
type NDArrayOrTensor = Any


def get_namespace(array: NDArrayOrTensor) -> ModuleType:
    """Return the `numpy` module for an ndarray, and the `torch` module for a tensor."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def convert_arrays[Value](value: Value, convert: Callable[[Array], object]) -> Value:
    """Copy `value`, with `convert` applied to every ndarray in its nested dataclasses and lists."""

    def visit(node: object) -> Any:
        if isinstance(node, np.ndarray):
            return convert(node)
        if isinstance(node, list):
            return list(map(visit, node))
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            fields = {field.name: visit(getattr(node, field.name)) for field in dataclasses.fields(node)}
            return dataclasses.replace(node, **fields)
        return node

    return visit(value)


def get_array_shapes(value: object) -> list[tuple[int, ...]]:
    """Return the shape of every ndarray in the nested dataclasses and lists of `value`."""
    shapes: list[tuple[int, ...]] = []

    def record_shape(array: Array) -> Array:
        shapes.append(array.shape)
        return array

    convert_arrays(value, record_shape)
    return shapes


def to_numpy(array: NDArrayOrTensor) -> Array:
    """Return an ndarray unchanged, and a tensor as an ndarray on the host."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def to_device_of(reference: NDArrayOrTensor, array: Array) -> NDArrayOrTensor:
    """Convert `array` to the array type, dtype and device of `reference`."""
    return get_namespace(reference).asarray(np.ascontiguousarray(array), dtype=reference.dtype, device=reference.device)
