"""`fuse`: from sources to a fused model."""

from collections.abc import Iterable, Mapping, Sequence

from gensim_mmfuse.datasets.pairs import PairSource
from gensim_mmfuse.datasets.registry import GENSIM_DATASETS
from gensim_mmfuse.fusion.config import FusionConfig, Negatives, Score
from gensim_mmfuse.fusion.pipeline import FusionPipeline
from gensim_mmfuse.keyedvectors import MultimodalKeyedVectors
from gensim_mmfuse.sources.loader import Source
from gensim_mmfuse.utils import defaults
from gensim_mmfuse.utils.types import FilePath, Paths


def fuse(
    text: Source,
    vision: Source | None = defaults.VISION,
    *,
    modalities: Mapping[str, Source | None] | None = None,
    modality_scales: Mapping[str, float] | None = None,
    pairs: PairSource | None = None,
    method: str = defaults.METHOD,
    words: Iterable[str] | None = None,
    dev_pairs: PairSource | None = None,
    categories: FilePath | Mapping[str, str] | None = None,
    benchmarks: Paths = tuple(GENSIM_DATASETS),
    seed: int = FusionConfig.seed,
    device: str = FusionConfig.device,
    dim: int | None = None,
    vision_dim: int | None = None,
    learning_rates: Sequence[float] = FusionConfig.learning_rates,
    epochs: int = FusionConfig.epochs,
    batch_size: int = FusionConfig.batch_size,
    negatives: Negatives = FusionConfig.negatives,
    score: Score = FusionConfig.score,
) -> MultimodalKeyedVectors:
    """Fuse text vectors with visual vectors and any other modalities.

    Parameters
    ----------
    text : KeyedVectors, path or str
        The text vectors: any source that `load_vectors` accepts.
    vision : KeyedVectors, path, str or None, default="imagenet21k"
        The visual vectors. None gives the text-only control.
    modalities : mapping of str to source, optional
        Extra modalities by name. Each may cover only some words, and is predicted for the rest. An ``hf:`` or
        ``clip:`` source encodes the most frequent words of `text`. With the default `vision` and `method`, a modality
        named "clip" is added unless its source here is None.
    modality_scales : mapping of str to float, optional
        A factor on the columns and the weight of a modality, applied after its gate.
    pairs : path, str or iterable of tuples, optional
        Related words to train on. The default is a bundled WordNet table.
    method : str, default="anchored"
        A method from docs/methods.md.
    words : iterable of str, optional
        Restricts the vocabulary. If `text` is an encoder, these are the words that it encodes.
    dev_pairs : path, str or iterable of tuples, optional
        Pairs on which the paper's gates select a learning rate. The default is a held-out fraction of `pairs`.
    categories : path or mapping, optional
        The category of each word, for the category gates. The default is WordNet's supersenses.
    benchmarks : path, str or iterable of them, default=("simlex999", "wordsim353")
        The data sets that the result will be scored on. Pairs that contain one of their words are dropped.
    seed : int, default=0
        Seeds every random choice.
    device : str, default="auto"
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    dim : int, optional
        Maximum dimension of the fused vectors.
    vision_dim : int, optional
        Maximum dimension of the vision part. The default depends on `method`.
    learning_rates : sequence of float, default=(0.01, 0.05, 0.1, 0.5)
        The candidates for the paper's gates.
    epochs : int, default=5
        Training epochs of the paper's gates.
    batch_size : int, default=25
        Pairs per step of the paper's gates.
    negatives : {"hardest", "random"}, default="hardest"
        How the paper's gates select negative examples.
    score : {"cosine", "dot"}, default="cosine"
        The similarity in the loss of the paper's gates.

    Returns
    -------
    MultimodalKeyedVectors
        The fused vectors. ``fusion.report`` records how the pairs and each modality's labels were used.
    """
    config = FusionConfig(
        seed=seed,
        device=device,
        dim=dim,
        vision_dim=vision_dim,
        learning_rates=learning_rates,
        epochs=epochs,
        batch_size=batch_size,
        negatives=negatives,
        score=score,
        modality_scales=modality_scales or {},
    )
    pipeline = FusionPipeline(
        text,
        vision,
        [method],
        device,
        benchmarks=benchmarks,
        words=words,
        pairs=pairs,
        dev_pairs=dev_pairs,
        categories=categories,
        modalities=modalities,
        modality_scales=modality_scales,
    )
    return pipeline.fuse(method, config)
