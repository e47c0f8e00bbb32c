"""Unpickling that imports and runs nothing from the file.

An allowed name maps to a function of this module, and any other name to an inert placeholder class. NumPy's own
constructors are not allowed, because a forged dtype would create an array of raw pointers.
"""

import collections
import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import IO, Any, Literal

import numpy as np

from gensim_mmfuse.utils.types import Array

type ModelState = dict[str, Any]  # the `__dict__` of a model, whose attributes may have any type

_SCALAR_TYPES = {int, str, float, bool, bytes, type(None)}
_MODULE_ALIASES = {"numpy._core": "numpy.core", "__builtin__": "builtins", "copy_reg": "copyreg"}
_DEFAULT_FACTORIES = {"builtins.long": int} | {f"builtins.{cls.__name__}": cls for cls in (int, float, str, list, dict)}


class UnreadableModelError(pickle.UnpicklingError, ValueError):
    """A saved model is corrupt, has a later format version, or needs `trusted=True`."""


class Placeholder:
    """Base of the classes that replace names which are not allowed. An instance keeps only its attributes."""

    def __init__(self, *_: object, **__: object) -> None:
        """Discard the constructor's arguments."""

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)

    def __call__(self, *_: object) -> "Placeholder":
        """Return the instance, so that a pickled call of it has a placeholder as its result."""
        return self

    def __setitem__(self, *_: object) -> None:
        pass

    def extend(self, _: object) -> None:
        """Discard the items of a pickled list subclass."""


def get_qualified_name(value: object) -> str:
    """Return the module and name of the class `value`, or of its class if it is an instance."""
    cls = value if isinstance(value, type) else type(value)
    return f"{cls.__module__}.{cls.__name__}"


def _is_placeholder_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Placeholder)


class _PickledDtype:
    def __init__(self, code: str, *_: object) -> None:
        self._code = str(code)
        self._byte_order: Literal["<", ">", "=", "|"] = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._byte_order = state[1]

    def build(self) -> np.dtype:
        dtype = np.dtype(str(self._code)).newbyteorder(self._byte_order)
        if dtype.kind not in "biufcSUO":
            raise pickle.UnpicklingError(f"it holds an array of dtype {dtype}; pass trusted=True if you trust the file")
        return dtype


class _PickledArray:
    def __init__(self, *_: object) -> None:
        self.array: Array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, content = state[-4:]
        if dtype.build().hasobject:
            self.array = np.fromiter(content, object).reshape(shape)
        else:
            self.array = _build_array(content, dtype, shape, "F" if is_fortran else "C")


def _build_array(
    content: bytes | str, dtype: _PickledDtype, shape: tuple[int, ...], order: Literal["C", "F"], *_: object
) -> Array:
    content = content.encode("latin1") if isinstance(content, str) else content  # Python 2 pickled bytes as str
    return np.frombuffer(content, dtype.build()).reshape(shape, order=order).copy()


def _build_scalar(dtype: _PickledDtype, content: bytes) -> object:
    return _build_array(content, dtype, (), "C")[()] if content else dtype.build().type()


def _build_defaultdict(factory: Callable[[], object] | None = None) -> object:
    """Return the defaultdict if its factory is a built-in type, and otherwise a placeholder of the factory."""
    if factory is None or factory is set:
        return collections.defaultdict(factory)
    if (builtin_type := _DEFAULT_FACTORIES.get(get_qualified_name(factory))) is not None:
        return collections.defaultdict(builtin_type)
    return factory() if _is_placeholder_class(factory) else Placeholder()


_ALLOWED_NAMES: dict[str, Callable[..., object]] = {
    "numpy.dtype": _PickledDtype,
    "numpy.ndarray": _PickledArray,
    "numpy.memmap": _PickledArray,
    "numpy.core.multiarray._reconstruct": lambda cls, *_: cls() if _is_placeholder_class(cls) else _PickledArray(),
    "numpy.core.multiarray.scalar": _build_scalar,
    "numpy.core.numeric._frombuffer": _build_array,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": _build_defaultdict,
    "copyreg._reconstructor": lambda cls, *_: cls() if _is_placeholder_class(cls) else Placeholder(),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        for alias, canonical_name in _MODULE_ALIASES.items():
            module = module.replace(alias, canonical_name)
        return _ALLOWED_NAMES.get(f"{module}.{name}") or type(name, (Placeholder,), {"__module__": module})


def make_untrusted_error(value: object) -> pickle.UnpicklingError:
    """Return the error for a placeholder that would reach the caller."""
    return pickle.UnpicklingError(
        f"it refers to {get_qualified_name(value)}, and loading that could run code; "
        "pass trusted=True if you trust the file"
    )


def resolve_values(root: ModelState, *, allow_placeholders: bool = False) -> ModelState:
    """Replace the pickled arrays and dtypes in `root` by NumPy's, in place.

    Parameters
    ----------
    root : dict
        Attributes from `load_pickle`.
    allow_placeholders : bool, default=False
        Whether to keep placeholders, instead of raising `pickle.UnpicklingError`.

    Returns
    -------
    dict
        `root`.
    """
    visited: dict[int, object] = {}  # holds each container, so that its id stays unique

    def resolve(value: object) -> object:
        if isinstance(value, _PickledArray):
            value = value.array
        if isinstance(value, _PickledDtype):
            return value.build()
        if isinstance(value, tuple | frozenset):
            return type(value)(map(resolve, value))
        if type(value) in _SCALAR_TYPES or id(value) in visited:
            return value
        visited[id(value)] = value
        if callable(value) and not allow_placeholders:  # a placeholder, its class, or an uncalled function
            raise make_untrusted_error(value)
        if isinstance(value, Placeholder):
            resolve(vars(value))
        elif isinstance(value, dict):
            if not set(map(type, value)) <= _SCALAR_TYPES:
                resolve(tuple(value))
            if not set(map(type, value.values())) <= _SCALAR_TYPES:
                for key, item in value.items():
                    value[key] = resolve(item)
        elif isinstance(value, set):
            resolve(tuple(value))
        elif isinstance(value, list) and not set(map(type, value)) <= _SCALAR_TYPES:
            value[:] = map(resolve, value)
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            value[...] = np.fromiter(map(resolve, value.flat), object).reshape(value.shape)
        return value

    resolve(root)
    return root


def load_pickle(stream: IO[bytes], *, trusted: bool) -> Any:
    """Return the pickled object. Unless `trusted`, its attributes must then pass through `resolve_values`."""
    return (pickle.Unpickler if trusted else _RestrictedUnpickler)(stream, encoding="latin1").load()


@contextlib.contextmanager
def report_unpickling_errors(name: str) -> Iterator[None]:
    """Convert any exception, as a corrupt pickle can raise any, to an `UnreadableModelError` that names the file."""
    try:
        yield
    except Exception as error:
        raise UnreadableModelError(f"cannot load {name}: {str(error) or type(error).__name__}") from error
