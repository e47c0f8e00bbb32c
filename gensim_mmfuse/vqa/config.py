"""The architecture options of a model, and the tuned defaults of each fusion layer."""

import dataclasses
from typing import NamedTuple

from gensim_mmfuse.utils import defaults
from gensim_mmfuse.vqa.fusion_layers import FUSIONS, Sizes

_MAX_GLIMPSES = 64
_MAX_GRID = 64


class Hyperparameters(NamedTuple):
    """The options that are tuned for each fusion layer."""

    sizes: Sizes
    learning_rate: float


# Dropout and learning rate are from `python -m benchmarks.answering --tune`. The sizes suit thousands of questions.
TUNED_HYPERPARAMETERS = {
    "concat": Hyperparameters(Sizes(128, 128, 3, 0.2), 3e-3),
    "sum": Hyperparameters(Sizes(128, 128, 3, 0.2), 3e-3),
    "product": Hyperparameters(Sizes(128, 128, 3, 0.2), 3e-3),
    "mlp": Hyperparameters(Sizes(128, 128, 3, 0.2), 3e-3),
    "tucker": Hyperparameters(Sizes(48, 64, 3, 0.4), 3e-3),
    "mutan": Hyperparameters(Sizes(128, 128, 3, 0.4), 3e-3),
}


def get_hyperparameters(fusion: str) -> Hyperparameters:
    """Return the tuned hyperparameters of the layer `fusion`. One that was added to `FUSIONS` gets MUTAN's."""
    return TUNED_HYPERPARAMETERS.get(fusion, TUNED_HYPERPARAMETERS["mutan"])


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    """The options that determine a network, together with the shapes of its tensors. See `train`."""

    fusion: str
    glimpses: int
    sizes: Sizes
    backbone: str = defaults.BACKBONE
    grid: int = 3

    def __post_init__(self) -> None:
        if self.fusion not in FUSIONS:
            raise ValueError(f"unknown fusion {self.fusion!r}; expected one of {', '.join(FUSIONS)}")
        if not 0 <= self.glimpses <= _MAX_GLIMPSES:
            raise ValueError(f"glimpses must be 0 to {_MAX_GLIMPSES}, got {self.glimpses}")
        if not 1 <= self.grid <= _MAX_GRID:
            raise ValueError(f"grid must be 1 to {_MAX_GRID}, got {self.grid}")
