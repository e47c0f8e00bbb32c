"""Dot products of a bit plane with a query, by byte shuffles on tables of 16 partial sums."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Context

from mmfuse_kernels.simd.int8_dot import SHORTS
from mmfuse_kernels.simd.intrinsics import (
    F32,
    I8,
    I32,
    I64,
    Definition,
    define,
    emit_load,
    emit_prefetch,
    emit_store,
    intrinsic,
    select_lanes,
)
from mmfuse_kernels.simd.target import BYTES, call_per_register, get_target_features, select_by_feature

_TABLE = ir.VectorType(I8, 16)
_PREFETCH_BYTES = 4096
# The shuffle intrinsic, and the number of its registers in 512 bits.
_SHUFFLES_BY_FEATURE: dict[str, tuple[str, int] | None] = {
    "+avx512bw": ("llvm.x86.avx512.pshuf.b.512", 1),
    "+avx2": ("llvm.x86.avx2.pshuf.b", 2),
    "+ssse3": ("llvm.x86.ssse3.pshuf.b.128", 4),
    "+neon": ("llvm.aarch64.neon.tbl1.v16i8", 4),
}


def _emit_lookup(builder: ir.IRBuilder, features: str, table: ir.Value, indices: ir.Value) -> ir.Value:
    """Emit `table[indices]` for 64 indices from 0 to 15."""
    if shuffle := select_by_feature(_SHUFFLES_BY_FEATURE, None, features):
        name, register_count = shuffle
        tables = select_lanes(builder, table, [*range(16)] * 4)
        return call_per_register(builder, name, BYTES, register_count, tables, indices)
    entries = BYTES(ir.Undefined)
    for lane in map(I32, range(BYTES.count)):
        entry = builder.extract_element(table, builder.extract_element(indices, lane))
        entries = builder.insert_element(entries, entry, lane)
    return entries


def emit_lookup_sums(
    builder: ir.IRBuilder, features: str, block: ir.Value, tables: ir.Value, line_count: ir.Value, sums: ir.Value
) -> None:
    """Emit the body of `sum_lookups` for the LLVM feature string `features`."""
    # Each uint16 lane covers two bytes. The sum of the low bytes is recovered from the sums of lanes and of high bytes.
    lane_sums = cgutils.alloca_once_value(builder, SHORTS(None))
    high_sums = cgutils.alloca_once_value(builder, SHORTS(None))
    with cgutils.for_range(builder, line_count) as loop:
        offset = builder.mul(loop.index, I64(BYTES.count))
        emit_prefetch(builder, block, builder.add(offset, I64(_PREFETCH_BYTES)))
        line = emit_load(builder, block, offset, BYTES)
        for half, indices in enumerate([builder.and_(line, BYTES(15)), builder.lshr(line, BYTES(4))]):
            table = emit_load(builder, tables, builder.add(builder.mul(loop.index, I64(32)), I64(16 * half)), _TABLE)
            entries = builder.bitcast(_emit_lookup(builder, features, table, indices), SHORTS)
            builder.store(builder.add(builder.load(lane_sums), entries), lane_sums)
            builder.store(builder.add(builder.load(high_sums), builder.lshr(entries, SHORTS(8))), high_sums)
    high = builder.load(high_sums)
    low = builder.sub(builder.load(lane_sums), builder.shl(high, SHORTS(8)))
    emit_store(builder, sums, 0, builder.uitofp(low, ir.VectorType(F32, 32)))
    emit_store(builder, sums, 32, builder.uitofp(high, ir.VectorType(F32, 32)))


@intrinsic
def sum_lookups(
    _: Context, block: types.Array, tables: types.Array, line_count: types.Integer, sums: types.Array
) -> Definition:
    """Sum the table entries that each of 64 rows selects.

    `block` is uint8 (line_count, 64); row `r` has byte `2 * (r % 32) + r // 32` of each line. `tables` is uint8
    (line_count, 2, 16), indexed by the low and the high nibble. `sums` receives 64 float32s, each below 65,536.
    """
    features = get_target_features()
    return define(
        types.void(block, tables, types.int64, sums),
        lambda builder, *arguments: emit_lookup_sums(builder, features, *arguments),
    )
