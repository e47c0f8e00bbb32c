"""The arrays of an index and of encoded queries. docs/architecture.md derives the bound that they give.

A unit row is `a * direction + r`. The residual `r` is rotated to `y`, which has `dim` columns, and quantized three
times, to 1, 2 and 4 bits a column. For each code `c`, the row keeps the scale `s = |y|^2 / <c, y>`, which makes the
error `y - s * c` orthogonal to `y`, and the norm of that error.
"""

from typing import NamedTuple

from mmfuse_kernels.runtime.jit import Array

ROWS_PER_BLOCK = 64  # of a bit plane, and of a word of a row mask
ROWS_PER_GROUP = 8  # that share a hash
# Row terms are int16 multiples of this. Scales are stored times sqrt(dim), which makes them about 1.
TERM_UNIT = 2.0**-13
# The fields of `Index.terms`. A record has the first three, for its own code.
MEAN, SCALE, ERROR, SECOND_SCALE, SECOND_ERROR = range(5)
PLANE_TERM_COUNT = 5
RECORD_TERM_COUNT = 3
# A record's level k, from 0 to 15, stands for the code (k - RECORD_CENTER) * RECORD_STEP.
RECORD_CENTER = 7.5
RECORD_STEP = 1 / 3
# Vector loads may read this far past the end of a record or of a query's codes.
OVERREAD_BYTES = 32
# Query codes are small enough that int16 lanes can accumulate their products with records over this many columns.
COLUMNS_PER_WIDENING = 128

# The fields of `Queries.terms` after MEAN and SCALE, which multiply the row terms of the same name.
RESIDUAL_NORM, ROUNDING_ERROR, CONSTANT, CODE_SUM, CODE_L1_NORM = range(2, 7)
QUERY_TERM_COUNT = 7


class Index(NamedTuple):
    """Quantized rows. Bit `k` of a row's byte in line `j` of a plane belongs to column `j + k * dim / 8`."""

    sign_plane: Array  # uint8 (blocks, dim / 8, 64): the 1-bit code, and the high bit of the 2-bit code
    second_plane: Array  # the same shape: the low bit of the 2-bit code
    terms: Array  # int16 (blocks, PLANE_TERM_COUNT, 64)
    records: Array  # uint8 (rows, dim / 2 + 6): levels of columns j and j + dim / 2 in byte j, then the terms
    hashes: Array  # uint64 (groups,): of the rows that each group was encoded from; 0 if it has not been
    direction: Array  # float32 (columns,): the normalized mean of the unit rows, or zero


class Queries(NamedTuple):
    """Queries, normalized for rescoring and quantized to 8 bits for the bounds."""

    units: Array  # float64 (queries, columns)
    codes: Array  # int8 (queries, dim + OVERREAD_BYTES)
    terms: Array  # float32 (queries, QUERY_TERM_COUNT)


def get_rotated_dim(column_count: int) -> int:
    """Return the number of columns after rotation: a multiple of 8, at least 16."""
    return max(16, -(-column_count // 8) * 8)
