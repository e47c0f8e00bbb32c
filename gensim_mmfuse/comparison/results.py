"""The results of a comparison. Their keys are those of the JSON file."""

from typing import Literal, NotRequired, TypedDict

from gensim_mmfuse.evaluation.scores import Scores

type ModelKind = Literal["input", "method", "saved", "control"]
type PairSubset = Literal["vis", "zs"]

PAIR_SUBSETS: tuple[PairSubset, ...] = ("vis", "zs")
MIN_SUBSET_PAIRS = 30  # with fewer, the standard error of a correlation exceeds about 0.2


class ModelSummary(TypedDict):
    """One model's scores. Correlations are means over the seeds; everything else is from the first seed."""

    kind: ModelKind
    mean: float | None
    mean_by_seed: list[float | None]
    vis_mean: float | None
    zs_mean: float | None
    scores: dict[str, Scores]
    tasks: dict[str, Scores]
    wilcoxon_p: dict[str, float | None]


class WeightSummary(TypedDict):
    """The mean weights of some words, and text divided by vision."""

    text: float
    vision: float
    ratio: float | None


class WeightAnalysis(WeightSummary):
    """The weights of all words, and how they vary among words."""

    modalities: dict[str, float]
    varies: bool
    categories: dict[str, WeightSummary]
    most_visual: list[str]
    most_textual: list[str]
    abstract: NotRequired[WeightSummary]
    concrete: NotRequired[WeightSummary]
    ratio_vs_concreteness: NotRequired[float | None]


class CurvePoint(TypedDict):
    """The mean score after training on `pairs` pairs."""

    pairs: int
    mean: float | None


class Results(TypedDict):
    """Everything that the table and the report show."""

    text: str
    vision: str
    modalities: dict[str, str]
    seeds: int
    benchmarks: list[str]
    subset_benchmarks: dict[PairSubset, list[str]]  # those with enough pairs to count in `vis_mean` and `zs_mean`
    tasks: list[str]
    models: dict[str, ModelSummary]
    weights: dict[str, WeightAnalysis]
    neighbours: dict[str, dict[str, list[str]]]
    training_size: dict[str, list[CurvePoint]]
