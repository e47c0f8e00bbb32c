"""Edit distances and common affixes of many pairs of strings at once.

Strings are the columns of a matrix of code points, so that each NumPy operation runs over all pairs.
"""

from collections.abc import Sequence

import numpy as np

from gensim_mmfuse.utils.types import IntArray


def encode_strings(strings: Sequence[str]) -> tuple[IntArray, IntArray]:
    """Return the code points, zero-padded to shape (max_length, string_count), and each string's length."""
    array = np.array(strings, str)
    code_points = array.view(np.uint32).reshape(len(array), array.itemsize // 4)
    return np.ascontiguousarray(code_points.T), np.strings.str_len(array)


def reverse_strings(code_points: IntArray, lengths: IntArray) -> IntArray:
    """Reverse each encoded string. The padding stays at the end."""
    return np.take_along_axis(code_points, lengths - 1 - np.arange(len(code_points))[:, None], axis=0)


def count_common_prefix(first: IntArray, second: IntArray) -> IntArray:
    """Return the length of the common prefix of each pair of encoded strings."""
    length = min(len(first), len(second))
    is_equal = (first[:length] == second[:length]) & (first[:length] != 0)
    return np.logical_and.accumulate(is_equal, axis=0).sum(axis=0)


def compute_edit_distances(
    first: IntArray, first_lengths: IntArray, second: IntArray, second_lengths: IntArray
) -> IntArray:
    """Return the edit distance of each pair of encoded strings of fewer than 64 characters.

    An edit inserts, deletes or replaces a character, or swaps two adjacent ones. This is the bit-parallel algorithm of
    Hyyrö (2003), in which bit `i` of a word stands for character `i` of the first string.
    """
    one = np.uint64(1)
    matches = np.zeros(second.shape, np.uint64)
    for position, characters in enumerate(first):
        matches |= (second == characters) * (one << np.uint64(position))
    last_bit = one << np.maximum(first_lengths - 1, 0).astype(np.uint64)
    negative = diagonal = previous_match = np.zeros(len(first_lengths), np.uint64)
    positive = ~negative
    distances = first_lengths.copy()
    for position, match in enumerate(matches):
        transposed = ((~diagonal & match) << one) & previous_match
        diagonal = (((match & positive) + positive) ^ positive) | match | negative | transposed
        increments = negative | ~(diagonal | positive)
        decrements = diagonal & positive
        is_active = position < second_lengths
        distances += is_active & (increments & last_bit != 0)
        distances -= is_active & (decrements & last_bit != 0)
        increments = (increments << one) | one
        positive = (decrements << one) | ~(diagonal | increments)
        negative = increments & diagonal
        previous_match = match
    return np.where(first_lengths > 0, distances, second_lengths)
