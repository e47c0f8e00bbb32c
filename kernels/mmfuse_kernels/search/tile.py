"""Integer dot products of 4-bit records with 8-bit queries: one pair, or a tile of 4 rows and 16 queries."""

import functools

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Context

from mmfuse_kernels.search.layout import COLUMNS_PER_WIDENING, OVERREAD_BYTES
from mmfuse_kernels.simd.float32x16 import FLOATS, WIDTH
from mmfuse_kernels.simd.int8_dot import INTS, DotInstructions, select_dot_instructions
from mmfuse_kernels.simd.intrinsics import (
    I8,
    I32,
    I64,
    Definition,
    broadcast,
    call_intrinsic,
    concatenate,
    define,
    emit_load,
    emit_store,
    intrinsic,
)
from mmfuse_kernels.simd.target import BYTES, get_target_features

ROWS_PER_TILE = 4
QUERIES_PER_TILE = WIDTH
_PACKED = ir.VectorType(I8, OVERREAD_BYTES)


def emit_tile_dots(
    builder: ir.IRBuilder,
    instructions: DotInstructions,
    levels: ir.Value,
    codes: ir.Value,
    dim: ir.Value,
    dots: ir.Value,
) -> None:
    """Emit the body of `compute_tile_dots`."""
    zero = instructions.accumulator_type(None)
    totals = [cgutils.alloca_once_value(builder, INTS(None)) for _ in range(ROWS_PER_TILE)]
    with cgutils.for_range_slice(builder, I64(0), dim, I64(COLUMNS_PER_WIDENING)) as (start, _):
        chains = [[cgutils.alloca_once_value(builder, zero) for _ in range(instructions.chain_count)] for _ in totals]
        stop = call_intrinsic(builder, "llvm.smin.i64", I64, builder.add(start, I64(COLUMNS_PER_WIDENING)), dim)
        with cgutils.for_range_slice(builder, start, stop, I64(8)) as (first_column, _):
            for step in range(2):
                column = builder.add(first_column, I64(4 * step))
                signed = emit_load(builder, codes, builder.mul(column, I64(QUERIES_PER_TILE)), BYTES)
                for row, accumulators in enumerate(chains):
                    four_levels = emit_load(builder, levels, builder.add(builder.mul(dim, I64(row)), column), I32)
                    repeated = builder.bitcast(broadcast(builder, four_levels, QUERIES_PER_TILE), BYTES)
                    address = accumulators[step % len(accumulators)]
                    builder.store(instructions.multiply_add(builder, builder.load(address), repeated, signed), address)
        for total, accumulators in zip(totals, chains, strict=True):
            widened = [instructions.widen(builder, builder.load(address)) for address in accumulators]
            builder.store(functools.reduce(builder.add, widened, builder.load(total)), total)
    for row, total in enumerate(totals):
        emit_store(builder, dots, QUERIES_PER_TILE * row, builder.sitofp(builder.load(total), FLOATS))


@intrinsic
def compute_tile_dots(
    _: Context, levels: types.Array, codes: types.Array, dim: types.Integer, dots: types.Array
) -> Definition:
    """Write the products of uint8 (4, dim) `levels` with int8 (dim / 4, 16, 4) `codes` to float32 (4, 16) `dots`."""
    instructions = select_dot_instructions(get_target_features())
    return define(
        types.void(levels, codes, types.int64, dots),
        lambda builder, *arguments: emit_tile_dots(builder, instructions, *arguments),
    )


@intrinsic
def compute_record_dot(_: Context, record: types.Array, codes: types.Array, byte_count: types.Integer) -> Definition:
    """Return the dot product of the levels in the first `byte_count` bytes of `record` with one query's `codes`."""
    instructions = select_dot_instructions(get_target_features())

    def emit(builder: ir.IRBuilder, record: ir.Value, codes: ir.Value, byte_count: ir.Value) -> ir.Value:
        total = cgutils.alloca_once_value(builder, INTS(None))

        def add_products(offset: ir.Value, mask: ir.Value) -> None:
            packed = emit_load(builder, record, offset, _PACKED)
            levels = [builder.and_(nibbles, mask) for nibbles in (packed, builder.lshr(packed, _PACKED(4)))]
            signed = [emit_load(builder, codes, start, _PACKED) for start in (offset, builder.add(offset, byte_count))]
            products = instructions.multiply_add(
                builder, instructions.accumulator_type(None), concatenate(builder, levels), concatenate(builder, signed)
            )
            builder.store(builder.add(builder.load(total), instructions.widen(builder, products)), total)

        last_offset = builder.and_(builder.sub(byte_count, I64(1)), I64(-_PACKED.count))
        with cgutils.for_range_slice(builder, I64(0), last_offset, I64(_PACKED.count)) as (offset, _):
            add_products(offset, _PACKED(15))
        remainder = broadcast(builder, builder.trunc(builder.sub(byte_count, last_offset), I8), _PACKED.count)
        is_level = builder.icmp_signed("<", _PACKED(list(range(_PACKED.count))), remainder)
        add_products(last_offset, builder.select(is_level, _PACKED(15), _PACKED(None)))
        return call_intrinsic(builder, "llvm.vector.reduce.add.v16i32", I32, builder.load(total))

    return define(types.int32(record, codes, types.int64), emit)
