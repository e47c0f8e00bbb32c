"""The directory for downloads and expensive results. Any file in it may be deleted."""

import hashlib
import json
from pathlib import Path

import pooch

from gensim_mmfuse.utils.types import JsonValue


def get_cache_directory() -> Path:
    """Return `MMFUSE_CACHE`, or else `mmfuse` in the system's cache directory."""
    return Path(pooch.utils.cache_location(pooch.os_cache("mmfuse"), env="MMFUSE_CACHE"))


def compute_digest(*parts: object) -> str:
    """Return a hexadecimal digest of JSON-serializable `parts`."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def get_model_identity(name: str) -> JsonValue:
    """Return the cache key of a model: its hub name, or the path, size and modification time of each local file."""
    directory = Path(name.removeprefix("local-dir:")).expanduser()
    if not directory.is_dir():
        return name
    files = sorted(path for path in directory.rglob("[!.]*") if path.is_file() and ".git" not in path.parts)
    return [[str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns] for file in files]
