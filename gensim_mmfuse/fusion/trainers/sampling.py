"""Counter-based sampling of training pairs, with identical results on every device.

torch's CPU and CUDA generators produce different streams and cannot be batched over seeds. SplitMix64 (Steele, Lea and
Flood, 2014) needs only int64 arithmetic, and its n-th output is a function of the seed and n.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_INCREMENT = 0x9E3779B97F4A7C15 - (1 << 64)
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - (1 << 64), 0x94D049BB133111EB - (1 << 64))
_NONNEGATIVE_MASK = (1 << 63) - 1


def _xorshift(values: Tensor, bit_count: int) -> Tensor:
    return values ^ ((values >> bit_count) & ((1 << (64 - bit_count)) - 1))  # the mask makes the shift logical


def generate_splitmix64(states: Tensor, start: int, stop: int) -> Tensor:
    """Return outputs `start` to `stop` of SplitMix64 for each of the int64 `states`, shaped (states, outputs)."""
    values = states[:, None] + torch.arange(start + 1, stop + 1, device=states.device) * _INCREMENT
    values = _xorshift(values, 30) * _MULTIPLIERS[0]
    values = _xorshift(values, 27) * _MULTIPLIERS[1]
    return _xorshift(values, 31)


class PairSampler:
    """Shuffles pairs, and optionally samples negatives, independently for each seed.

    Parameters
    ----------
    pairs : Tensor of shape (pair_count, 2)
        Word indices, on the training device.
    seeds : sequence of int
        One per run.
    word_count : int
        Negatives are uniform over ``range(word_count)``.
    sample_negatives : bool
    """

    def __init__(self, pairs: Tensor, seeds: Sequence[int], word_count: int, *, sample_negatives: bool) -> None:
        states = np.concatenate([np.random.SeedSequence(seed).generate_state(1, np.uint64) for seed in seeds])
        self._states = torch.tensor(states.view(np.int64), device=pairs.device)
        self._pairs = pairs
        self._word_count = word_count
        self._draws_per_pair = 3 if sample_negatives else 1

    def sample_epoch(self, epoch: int) -> Tensor:
        """Return word indices of shape (runs, 2 or 4, pair_count): both words of each pair, then their negatives."""
        draw_count = self._draws_per_pair * len(self._pairs)
        draws = generate_splitmix64(self._states, epoch * draw_count, (epoch + 1) * draw_count)
        draws = draws.view(len(self._states), self._draws_per_pair, len(self._pairs))
        shuffled = self._pairs[draws[:, 0].argsort(stable=True)].mT
        return torch.cat([shuffled, (draws[:, 1:] & _NONNEGATIVE_MASK) % self._word_count], dim=1)
