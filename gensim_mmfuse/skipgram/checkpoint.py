"""The training state after an epoch, as one .npz file."""

import dataclasses
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gensim_mmfuse.io.streams import open_atomic_output
from gensim_mmfuse.skipgram.config import SkipGramConfig
from gensim_mmfuse.utils.cache import compute_digest
from gensim_mmfuse.utils.types import FilePath, Float32Array

_FORMAT_VERSION = 1


def compute_identity(config: SkipGramConfig, data_checksums: Sequence[int | str]) -> str:
    """Return the digest of everything that determines a run's result.

    It covers the names and the order of the fields of `config`, so a change to them invalidates stored checkpoints.
    """
    return compute_digest(dataclasses.asdict(config) | {"workers": None, "device": None}, data_checksums)


def save_checkpoint(path: FilePath, identity: str, completed_epochs: int, parameters: Sequence[Float32Array]) -> None:
    """Replace the file at `path` with `parameters` as of `completed_epochs`."""
    with open_atomic_output(path) as stream:
        np.savez(stream, *parameters, version=_FORMAT_VERSION, identity=identity, epochs_done=completed_epochs)


def restore_checkpoint(path: FilePath, identity: str, parameters: Sequence[Float32Array]) -> int:
    """Fill `parameters` from the checkpoint at `path`; return its number of completed epochs, or 0 if there is none."""
    if not (file := Path(path).expanduser()).exists():
        return 0
    try:
        with np.load(file) as stored:
            if stored["version"] == _FORMAT_VERSION and stored["identity"] == identity:
                for index, parameter in enumerate(parameters):
                    parameter[:] = stored[f"arr_{index}"]
                return int(stored["epochs_done"])
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} exists and is not a valid checkpoint; choose another checkpoint path") from error
    raise ValueError(f"the checkpoint {path} is from other data or settings; delete it, or choose another path")
