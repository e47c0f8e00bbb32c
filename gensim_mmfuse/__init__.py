"""Word vectors grounded in vision, as a faster drop-in for gensim's `KeyedVectors`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gensim_mmfuse.evaluation.suite import evaluate
    from gensim_mmfuse.fusion.api import fuse
    from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
    from gensim_mmfuse.sources.loader import load_vectors

__all__ = ["MultimodalKeyedVectors", "evaluate", "fuse", "load_vectors"]

# Imported on first use, so that `mmfuse --help` starts quickly and the trainers run without gensim.
_MODULE_BY_NAME = {
    "MultimodalKeyedVectors": "keyedvectors",
    "evaluate": "evaluation.suite",
    "fuse": "fusion.api",
    "load_vectors": "sources.loader",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
