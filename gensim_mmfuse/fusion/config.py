"""The hyperparameters of a fusion."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

Negatives = Literal["hardest", "random"]
Score = Literal["cosine", "dot"]

_MIN_VALUES = {"seed": 0, "dim": 2, "vision_dim": 1, "epochs": 1, "batch_size": 2}


@dataclasses.dataclass(frozen=True)
class FusionConfig:
    """Validated hyperparameters. `fuse` documents each field."""

    seed: int = 0
    device: str = "auto"
    dim: int | None = None
    vision_dim: int | None = None
    learning_rates: Sequence[float] = (0.01, 0.05, 0.1, 0.5)
    epochs: int = 5
    batch_size: int = 25
    negatives: Negatives = "hardest"
    score: Score = "cosine"
    modality_scales: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, minimum in _MIN_VALUES.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise ValueError(f"{name} must be at least {minimum}, got {value}")
        for name, choices in {"negatives": get_args(Negatives), "score": get_args(Score)}.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be {' or '.join(choices)}, got {getattr(self, name)!r}")
        if not len(self.learning_rates) or not all(0 < rate < math.inf for rate in self.learning_rates):
            raise ValueError(f"learning_rates must be finite and above 0, got {list(self.learning_rates)}")
        for name, scale in self.modality_scales.items():
            if not 0 <= scale < math.inf or (name == "text" and scale == 0):
                bound = "above 0" if name == "text" else "at least 0"
                raise ValueError(f"the scale of {name!r} must be finite and {bound}, got {scale}")
