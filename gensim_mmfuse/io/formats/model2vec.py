"""A model2vec directory: `model.safetensors`, `tokenizer.json`, `config.json` and `modules.json`."""

import contextlib
import json
from pathlib import Path

import numpy as np

from gensim_mmfuse.io.formats.base import ExportableModel, InputFile, ReadConfig, get_stored_arrays, get_string_keys
from gensim_mmfuse.io.formats.safetensors import open_tensors, read_tensors
from gensim_mmfuse.io.streams import check_writable, is_url, open_atomic_output
from gensim_mmfuse.io.vector_table import VectorTable, build_vector_table
from gensim_mmfuse.utils.dependencies import require_modules
from gensim_mmfuse.utils.types import FilePath

CONFIG_FILES = ("config.json", "modules.json")
MODEL_FILES = ("tokenizer.json", "model.safetensors")
_UNKNOWN_TOKEN = "[UNK]"
_MODULES = [{"idx": 0, "name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"}]


def _read_config(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):  # another program's directory
        return None


def find_model_directory(directory: Path) -> Path | None:
    """Return the directory of `MODEL_FILES` if the configuration in `directory` declares static vectors."""
    match _read_config(directory / "config.json"), _read_config(directory / "modules.json"):
        case {"model_type": "model2vec"}, _:
            return directory
        case _, [{"type": str(module_type), "path": str(path)}, *modules] if module_type.endswith(
            ".StaticEmbedding"
        ) and all("Normalize" in str(module) for module in modules):
            return directory / path
    return None


def matches(input_file: InputFile) -> bool:
    """Return whether the input is a model2vec directory."""
    return not input_file.prefix and find_model_directory(Path(input_file.name).expanduser()) is not None


def _read_tokens(path: Path) -> list[str]:
    """Return the vocabulary of a `tokenizer.json` in the order of its ids."""
    try:
        tokenizer = json.loads(path.read_bytes())
        vocabulary = tokenizer["model"]["vocab"]
        if isinstance(vocabulary, list):  # Unigram: [token, score] by id
            tokens = {token_id: token for token_id, (token, _) in enumerate(vocabulary)}
        else:
            tokens = {token_id: token for token, token_id in vocabulary.items()}
        tokens |= {token["id"]: token["content"] for token in tokenizer.get("added_tokens") or []}
        return [tokens[token_id] for token_id in range(len(tokens))]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a tokenizer with consecutive token ids ({error!r})") from error


def read(input_file: InputFile, config: ReadConfig) -> VectorTable:
    """Read each token's vector: its row of the embeddings, times its weight if the model has weights."""
    root = Path(input_file.name).expanduser()
    directory = find_model_directory(root) or root
    tokens = _read_tokens(directory / "tokenizer.json")
    path = directory / "model.safetensors"
    with open_tensors(path, str(path)) as file:
        tensors = read_tensors(file, "embeddings", "embedding.weight", "weights", "mapping")
    vectors = tensors.get("embeddings", tensors.get("embedding.weight"))
    if vectors is None:
        raise ValueError(f"{path} has no dense tensor 'embeddings'")
    if "mapping" in tensors:  # a quantized vocabulary, whose tokens share rows
        vectors = vectors[tensors["mapping"]]
    weights = tensors.get("weights")
    match _read_config(root / "config.json"):
        case {"mmfuse_key_count": int(key_count)} if tokens[key_count:] == [_UNKNOWN_TOKEN]:
            tokens = tokens[:key_count]
            vectors = vectors[:-1]
            weights = None if weights is None else weights[:-1]
    return build_vector_table(input_file.name, tokens, vectors, weights)


def _build_tokenizer(tokens: list[str]) -> str:
    """Return the JSON of a word-level tokenizer that maps each of `tokens` to its index."""
    from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, _UNKNOWN_TOKEN))
    tokenizer.pre_tokenizer = pre_tokenizer = pre_tokenizers.Whitespace()
    words = [token for token in tokens if token and token != _UNKNOWN_TOKEN]
    lowercase = normalizers.Lowercase()
    if lowercase.normalize_str(text := "\n".join(words)) == text:
        tokenizer.normalizer = lowercase
    # The pre-tokenizer would split keys such as "e-mail" and "new york". Added tokens are matched before it runs.
    compounds = [
        word
        for word in words
        if not (word.isascii() and word.isalnum())
        and [part for part, _ in pre_tokenizer.pre_tokenize_str(word)] != [word]
    ]
    tokenizer.add_tokens([AddedToken(word, single_word=True, normalized=True) for word in compounds])
    return tokenizer.to_str()


def check_output(path: FilePath, *, inputs: list[object]) -> None:
    """Raise unless `path` is a new, empty or model2vec directory, and none of `inputs`."""
    require_modules("the model2vec format", "tokenizers")
    directory = Path(path).expanduser()
    if is_url(path) or (directory.exists() and not directory.is_dir()):
        raise NotADirectoryError(f"cannot write {path}: the model2vec format needs a local directory")
    if not directory.exists():
        check_writable(directory)
        return
    if any(directory.glob("[!.]*")) and find_model_directory(directory) != directory:
        raise FileExistsError(f"cannot write {path}: the directory is neither empty nor a model2vec model")
    for name in CONFIG_FILES + MODEL_FILES:
        check_writable(directory / name, inputs=inputs)


def write(model: ExportableModel, path: FilePath) -> None:
    """Write the directory. An int8 model's row scales become model2vec's token weights."""
    from safetensors.numpy import save

    tokens = get_string_keys(model)
    arrays = get_stored_arrays(model)
    config = {
        "model_type": "model2vec",
        "architectures": ["StaticModel"],
        "hidden_dim": arrays["vectors"].shape[1],
        "embedding_dtype": arrays["vectors"].dtype.name,
        "normalize": False,
        "mmfuse_key_count": len(tokens),  # a row for the unknown token may follow
    }
    if _UNKNOWN_TOKEN not in tokens:
        tokens.append(_UNKNOWN_TOKEN)
        arrays = {tag: np.insert(array, len(array), 0, axis=0) for tag, array in arrays.items()}
    contents = {
        "config.json": json.dumps(config, indent=2).encode(),
        "modules.json": json.dumps(_MODULES, indent=2).encode(),
        "tokenizer.json": _build_tokenizer(tokens).encode(),
        "model.safetensors": save({"embeddings" if tag == "vectors" else "weights": arrays[tag] for tag in arrays}),
    }
    directory = Path(path).expanduser()
    directory.mkdir(exist_ok=True)
    with contextlib.ExitStack() as outputs:  # all files are complete before the first is renamed
        for name, content in contents.items():
            stream = outputs.enter_context(open_atomic_output(directory / name))
            stream.write(content)
            stream.flush()
