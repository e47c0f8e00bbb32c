"""Running transformers and sentence-transformers models on single words. Importing this module imports torch."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import sentence_transformers
import tokenizers
import torch
import transformers

from gensim_mmfuse.utils.devices import choose_device, estimate_cpu_seconds
from gensim_mmfuse.utils.progress import track_progress
from gensim_mmfuse.utils.types import Float32Array, IntArray

logger = logging.getLogger(__name__)

_TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 16_384}
_SPECIAL_TOKENS_PER_WORD = 2  # typical; it only sizes the batches
_BYTE_LEVEL_SPACE = "\u0120"


class WordEncoder(NamedTuple):
    """A loaded model."""

    module: torch.nn.Module
    tokenizer: transformers.PreTrainedTokenizerBase | None  # None for a model with a tokenizer of its own kind
    encode_batch: Callable[[list[str]], torch.Tensor]  # for texts with equal token counts
    word_prefix: str = ""


def load_encoder(repository: str, revision: str | None, *, use_projection: bool) -> WordEncoder:
    """Load a model with its own library.

    Parameters
    ----------
    repository : str
        A hub name or a local directory.
    revision : str or None
        A branch, tag or commit.
    use_projection : bool
        For a transformers model: encode with CLIP's text projection, not with the mean token state.

    Returns
    -------
    WordEncoder
    """
    if sentence_transformers.util.is_sentence_transformer_model(repository, revision=revision):
        return _load_sentence_transformer(repository, revision)
    config = transformers.AutoConfig.from_pretrained(repository, revision=revision)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, revision=revision)
    has_text_projection = "CLIPTextModelWithProjection" in (config.architectures or [])
    if use_projection and not (has_text_projection or config.model_type == "clip"):
        raise ValueError(f"{repository} has no CLIP text projection: load it as hf:{repository}")
    if not use_projection and config.model_type == "clip":
        raise ValueError(f"{repository} is a CLIP model: load it as clip:{repository}")
    model_class = transformers.AutoModel
    if use_projection and has_text_projection:
        model_class = transformers.CLIPTextModelWithProjection
    model = model_class.from_pretrained(repository, revision=revision, dtype=torch.float32)
    if use_projection:
        module = torch.nn.ModuleList([model.text_model, model.text_projection])
    else:
        module = model.get_encoder() if config.is_encoder_decoder else model

    def encode_batch(texts: list[str]) -> torch.Tensor:
        token_ids = tokenizer(texts, truncation=True, return_tensors="pt")["input_ids"]
        token_ids = token_ids.to(next(module.parameters()).device)
        features = {"input_ids": token_ids, "attention_mask": torch.ones_like(token_ids)}
        if use_projection:
            return model.text_projection(model.text_model(**features).pooler_output)
        return module(**features).last_hidden_state.mean(dim=1)

    # Byte-level BPE encodes a word differently without the space that precedes it inside a sentence.
    is_byte_level = any(_BYTE_LEVEL_SPACE in token for token in tokenizer.tokenize(" a"))
    return WordEncoder(module.eval(), tokenizer, encode_batch, " " if is_byte_level else "")


def _load_sentence_transformer(repository: str, revision: str | None) -> WordEncoder:
    model = sentence_transformers.SentenceTransformer(repository, revision=revision, device="cpu").float()
    tokenizer = getattr(model, "tokenizer", None)
    if isinstance(tokenizer, tokenizers.Tokenizer):  # of a static embedding
        unknown_token = getattr(tokenizer.model, "unk_token", None)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token=unknown_token)

    def encode_batch(texts: list[str]) -> torch.Tensor:
        # Without the modality, a multimodal model would open a word that looks like a file name or a URL.
        inputs = [{"text": text} for text in texts] if len(model.modalities) > 1 else texts
        return model.encode(inputs, batch_size=len(texts), show_progress_bar=False, convert_to_tensor=True)

    return WordEncoder(
        model, tokenizer if isinstance(tokenizer, transformers.PreTrainedTokenizerBase) else None, encode_batch
    )


def encode_words(encoder: WordEncoder, words: list[str], device: str, name: str) -> tuple[list[str], Float32Array]:
    """Encode each word on its own, in batches of equal token count, which need no padding.

    Parameters
    ----------
    encoder : WordEncoder
        The result of `load_encoder`.
    words : list of str
        Distinct words.
    device : str
        Where the model runs.
    name : str
        The source's name, for messages.

    Returns
    -------
    words : list of str
        Without those that have no token or an unknown one, which would share a vector with unrelated words.
    vectors : ndarray of shape (len(words), dim)
    """
    texts = [encoder.word_prefix + word for word in words]
    token_counts = _count_tokens(encoder.tokenizer, texts)
    omitted_words = [words[row] for row in np.flatnonzero(token_counts == 0)]
    if len(omitted_words) == len(words):
        raise ValueError(f"the tokenizer of {name} can represent none of the words, such as {words[:3]}")
    if omitted_words:
        message = "%s: omitted %s words that its tokenizer cannot represent, such as %s"
        logger.warning(message, name, f"{len(omitted_words):,}", omitted_words[:3])

    flop_count = 2 * _count_dense_parameters(encoder.module) * int(token_counts.sum())
    torch_device = choose_device(device, cpu_seconds=estimate_cpu_seconds(flop_count))
    encoder.module.to(torch_device)
    batches = list(_iter_batches(token_counts, _TOKENS_PER_BATCH[torch_device.type]))
    with torch.inference_mode():
        encoded = [
            encoder.encode_batch([texts[row] for row in rows]).cpu().numpy()
            for rows in track_progress(batches, "Encoding words")
        ]
    vectors = np.concatenate(encoded)[np.argsort(np.concatenate(batches))]
    return [words[row] for row in np.flatnonzero(token_counts)], vectors


def _count_tokens(tokenizer: transformers.PreTrainedTokenizerBase | None, texts: list[str]) -> IntArray:
    """Return each text's token count without special tokens; 0 if one of its tokens is the unknown token."""
    if tokenizer is None:
        return np.ones(len(texts), np.int64)
    unknown_id = tokenizer.unk_token_id
    token_ids = tokenizer(texts, add_special_tokens=False, truncation=True)["input_ids"]
    return np.array([0 if unknown_id in ids else len(ids) for ids in token_ids])


def _count_dense_parameters(module: torch.nn.Module) -> int:
    layers = (layer for layer in module.modules() if not isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag))
    return sum(parameter.numel() for layer in layers for parameter in layer.parameters(recurse=False))


def _iter_batches(token_counts: IntArray, tokens_per_batch: int) -> Iterator[IntArray]:
    """Yield the indices of words with one nonzero token count, about `tokens_per_batch` tokens at a time."""
    for token_count in np.unique(token_counts[token_counts > 0]):
        rows = np.flatnonzero(token_counts == token_count)
        batch_count = len(rows) * (token_count + _SPECIAL_TOKENS_PER_WORD) // tokens_per_batch + 1
        yield from np.array_split(rows, min(len(rows), batch_count))
