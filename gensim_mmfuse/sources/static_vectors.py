"""`hf:REPO`, for a repository or directory that holds static vectors instead of an encoder."""

from pathlib import Path

from gensim_mmfuse.io.formats.model2vec import CONFIG_FILES, MODEL_FILES, find_model_directory
from gensim_mmfuse.sources.huggingface import split_revision
from gensim_mmfuse.utils.dependencies import require_modules

# In order of preference. A repository may hold one model in several formats.
_FILE_PATTERNS = ("*.kv", "*.safetensors", "*.npz")


def _has_config(directory: Path) -> bool:
    return any((directory / name).is_file() for name in CONFIG_FILES)


class _Repository:
    """A local directory, or a repository whose files are downloaded on demand."""

    def __init__(self, name: str) -> None:
        self._name, self._revision = split_revision(name)
        self._local_directory = Path(name).expanduser() if Path(name).expanduser().is_dir() else None

    def is_cached_encoder(self) -> bool:
        """Return whether the cache shows, without a request, that the repository holds no static vectors."""
        if self._local_directory:
            return False
        require_modules("an hf: source", "huggingface_hub")
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self._name, "config.json", revision=self._revision)
        return isinstance(path, str) and find_model_directory(Path(path).parent) is None

    def fetch_files(self, *patterns: str) -> Path:
        """Return a local directory that has the files which match `patterns`."""
        if self._local_directory:
            return self._local_directory
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(self._name, revision=self._revision, allow_patterns=list(patterns)))


def find_static_vectors(name: str) -> Path | None:
    """Download the static vectors of a repository, if it has any.

    Parameters
    ----------
    name : str
        `REPO`, `REPO@REVISION` or a directory.

    Returns
    -------
    Path or None
        A model2vec directory, or the repository's only `.kv`, `.safetensors` or `.npz` file. None for an encoder.
    """
    repository = _Repository(name)
    if repository.is_cached_encoder():
        return None
    directory = repository.fetch_files(*CONFIG_FILES)
    if (model_directory := find_model_directory(directory)) is not None:
        return repository.fetch_files(
            *((model_directory / file).relative_to(directory).as_posix() for file in MODEL_FILES)
        )
    if _has_config(directory):
        return None
    for pattern in _FILE_PATTERNS:
        paths = sorted(repository.fetch_files(pattern, f"{pattern}.*.npy").glob(pattern))  # with gensim's side files
        if len(paths) > 1:
            names = ", ".join(path.name for path in paths)
            raise ValueError(f"hf:{name} has several vector files ({names}); pass one of them, from {paths[0].parent}")
        if paths:
            return paths[0]
    return None
