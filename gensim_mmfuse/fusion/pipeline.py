"""Validating, loading and aligning the sources of a fusion, then fitting and applying methods."""

import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gensim_mmfuse.datasets import wordnet
from gensim_mmfuse.datasets.pairs import MIN_PAIRS, FilteredPairs, PairSource, load_benchmark_words, load_pairs
from gensim_mmfuse.fusion.config import FusionConfig
from gensim_mmfuse.fusion.inputs import FusionInputs, Supervision, WordFrequencies
from gensim_mmfuse.fusion.methods import registry
from gensim_mmfuse.fusion.methods.observed import get_observed_vectors
from gensim_mmfuse.fusion.modalities import align_modalities, collect_sources, load_local_sources
from gensim_mmfuse.io.word_tables import read_categories
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.keyedvectors.base import HAS_IMAGE, get_weight_attribute
from gensim_mmfuse.numerics.arrays import get_array_shapes
from gensim_mmfuse.sources.loader import Source, check_source, get_source_name, load_finite_vectors
from gensim_mmfuse.transforms.fusion import Fusion
from gensim_mmfuse.utils import defaults
from gensim_mmfuse.utils.dependencies import require_modules
from gensim_mmfuse.utils.devices import estimate_cpu_seconds, resolve_device
from gensim_mmfuse.utils.types import FilePath, Float32Array, IntArray, Paths, to_path_list
from gensim_mmfuse.utils.vocabulary import Vocabulary, lowercase_key

logger = logging.getLogger(__name__)


class FusionPipeline:
    """The sources of a fusion, loaded once for any number of methods. Cheap checks precede expensive loads.

    Parameters
    ----------
    text, vision, benchmarks, words, pairs, dev_pairs, categories, modalities, modality_scales
        As in `fuse`. `modality_scales` is only validated here; `FusionConfig` supplies the values.
    methods : sequence of str
        The methods that will be fitted.
    device : str
        Where the sources' encoders run.

    Attributes
    ----------
    text : MultimodalKeyedVectors
    vocabulary : Vocabulary
    modalities : dict
        The `AlignedVectors` of each modality except text.
    vision : AlignedVectors or None
    """

    def __init__(
        self,
        text: Source,
        vision: Source | None,
        methods: Sequence[str],
        device: str,
        *,
        benchmarks: Paths,
        words: Iterable[str] | None = None,
        pairs: PairSource | None = None,
        dev_pairs: PairSource | None = None,
        categories: FilePath | Mapping[str, str] | None = None,
        modalities: Mapping[str, Source | None] | None = None,
        modality_scales: Mapping[str, float] | None = None,
    ) -> None:
        selected_methods = list(map(registry.get_method, methods))
        sources = collect_sources(vision, modalities, use_defaults=defaults.METHOD in methods)
        self._default_modality_names = sources.keys() - {"vision", *(modalities or {})}
        registry.check_modalities(methods, list(sources), modality_scales or {})
        for source in text, *sources.values():
            check_source(source)
        self._categories = _load_categories(categories)
        excluded_words = load_benchmark_words(to_path_list(benchmarks))
        user_pairs = _load_filtered_pairs(pairs, excluded_words, "the pairs")
        development_pairs = _load_filtered_pairs(dev_pairs, excluded_words, "the development pairs")
        for name, method in zip(methods, selected_methods, strict=True):
            if method.needs_torch:
                require_modules(f"the method {name}", "torch")
        resolve_device(device, cpu_seconds=0)

        local_models = load_local_sources(sources, device)
        self.text = load_finite_vectors(text, device, "text", words)
        self._text_vectors = self.text.decode_rows()
        self.vocabulary = Vocabulary(self.text.key_to_index)
        method_by_table = {method.default_pairs: method for method in selected_methods if method.default_pairs}
        self._supervision = {
            table: self._build_supervision(method, user_pairs, development_pairs, excluded_words)
            for table, method in method_by_table.items()
        }
        self._frequencies = WordFrequencies(self.text.index_to_key)
        self.modalities = align_modalities(sources, local_models, self.vocabulary, self._frequencies, device)
        self.vision = self.modalities.get("vision")

    def _build_supervision(
        self,
        method: registry.Method,
        user_pairs: FilteredPairs | None,
        development_pairs: FilteredPairs | None,
        excluded_words: set[str],
    ) -> Supervision:
        def load_bundled_pairs() -> FilteredPairs:
            table = str(method.default_pairs)
            return FilteredPairs.from_pairs(wordnet.load_pairs(table), excluded_words, f"WordNet's {table}")

        # A method that always adds the bundled pairs also works with none, as for another language's vocabulary.
        min_count = 0 if method.always_default_pairs and not user_pairs else MIN_PAIRS
        training = (user_pairs or load_bundled_pairs()).match_keys(self.vocabulary, min_count)
        supervision = Supervision(training.rows, report=training.report)
        if user_pairs and method.always_default_pairs:
            background = load_bundled_pairs().match_keys(self.vocabulary, min_count=0)
            supervision = dataclasses.replace(supervision, background=background.rows)
        if development_pairs:
            rows, scores, _ = development_pairs.match_keys(self.vocabulary)
            supervision = dataclasses.replace(supervision, development=rows, development_scores=scores)
        return supervision

    def get_inputs(self, method: str) -> FusionInputs:
        """Return the inputs of `method`: those that `fuse` would give it, except that observed methods omit extras."""
        entry = registry.get_method(method)
        modalities = {
            name: aligned
            for name, aligned in self.modalities.items()
            if (name == "vision" or not entry.observed)
            and (method == defaults.METHOD or name not in self._default_modality_names)
        }
        supervision = self._supervision.get(entry.default_pairs or "")
        inputs = FusionInputs(
            self.text.index_to_key,
            self._text_vectors,
            None,
            supervision,
            self._categories,
            shared_frequencies=self._frequencies,
        )
        return inputs.replace_modalities(modalities)

    def fuse(self, method: str, config: FusionConfig) -> MultimodalKeyedVectors:
        """Fit `method`, and return the fused model of the whole vocabulary."""
        inputs = self.get_inputs(method)
        logger.info("Fitting %s", method)
        model = self.apply(registry.fit_method(method, inputs, config), inputs, config)
        if not registry.get_method(method).observed:
            model.inherit_ngrams(self.text)
        if self.vision is not None and self.vision.image_encoder is not None:
            word_vectors = model.readonly_vectors[model.expandos[HAS_IMAGE]]
            model.image_encoder = self.vision.image_encoder.append_projection(self.vision.raw, word_vectors)
        return model

    def apply(
        self, fusion: Fusion, inputs: FusionInputs, config: FusionConfig, rows: IntArray | None = None
    ) -> MultimodalKeyedVectors:
        """Apply a fitted fusion to the text vectors.

        Parameters
        ----------
        fusion : Fusion
            The result of `registry.fit_method`.
        inputs : FusionInputs
            The inputs that it was fitted on.
        config : FusionConfig
            The configuration that it was fitted with.
        rows : ndarray, optional
            The rows to fuse; by default all. An observed method always fuses the rows with a visual vector.

        Returns
        -------
        MultimodalKeyedVectors
        """
        visual = None
        if fusion.is_observed:
            rows = inputs.require_vision().rows
            _, visual = get_observed_vectors(inputs, config)
        selection = slice(None) if rows is None else rows
        keys = list(inputs.keys) if rows is None else inputs.get_keys(rows)
        logger.info("Fusing %s words", f"{len(keys):,}")
        device = _select_gpu(config.device, fusion, len(keys))
        vectors, weights = fusion.apply(inputs.text[selection], keys, visual, device=device)
        key_to_index = self.text.key_to_index.copy() if rows is None else None  # a copy is cheaper than hashing
        model = MultimodalKeyedVectors.from_arrays(keys, vectors, key_to_index)

        has_image = np.zeros(len(inputs.keys), bool)
        if self.vision is not None:
            has_image[self.vision.rows] = True
        self.text.align_attributes()
        stale_names = set(map(get_weight_attribute, self.text.modality_names))
        model.expandos = {
            name: values[selection].copy() for name, values in self.text.expandos.items() if name not in stale_names
        }
        model.expandos |= dict(zip(fusion.weight_attributes.values(), weights.T, strict=True))
        model.expandos[HAS_IMAGE] = has_image[selection]
        model.fusion = _record_mean_weights(fusion, weights)
        return model


def _load_categories(categories: FilePath | Mapping[str, str] | None) -> dict[str, str] | None:
    if isinstance(categories, Mapping):
        return {lowercase_key(word): str(name) for word, name in categories.items()}
    return None if categories is None else read_categories(categories)


def _load_filtered_pairs(source: PairSource | None, excluded_words: set[str], name: str) -> FilteredPairs | None:
    if source is None:
        return None
    return FilteredPairs.from_pairs(load_pairs(source), excluded_words, get_source_name(source, name))


def _select_gpu(device: str, fusion: Fusion, row_count: int) -> str | None:
    """Return the CUDA device on which to apply `fusion` to `row_count` words, or None for NumPy."""
    flops_per_row = 2 * sum(map(math.prod, get_array_shapes(fusion)))
    device = resolve_device(device, cpu_seconds=estimate_cpu_seconds(row_count * flops_per_row))
    return None if device == "cpu" else device


def _record_mean_weights(fusion: Fusion, weights: Float32Array) -> Fusion:
    mean_weights = dict(zip(fusion.weight_attributes, weights.mean(axis=0).tolist(), strict=True))
    report = fusion.report.copy()
    report["modalities"] = {
        name: entry | {"mean_weight": mean_weights[name]} for name, entry in report.get("modalities", {}).items()
    }
    return dataclasses.replace(fusion, report=report)
