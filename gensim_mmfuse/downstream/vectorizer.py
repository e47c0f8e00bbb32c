"""A scikit-learn transformer from texts to mean word vectors."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gensim_mmfuse.io.streams import is_uncompressed_file
from gensim_mmfuse.keyedvectors.base import KEY_TYPES
from gensim_mmfuse.sources.loader import Source, load_vectors
from gensim_mmfuse.utils.types import Array, Float32Array, IntArray, Key
from mmfuse_kernels.linalg.pooling import compute_weighted_means

type Text = str | bytes | Iterable[Key | bytes]

_TEXTS_PER_BATCH = 512
_MAX_CACHED_WORDS = 20_000


class _Tokens(NamedTuple):
    """The tokens of a batch of texts, concatenated."""

    ids: IntArray  # a row of the model, or its row count plus an index into `unknown_words`
    offsets: IntArray  # of each text in `ids`, and the total length
    unknown_words: list[str]

    def select(self, mask: Array) -> "_Tokens":
        selected = np.flatnonzero(mask)
        return _Tokens(self.ids[selected], selected.searchsorted(self.offsets), self.unknown_words)


class MeanVectorizer(TransformerMixin, BaseEstimator):
    """Transform each text to its mean word vector, as `get_mean_vector` gives it.

    A text is a list of tokens, which must match keys exactly, or a string (or UTF-8 bytes), whose words also match in
    another letter case. A text without a known word gives zeros. Edits to the model take effect without another `fit`.

    Parameters
    ----------
    vectors : model or source
        Anything that `load_vectors` takes. The path of a saved model is the cheapest to send to parallel workers.
    weighting : {"uniform", "frequency"}, default="uniform"
        With "frequency", a word that is the fraction `p` of the fitted texts has the weight
        `smoothing / (smoothing + p)`.
    smoothing : float, default=1e-3
        See `weighting`.
    pre_normalize : bool, default=True
        Scale each word vector to unit norm before averaging.
    oov_fallback : bool, default=False
        Give unknown words the vectors of `infer_vectors` instead of skipping them. This also happens if the model has
        fastText's n-grams or its own `oov_fallback`.

    Attributes
    ----------
    model_ : MultimodalKeyedVectors
        The loaded `vectors`.
    word_weights_ : dict
        With `weighting="frequency"`, the weight of each word of the fitted texts. Any other word has the weight 1.
    """

    def __init__(
        self,
        vectors: Source,
        *,
        weighting: Literal["uniform", "frequency"] = "uniform",
        smoothing: float = 1e-3,
        pre_normalize: bool = True,
        oov_fallback: bool = False,
    ) -> None:
        self.vectors = vectors
        self.weighting = weighting
        self.smoothing = smoothing
        self.pre_normalize = pre_normalize
        self.oov_fallback = oov_fallback

    def fit(self, X: Iterable[Text], y: object = None) -> Self:
        """Load the vectors and, with `weighting="frequency"`, count the words of the texts `X`. `y` is ignored."""
        if self.weighting not in ("uniform", "frequency"):
            raise ValueError(f"weighting must be 'uniform' or 'frequency', got {self.weighting!r}")
        if not self.smoothing > 0:
            raise ValueError(f"smoothing must be above 0, got {self.smoothing}")
        self.model_ = load_vectors(self.vectors, mmap="r" if is_uncompressed_file(self.vectors) else None)
        counts: collections.Counter[Key] = collections.Counter()
        if self.weighting == "frequency":
            for tokens in self._iter_batches(X):
                ids, id_counts = np.unique_counts(tokens.ids)
                counts.update(dict(zip(self._get_words(ids, tokens), id_counts.tolist(), strict=True)))
        total = counts.total()
        self.word_weights_ = {word: self.smoothing / (self.smoothing + count / total) for word, count in counts.items()}
        return self

    def fit_transform(self, X: Iterable[Text], y: object = None, **fit_params: object) -> Float32Array:
        """Fit on the texts `X`, which may be an iterator, and transform them."""
        texts = list(X) if isinstance(X, Iterator) else X
        return self.fit(texts).transform(texts)

    def transform(self, X: Iterable[Text]) -> Float32Array:
        """Return the mean vectors of the texts `X`, as a float32 array of shape (text_count, vector_size)."""
        check_is_fitted(self)
        model = self.model_
        if len(model.readonly_vectors) != len(model):
            raise ValueError(f"the model has {len(model)} keys but {len(model.readonly_vectors)} vectors")
        reads_matrix = not model.has_custom_vectors and (self.pre_normalize or model.row_scales is None)
        means = [np.empty((0, model.readonly_vectors.shape[1]), np.float32)]
        inferred: dict[str, Array] = {}
        for tokens in self._iter_batches(X):
            if reads_matrix and not tokens.unknown_words:
                matrix = model.kernel_vectors
                rows = tokens.ids
            else:
                tokens, matrix, rows = self._gather_vectors(tokens, inferred)
            weights = self._get_weights(tokens)
            means.append(compute_weighted_means(matrix, rows, tokens.offsets, weights, self.pre_normalize))
        return np.concatenate(means)

    def _gather_vectors(self, tokens: _Tokens, inferred: dict[str, Array]) -> tuple[_Tokens, Array, IntArray]:
        """Return the tokens that have a vector, a matrix of their distinct vectors, and each token's row in it."""
        model = self.model_
        if len(inferred) > _MAX_CACHED_WORDS:
            inferred.clear()
        new_words = [word for word in tokens.unknown_words if word not in inferred]
        inferred.update(zip(new_words, model.infer_vectors(new_words), strict=True))
        ids, rows = np.unique_inverse(tokens.ids)
        stored = model.decode_rows(ids[ids < len(model)])
        matrix = np.vstack([stored, *map(inferred.__getitem__, tokens.unknown_words)], dtype=np.float32)
        matrix.flags.writeable = False  # like the model's matrix, so that the kernel is compiled once
        has_vector = ((ids < len(model)) | matrix.any(axis=1) | model.has_ngrams)[rows]
        return tokens.select(has_vector), matrix, rows[has_vector]

    def _get_weights(self, tokens: _Tokens) -> Array:
        if not self.word_weights_:
            return np.ones(len(tokens.ids))
        ids, inverse_indices = np.unique_inverse(tokens.ids)
        return np.array([self.word_weights_.get(word, 1.0) for word in self._get_words(ids, tokens)])[inverse_indices]

    def _get_words(self, ids: IntArray, tokens: _Tokens) -> list[Key]:
        keys = self.model_.index_to_key
        return [keys[index] if index < len(keys) else tokens.unknown_words[index - len(keys)] for index in ids.tolist()]

    def _iter_batches(self, texts: Iterable[Text]) -> Iterator[_Tokens]:
        shape: tuple[int, ...] = getattr(texts, "shape", ())
        if isinstance(texts, str | bytes) or hasattr(texts, "columns") or (len(shape) > 1 and shape[1] == 1):
            received = f"shape {shape}" if shape else "a single string"
            raise ValueError(f"X must be a list or a one-dimensional column of texts, got {received}")
        return map(self._tokenize_batch, itertools.batched(texts, _TEXTS_PER_BATCH))

    def _tokenize_batch(self, texts: Sequence[Text]) -> _Tokens:
        model = self.model_
        vocabulary = model.get_vocabulary()
        infers_vectors = self.oov_fallback or model.oov_fallback or model.has_ngrams
        get_row = model.key_to_index.get
        rows: list[int] = []
        offsets = [0]
        token_lists: list[Sequence[Key | bytes] | None] = []  # None where unknown words are skipped unseen
        for text in texts:
            if isinstance(text, bytes):
                text = text.decode()
            tokens: Sequence[Key | bytes] | None = None
            if isinstance(text, str):
                if infers_vectors:
                    tokens = words = vocabulary.split_text(text)
                    rows += map(vocabulary.find_row, words)
                else:
                    rows += vocabulary.find_text_rows(text)
            elif isinstance(text, Iterable):
                tokens = text if isinstance(text, list) else list(text)
                rows += map(get_row, tokens, itertools.repeat(-1))
            else:
                raise ValueError(f"a text must be a string or a list of tokens, got {text!r}")
            token_lists.append(tokens)
            offsets.append(len(rows))

        ids = np.fromiter(rows, np.int64, len(rows))
        unknown_ids: dict[str, int] = {}
        positions = np.flatnonzero(ids < 0)
        text_indices = np.searchsorted(offsets, positions, side="right") - 1
        for position, text_index in zip(positions.tolist(), text_indices.tolist(), strict=True):
            if (tokens := token_lists[text_index]) is None:
                continue
            token = tokens[position - offsets[text_index]]
            key = token.decode() if isinstance(token, bytes) else token
            if not isinstance(key, KEY_TYPES):
                raise ValueError(f"a token must be a string or an int, got {token!r}")
            if (row := model.get_index(key, -1)) >= 0:
                ids[position] = row
            elif infers_vectors and isinstance(key, str):
                ids[position] = unknown_ids.setdefault(key, len(model) + len(unknown_ids))
        return _Tokens(ids, np.array(offsets), list(unknown_ids)).select(ids >= 0)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the names of the output columns. `input_features` is ignored."""
        check_is_fitted(self)
        return np.array([f"meanvectorizer{column}" for column in range(self.model_.vector_size)], object)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled vectorizer. Release 0.1.0 stored a weight for each row instead of `word_weights_`."""
        state = {"oov_fallback": False, **state}
        state.pop("vocabulary_", None)
        if (weights := state.pop("weights_", None)) is not None:
            keys = state["model_"].index_to_key
            state["word_weights_"] = {keys[row]: float(weights[row]) for row in np.flatnonzero(weights != 1)}
        super().__setstate__(state)

    def __sklearn_clone__(self) -> Self:
        """Share the vectors, which scikit-learn would copy for each candidate of a search."""
        clone = type(self)(**self.get_params(deep=False))
        clone.__dict__.update({name: value for name, value in vars(self).items() if name.startswith("_sklearn")})
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags
