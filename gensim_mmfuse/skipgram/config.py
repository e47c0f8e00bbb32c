"""The training settings, which are validated before any file is read."""

import dataclasses
from typing import Literal, TypedDict

from gensim_mmfuse.utils import defaults

_RANGES = {
    "vector_size": (1, 1 << 16),
    "alpha": (1e-12, 10),
    "window": (1, 10_000),
    "min_count": (0, 1 << 62),
    "sample": (0, 1 << 62),
    "seed": (0, 1 << 128),
    "workers": (1, 4096),
    "min_alpha": (0, 10),
    "negative": (1, 1000),
    "ns_exponent": (-10, 10),
    "epochs": (1, 1 << 31),
    "max_final_vocab": (1, 1 << 31),
    "vision_weight": (0, 1000),
    "context_weight": (0, 1000),
}
_CHOICES = {
    "sg": (1,),
    "hs": (0,),
    "model": ("A", "B"),
    "context": ("objects", "masked", "patches"),
    "geometry": (None, "numbers", "flags"),
    "merge": ("concat", "bilinear"),
}


class SkipGramOptions(TypedDict, total=False):
    """The fields of `SkipGramConfig`, as keyword arguments."""

    vector_size: int
    alpha: float
    window: int
    min_count: int
    sample: float
    seed: int
    workers: int
    min_alpha: float
    sg: int
    hs: int
    negative: int
    ns_exponent: float
    epochs: int
    max_final_vocab: int | None
    shrink_windows: bool
    model: Literal["A", "B"]
    vision_weight: float
    context: Literal["objects", "masked", "patches"]
    geometry: Literal["numbers", "flags"] | None
    merge: Literal["concat", "bilinear"]
    context_weight: float
    backbone: str
    device: str
    sequential: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class SkipGramConfig:
    """The settings of `SkipGram`; see docs/skipgram.md. Stored checkpoints depend on the fields' names and order."""

    # As in gensim's Word2Vec.
    vector_size: int = 100
    alpha: float = 0.025
    window: int = 5
    min_count: int = 5
    sample: float = 1e-3
    seed: int = 1
    workers: int = 3
    min_alpha: float = 0.0001
    sg: int = 1
    hs: int = 0
    negative: int = 5
    ns_exponent: float = 0.75
    epochs: int = 5
    max_final_vocab: int | None = None
    shrink_windows: bool = True
    # With `vision`.
    model: Literal["A", "B"] = "A"
    vision_weight: float = 1.0
    # With `scenes`.
    context: Literal["objects", "masked", "patches"] = "objects"
    geometry: Literal["numbers", "flags"] | None = None
    merge: Literal["concat", "bilinear"] = "concat"
    context_weight: float = 0.2
    backbone: str = defaults.BACKBONE
    device: str = "auto"
    # With either.
    sequential: bool = False

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not minimum <= value <= maximum:
                raise ValueError(f"{name} must be from {minimum:g} to {maximum:g}, got {value}")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {getattr(self, name)!r}")
        if self.context == "masked" and self.geometry:
            raise ValueError(f"geometry must be None when context='masked', got {self.geometry!r}")
