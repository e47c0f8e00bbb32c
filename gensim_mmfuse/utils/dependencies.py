"""Checks for optional dependencies."""

import sys
from importlib.util import find_spec
from pathlib import Path

_EXTRA_BY_MODULE = {
    "torch": "train",
    "torchvision": "train",
    "timm": "train",
    "transformers": "train",
    "sentence_transformers": "train",
    "huggingface_hub": "hub",
    "tokenizers": "hub",
    "PIL": "train",
    "pillow_heif": "train",
    "wordfreq": "train",
    "jinja2": "report",
    "matplotlib": "report",
    "spacy": "spacy",
}


def require_modules(feature: str, *modules: str) -> None:
    """Raise `ModuleNotFoundError` with the install command if one of `modules`, which `feature` needs, is missing."""
    for module in modules:
        if find_spec(module) is None:
            instruction = _format_install_instruction(_EXTRA_BY_MODULE[module])
            raise ModuleNotFoundError(f"{feature} needs {module}: {instruction}", name=module)


def _format_install_instruction(extra: str) -> str:
    if (Path(__file__).parents[2] / "kernels" / "mmfuse_kernels").is_dir():
        return f'in the gensim_mmfuse source directory, run pip install ".[{extra}]"'
    # The installed distribution satisfies the name, so pip adds only the extra's packages.
    return f'run {sys.executable} -m pip install "gensim_mmfuse[{extra}]"'
