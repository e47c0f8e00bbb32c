"""Decimal text to floats. An irregular line is left for Python to parse or reject."""

import numpy as np

from mmfuse_kernels.runtime.jit import Array, ieee_function, ieee_kernel
from mmfuse_kernels.runtime.thread_pool import parallel_for
from mmfuse_kernels.simd.intrinsics import to_bits

PARSE_FALLBACK = -1

_SPACE, _NEWLINE, _RETURN, _MINUS, _PLUS, _POINT, _ZERO, _E = b" \n\r-+.0e"
_LOWERCASE_BIT = 0x20
_POWERS_OF_TEN = np.array([float(10**power) for power in range(64)])
_MAX_EXACT_POWER = 22
_MAX_EXACT_MANTISSA = 2**53
_MAX_DIGITS = 19  # fit a uint64
_EXTRA_MANTISSA_BITS = 29  # of a float64, beyond those of a float32
_BYTES_PER_BLOCK = 1 << 18


@ieee_function
def _parse_digits(text: Array, offset: np.uint64, number: np.uint64) -> tuple[np.uint64, np.uint64]:
    while np.uint64(text[offset]) - np.uint64(_ZERO) < np.uint64(10):
        number = number * np.uint64(10) + (np.uint64(text[offset]) - np.uint64(_ZERO))
        offset += np.uint64(1)
    return offset, number


@ieee_function
def _parse_float(text: Array, offset: np.uint64, is_float32: bool) -> tuple[np.uint64, float]:
    """Return the end offset and value of a number. The value is NaN unless, once stored, it equals Python's `float`."""
    is_negative = text[offset] == _MINUS
    start = offset + np.uint64(is_negative)
    offset, mantissa = _parse_digits(text, start, np.uint64(0))
    digit_count = np.int64(offset - start)
    power = np.int64(0)
    if text[offset] == _POINT:
        fraction = offset + np.uint64(1)
        offset, mantissa = _parse_digits(text, fraction, mantissa)
        power = np.int64(fraction - offset)
        digit_count -= power
    if digit_count == 0:
        return offset, np.nan
    while digit_count > _MAX_DIGITS:  # leading zeros do not count
        if text[start] != _ZERO and text[start] != _POINT:
            return offset, np.nan
        digit_count -= text[start] == _ZERO
        start += np.uint64(1)
    if text[offset] | _LOWERCASE_BIT == _E:
        sign = text[offset + np.uint64(1)]
        start = offset + np.uint64(2 if (sign == _MINUS) | (sign == _PLUS) else 1)
        offset, exponent = _parse_digits(text, start, np.uint64(0))
        if not 0 < np.int64(offset - start) < 4:
            return offset, np.nan
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
    if abs(power) >= len(_POWERS_OF_TEN):
        return offset, np.nan
    number = float(mantissa) / _POWERS_OF_TEN[-power] if power <= 0 else float(mantissa) * _POWERS_OF_TEN[power]
    if mantissa > np.uint64(_MAX_EXACT_MANTISSA) or abs(power) > _MAX_EXACT_POWER:
        # The error of a few ULPs matters only near the midpoint of two float32 values.
        extra_bits = np.int64(to_bits(number) & np.uint64((1 << _EXTRA_MANTISSA_BITS) - 1))
        if not (is_float32 and 1e-37 < number < 1e38 and abs(extra_bits - (1 << (_EXTRA_MANTISSA_BITS - 1))) > 8):
            return offset, np.nan
    return offset, number * (1 - 2 * is_negative)


@ieee_function
def _parse_line(text: Array, offset: np.uint64, out: Array) -> int:
    while text[offset] != _SPACE and text[offset] != _NEWLINE:
        offset += np.uint64(1)
    key_end = np.int64(offset)
    for column in range(len(out)):
        if text[offset] != _SPACE:
            return PARSE_FALLBACK
        while text[offset] == _SPACE:
            offset += np.uint64(1)
        offset, number = _parse_float(text, offset, out.itemsize == 4)
        if np.isnan(number):
            return PARSE_FALLBACK
        out[column] = number
    while text[offset] == _SPACE or text[offset] == _RETURN:
        offset += np.uint64(1)
    return int(key_end) if text[offset] == _NEWLINE else PARSE_FALLBACK


@ieee_kernel
def _parse_line_block(text: Array, starts: Array, key_ends: Array, out: Array) -> None:
    for line in range(len(starts)):
        key_ends[line] = _parse_line(text, np.uint64(starts[line]), out[line])


def parse_lines(text: Array, starts: Array, out: Array) -> Array:
    """Parse the lines at `starts` into the rows of `out`. Return each key's end offset, or `PARSE_FALLBACK`."""
    # Every loop above stops at a newline, so this one check keeps all reads in bounds.
    if text[-1] != _NEWLINE or starts.max() >= len(text) or starts.min() < 0 or len(starts) != len(out):
        raise ValueError("the text must end in a newline, and hold a line for each row")
    key_ends = np.empty(len(starts), np.int64)
    block_size = len(starts) * _BYTES_PER_BLOCK // len(text) + 1
    parallel_for(
        lambda low, high: _parse_line_block(text, starts[low:high], key_ends[low:high], out[low:high]),
        len(starts),
        block_size,
    )
    return key_ends
