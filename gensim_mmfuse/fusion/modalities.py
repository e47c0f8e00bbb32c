"""Naming, loading and aligning the modalities other than text."""

import re
from collections.abc import Mapping

import numpy as np

from gensim_mmfuse.fusion.inputs import AlignedVectors, WordFrequencies
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.sources.loader import Source, load_finite_vectors, requires_model_or_download
from gensim_mmfuse.utils import defaults
from gensim_mmfuse.utils.vocabulary import Vocabulary

_TEXT_ENCODER_PREFIXES = ("hf:", "clip:")
_MAX_ENCODED_WORDS = 30_000


def collect_sources(
    vision: Source | None, modalities: Mapping[str, Source | None] | None, *, use_defaults: bool
) -> dict[str, Source]:
    """Validate the modality names, and merge the sources.

    Parameters
    ----------
    vision : source or None
        The source of the vision modality.
    modalities : mapping or None
        The source of each extra modality. None removes a default one.
    use_defaults : bool
        Whether `defaults.MODALITIES` accompany the default vision source.

    Returns
    -------
    dict
        The source of each modality except text, vision first.
    """
    if not isinstance(modalities, Mapping | None):
        raise TypeError(f"modalities must map names to sources, got {type(modalities).__name__}")
    for name in modalities or {}:
        if name in ("text", "vision"):
            raise ValueError(f"the modality name {name!r} is reserved: give that source as {name}= or --{name}")
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"a modality name must consist of letters, digits, '_', '.' and '-', got {name!r}")
    has_default_vision = isinstance(vision, str) and vision == defaults.VISION
    sources = {"vision": vision, **(defaults.MODALITIES if use_defaults and has_default_vision else {})}
    return {name: source for name, source in {**sources, **(modalities or {})}.items() if source is not None}


def load_local_sources(sources: Mapping[str, Source], device: str) -> dict[str, MultimodalKeyedVectors]:
    """Load those of `sources` that need no model or download, so that their errors are raised early."""
    return {
        name: load_finite_vectors(source, device, name)
        for name, source in sources.items()
        if not requires_model_or_download(source)
    }


def align_modalities(
    sources: Mapping[str, Source],
    loaded: Mapping[str, MultimodalKeyedVectors],
    vocabulary: Vocabulary,
    frequencies: WordFrequencies,
    device: str,
) -> dict[str, AlignedVectors]:
    """Load the remaining sources, and match each with the text vectors.

    Parameters
    ----------
    sources : mapping
        The result of `collect_sources`. A text encoder encodes the most frequent keys of `vocabulary`.
    loaded : mapping
        The result of `load_local_sources`.
    vocabulary : Vocabulary
        The keys of the text vectors.
    frequencies : WordFrequencies
        The frequencies of those keys.
    device : str
        Where encoders run.

    Returns
    -------
    dict
        The aligned vectors of each modality, in the order of `sources`.
    """
    keys = frequencies.keys

    def select_words(name: str, source: Source) -> list[str] | None:
        if not (isinstance(source, str) and source.startswith(_TEXT_ENCODER_PREFIXES)):
            return None
        max_count = defaults.MODALITY_WORD_COUNT if source == defaults.MODALITIES.get(name) else _MAX_ENCODED_WORDS
        rows = range(len(keys)) if len(keys) <= max_count else np.sort(frequencies.order[:max_count]).tolist()
        return [keys[row] for row in rows if isinstance(keys[row], str)]

    aligned = {name: AlignedVectors.from_model(model, vocabulary, name) for name, model in loaded.items()}
    for name, source in sources.items():
        if name not in aligned:
            model = load_finite_vectors(source, device, name, select_words(name, source))
            aligned[name] = AlignedVectors.from_model(model, vocabulary, name)
    return {name: aligned[name] for name in sources}
