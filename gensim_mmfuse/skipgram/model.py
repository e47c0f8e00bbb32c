"""`SkipGram`: from a corpus and visual sources to trained vectors."""

import logging
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import Unpack

import numpy as np

from gensim_mmfuse.fusion.inputs import PAPER_VISION_DIM, AlignedVectors
from gensim_mmfuse.io.streams import check_writable
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.keyedvectors.base import HAS_IMAGE
from gensim_mmfuse.numerics.linalg import compute_principal_axes, normalize_rows
from gensim_mmfuse.skipgram.checkpoint import compute_identity, restore_checkpoint, save_checkpoint
from gensim_mmfuse.skipgram.config import SkipGramConfig, SkipGramOptions
from gensim_mmfuse.skipgram.corpus import Corpus, read_corpus
from gensim_mmfuse.skipgram.objectives.base import Objective, pad_table
from gensim_mmfuse.skipgram.objectives.context_pairs import build_image_contexts, build_object_contexts
from gensim_mmfuse.skipgram.objectives.text import TextObjective
from gensim_mmfuse.skipgram.objectives.visual_context import VisualContextObjective
from gensim_mmfuse.skipgram.objectives.visual_margin import DirectMarginObjective, MappedMarginObjective
from gensim_mmfuse.skipgram.scenes import Scenes, read_scenes
from gensim_mmfuse.skipgram.text_files import CorpusSources, TextFiles
from gensim_mmfuse.skipgram.trainer import run_epochs
from gensim_mmfuse.sources.loader import Source, load_finite_vectors
from gensim_mmfuse.utils.cache import compute_digest
from gensim_mmfuse.utils.types import Array, FilePath, Float32Array, IntArray, Key, Paths, to_path_list
from gensim_mmfuse.utils.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_PCA_WORDS_PER_COLUMN = 10


class SkipGram:
    """Skip-gram with negative sampling, grounded in vision. The constructor trains the model.

    Parameters
    ----------
    sentences : iterable of lists of tokens, optional
        The corpus, such as a `TextFiles`. It is iterated over once.
    corpus_file : path, file object, or iterable of these, optional
        Instead of `sentences`: one sentence per line, with tokens separated by white space.
    vision : source, optional
        Visual vectors, for the objective of Lazaridou et al. (2015).
    scenes : path or iterable of paths, optional
        Object annotations, for the objective of Zablocki et al. (2018). With `vision` too, both are trained.
    images : path, optional
        Directory of the scenes' images, for ``context="masked"`` and ``context="patches"``.
    checkpoint : path, optional
        Written after each epoch. If it exists, training resumes from it.
    **options
        The parameters of gensim's ``Word2Vec``, and those listed in docs/skipgram.md.

    Attributes
    ----------
    wv : MultimodalKeyedVectors
        The trained vectors.
    config : SkipGramConfig
    """

    def __init__(
        self,
        sentences: Iterable[Sequence[Key]] | None = None,
        corpus_file: CorpusSources | None = None,
        *,
        vision: Source | None = None,
        scenes: Paths | None = None,
        images: FilePath | None = None,
        checkpoint: FilePath | None = None,
        **options: Unpack[SkipGramOptions],
    ) -> None:
        self.config = config = SkipGramConfig(**options)
        if corpus_file is not None and sentences is None:
            sentences = TextFiles(corpus_file, tokenized=True)
        elif corpus_file is not None or sentences is None or isinstance(sentences, str | os.PathLike):
            raise TypeError("pass either sentences (lists of tokens, or TextFiles for raw text) or corpus_file")
        if scenes is None and (config.context != "objects" or config.geometry or images is not None):
            raise ValueError("context, geometry and images require scenes")
        if config.context != "objects" and images is None:
            raise ValueError(f"context={config.context!r} requires images, the directory of the scenes' images")
        if config.sequential and scenes is None and vision is None:
            raise ValueError("sequential=True requires vision or scenes")
        scene_paths = None if scenes is None else to_path_list(scenes)
        if checkpoint is not None:
            if isinstance(sentences, TextFiles):
                sentences = sentences.exclude_file(checkpoint)
            check_writable(checkpoint, inputs=[getattr(sentences, "files", None), scene_paths])
        annotations = None if scene_paths is None else read_scenes(scene_paths)
        visual_model = None if vision is None else load_finite_vectors(vision, config.device, "visual")

        corpus = read_corpus(sentences, config.min_count, config.max_final_vocab)
        logger.info("The corpus has %s tokens of %s words", f"{corpus.counts.sum():,}", f"{len(corpus.keys):,}")
        run = _TrainingRun(corpus, config)
        aligned = None if visual_model is None else AlignedVectors.from_model(visual_model, run.vocabulary)
        if aligned is not None:
            run.add_vision(aligned)
        if annotations is not None:
            run.add_scenes(annotations, images)
        run.train_objectives(checkpoint)

        self.wv = MultimodalKeyedVectors.from_arrays(corpus.keys, run.compute_vectors())
        self.wv.expandos = {"count": corpus.counts} | ({HAS_IMAGE: run.has_image} if run.has_image.any() else {})
        if aligned is not None and aligned.image_encoder is not None:
            word_vectors = self.wv.readonly_vectors[aligned.rows]
            self.wv.image_encoder = aligned.image_encoder.append_projection(aligned.raw, word_vectors)


class _TrainingRun:
    """The tables and objectives of one run. Stored checkpoints depend on the order in which they are added."""

    def __init__(self, corpus: Corpus, config: SkipGramConfig) -> None:
        self.vocabulary = Vocabulary({key: row for row, key in enumerate(corpus.keys)})
        self.has_image = np.zeros(len(corpus.keys), bool)
        self._corpus = corpus
        self._config = config
        self._rng = np.random.default_rng(config.seed)
        self._vectors = self._initialize_table()
        self._objectives: list[tuple[Objective, Float32Array]] = [
            (TextObjective(self._vectors.shape, corpus.counts, config), self._vectors)
        ]
        self._separate_parts: list[tuple[IntArray, Float32Array]] = []  # rows and vectors, with sequential=True
        self._checksums: list[int | str] = [corpus.checksum, compute_digest(list(map(str, corpus.keys)))]

    def _initialize_table(self) -> Float32Array:
        dim = self._config.vector_size
        return pad_table((2 * self._rng.random((len(self.has_image), dim), np.float32) - 1) / dim)

    def _add_checksums(self, *arrays: Array) -> None:
        self._checksums += [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]

    def add_vision(self, vision: AlignedVectors) -> None:
        config = self._config
        dim = config.vector_size
        self.has_image[vision.rows] = True
        self._add_checksums(vision.rows, vision.raw)
        visual = vision.reduce_dimensions(PAPER_VISION_DIM if config.model == "B" else dim)
        if config.sequential:
            self._separate_parts.append((vision.rows, visual))
            return
        if config.model == "A":
            visual = np.pad(visual, [(0, 0), (0, dim - visual.shape[1])])
            objective = DirectMarginObjective(vision.rows, visual, len(self.has_image), config.vision_weight)
        else:
            mapping = self._rng.standard_normal((dim, visual.shape[1])) / dim**0.5
            objective = MappedMarginObjective(vision.rows, visual, len(self.has_image), config.vision_weight, mapping)
        self._objectives.append((objective, self._vectors))

    def add_scenes(self, scenes: Scenes, image_directory: FilePath | None) -> None:
        config = self._config
        if image_directory is None or config.context == "objects":
            pairs, encoder = build_object_contexts(scenes, self.vocabulary, config.vector_size)
        else:
            pairs, encoder = build_image_contexts(scenes, self.vocabulary, image_directory, config)
        rows = np.unique(pairs.rows)
        logger.info("%s objects in the scenes have one of %s words", f"{len(pairs.rows):,}", f"{len(rows):,}")
        self.has_image[rows] = True
        self._add_checksums(*pairs)
        table = self._vectors
        if config.sequential:
            table = self._initialize_table()[rows]
            pairs = pairs._replace(rows=np.searchsorted(rows, pairs.rows).astype(np.int32))
            self._separate_parts.append((rows, table[:, : config.vector_size]))
        weight = 1.0 if config.sequential else config.context_weight
        self._objectives.append((VisualContextObjective(pairs, encoder, config, weight), table))

    def train_objectives(self, checkpoint: FilePath | None) -> None:
        parameters = [array for objective, _ in self._objectives for array in objective.parameters]
        parameters += {id(table): table for _, table in self._objectives}.values()
        identity = compute_identity(self._config, self._checksums)
        first_epoch = 0 if checkpoint is None else restore_checkpoint(checkpoint, identity, parameters)
        if first_epoch:
            logger.info("Resuming after epoch %d, from %s", first_epoch, checkpoint)
        for completed_epochs in run_epochs(self._corpus, self._objectives, self._config, first_epoch):
            if checkpoint is not None:
                save_checkpoint(checkpoint, identity, completed_epochs, parameters)

    def compute_vectors(self) -> Float32Array:
        """Return the word vectors; with sequential=True, concatenated with the separate parts and reduced by PCA."""
        dim = self._config.vector_size
        text = self._vectors[:, :dim]
        if not self._separate_parts:
            return text.copy()
        parts = [normalize_rows(text)]
        for rows, vectors in self._separate_parts:
            parts.append(np.zeros((len(text), vectors.shape[1]), np.float32))
            parts[-1][rows] = normalize_rows(vectors - vectors.mean(axis=0))
        concatenated = np.hstack(parts)
        # Fitted on all words, PCA would discard the visual columns, which are zero for most words.
        sample = concatenated[self.has_image | (np.arange(len(text)) < _PCA_WORDS_PER_COLUMN * dim)]
        return concatenated @ compute_principal_axes(sample, dim)[1]
