"""float32 to the shortest decimal text that reads back to the same float."""

import math

import numpy as np

from mmfuse_kernels.runtime.jit import Array, ieee_function, ieee_kernel
from mmfuse_kernels.runtime.thread_pool import parallel_for
from mmfuse_kernels.simd.intrinsics import to_bits

_SPACE, _NEWLINE, _MINUS, _PLUS, _POINT, _ZERO, _E = b" \n-+.0e"
_NAN, _INF, _ZERO_TEXT = (np.frombuffer(word, np.uint8) for word in (b"nan", b"inf", b"0.0"))
_MAX_BYTES_PER_VALUE = len(" -1.23456789e-10")
_POWER_OFFSET = 64
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(-_POWER_OFFSET, _POWER_OFFSET)])
_HALF_ULPS = np.ldexp(1.0, np.maximum(np.arange(256), 1) - 151)  # of a float32, by exponent field
_MARGIN = 1e-6  # exceeds the float64 rounding error under 1e9, here and in the parser
_VALUES_PER_BLOCK = 1 << 15


@ieee_function
def _find_shortest_digits(magnitude: float, bits: int) -> tuple[np.uint64, int, int]:
    """Return the significant digits, their count, and the decimal exponent of the first."""
    power = ((np.int64(to_bits(magnitude) >> np.uint64(52)) - 1023) * 1233) >> 12  # 1233 / 4096 is log10(2)
    power += magnitude >= _POWERS_OF_TEN[_POWER_OFFSET + power + 1]
    scale = _POWERS_OF_TEN[_POWER_OFFSET + 8 - power]
    upper_margin = _HALF_ULPS[bits >> 23]
    lower_margin = upper_margin if bits & 0x7FFFFF else upper_margin / 2
    # Nine-digit numbers in (low, high] parse to the same float. Drop digits while the interval is not empty.
    low = np.uint64(int((magnitude - lower_margin) * scale + _MARGIN))
    high = np.uint64(int((magnitude + upper_margin) * scale - _MARGIN))
    count = 9
    ten = np.uint64(10)
    while low // ten < high // ten:
        low //= ten
        high //= ten
        count -= 1
    if count == 0:  # rounds up to the next power of ten
        return np.uint64(1), 1, int(power + 1)
    nearest = np.uint64(int(np.rint(magnitude * _POWERS_OF_TEN[_POWER_OFFSET + count - 1 - power])))
    return min(max(nearest, low + np.uint64(1)), high), count, int(power)


@ieee_function
def _write_digits(out: Array, offset: int, number: np.uint64, count: int) -> np.uint64:
    """Write the last `count` digits of `number`, and return its remaining digits."""
    for position in range(offset + count - 1, offset - 1, -1):
        out[np.uint64(position)] = np.uint64(_ZERO) + number % np.uint64(10)
        number //= np.uint64(10)
    return number


@ieee_function
def _write_float(out: Array, offset: int, number: np.float32) -> int:
    """Write `number`, and return the offset after it."""
    bits = int(np.int64(to_bits(number)))
    magnitude = abs(np.float64(number))
    out[offset] = _MINUS
    offset += (bits >> 31) & (magnitude == magnitude)
    if not 0 < magnitude < math.inf:
        for index in range(3):
            out[offset + index] = _ZERO_TEXT[index] if magnitude == 0 else _INF[index] if magnitude > 0 else _NAN[index]
        return offset + 3
    digits, count, power = _find_shortest_digits(magnitude, bits & 0x7FFFFFFF)
    is_scientific = not -4 <= power < 6
    fraction_digits = count - 1 if is_scientific else count - 1 - power
    while fraction_digits < 1 and not is_scientific:
        digits *= np.uint64(10)
        fraction_digits += 1
    integer_digits = 1 if is_scientific else max(power + 1, 1)
    out[offset + integer_digits] = _POINT
    _write_digits(out, offset, _write_digits(out, offset + integer_digits + 1, digits, fraction_digits), integer_digits)
    offset += integer_digits + fraction_digits + (fraction_digits > 0)
    if not is_scientific:
        return offset
    out[offset] = _E
    out[offset + 1] = _MINUS if power < 0 else _PLUS
    _write_digits(out, offset + 2, np.uint64(abs(power)), 2)
    return offset + 4


@ieee_kernel
def _write_rows(matrix: Array, text: Array, sizes: Array) -> None:
    for row in range(len(matrix)):
        out = text[row]
        offset = 0
        for column in range(matrix.shape[1]):
            out[offset] = _SPACE
            offset = _write_float(out, offset + 1, matrix[row, column])
        out[offset] = _NEWLINE
        sizes[row] = offset + 1


def format_rows(matrix: Array) -> list[memoryview]:
    """Return each row of a float32 matrix as ` value value ...` and a newline."""
    row_count, column_count = matrix.shape
    stride = column_count * _MAX_BYTES_PER_VALUE + 1
    text = np.empty((row_count, stride), np.uint8)
    sizes = np.empty(row_count, np.int64)
    block_size = _VALUES_PER_BLOCK // max(column_count, 1) + 1
    parallel_for(
        lambda low, high: _write_rows(matrix[low:high], text[low:high], sizes[low:high]), row_count, block_size
    )
    flat = text.reshape(-1).data
    return [flat[row * stride : row * stride + size] for row, size in enumerate(sizes.tolist())]
