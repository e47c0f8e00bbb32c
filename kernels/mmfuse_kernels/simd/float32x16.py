"""A vector of 16 float32 lanes as one Numba value, for loops that keep several accumulators in registers.

LLVM splits the vector into the registers of the target CPU.
"""

from llvmlite import ir
from numba import types
from numba.core import extending
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context

from mmfuse_kernels.simd.intrinsics import (
    F32,
    I16,
    I32,
    I64,
    Definition,
    broadcast,
    call_intrinsic,
    define,
    emit_float32,
    emit_load,
    emit_store,
    intrinsic,
)

WIDTH = 16
FLOATS = ir.VectorType(F32, WIDTH)
# The annotation of such a value in a kernel.
type Vector = object


class _VectorType(types.Type):
    pass


class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, FLOATS)


extending.register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType("float32x16")


@intrinsic
def load(_: Context, array: types.Array, offset: types.Integer) -> Definition:
    """Load 16 elements from the flat `offset` of a contiguous array of floats, signed integers or float16 as uint16."""

    def emit(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value) -> ir.Value:
        return emit_float32(builder, emit_load(builder, base, offset, ir.VectorType(base.type.pointee, WIDTH)), dtype)

    dtype = array.dtype
    return define(_VECTOR(array, types.int64), emit)


@intrinsic
def store(_: Context, array: types.Array, offset: types.Integer, vector: types.Type) -> Definition:
    """Store `vector` at the flat `offset` of a contiguous float32 array."""
    return define(types.void(array, types.int64, _VECTOR), emit_store)


@intrinsic
def splat(_: Context, scalar: types.Number) -> Definition:
    """Return a vector with `scalar` in every lane."""
    return define(_VECTOR(types.float32), lambda builder, scalar: broadcast(builder, scalar, WIDTH))


@intrinsic
def keep_last_lanes(_: Context, vector: types.Type, lane_count: types.Integer) -> Definition:
    """Set all but the last `lane_count` lanes to zero."""

    def emit(builder: ir.IRBuilder, vector: ir.Value, lane_count: ir.Value) -> ir.Value:
        distances_from_end = ir.VectorType(I32, WIDTH)(list(range(WIDTH, 0, -1)))
        is_selected = builder.icmp_signed("<=", distances_from_end, broadcast(builder, lane_count, WIDTH))
        return builder.select(is_selected, vector, FLOATS(None))

    return define(_VECTOR(_VECTOR, types.int32), emit)


@intrinsic
def add(_: Context, a: types.Type, b: types.Type) -> Definition:
    """Return `a + b`."""
    return define(_VECTOR(_VECTOR, _VECTOR), lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def multiply(_: Context, a: types.Type, b: types.Type) -> Definition:
    """Return `a * b`."""
    return define(_VECTOR(_VECTOR, _VECTOR), lambda builder, a, b: builder.fmul(a, b))


@intrinsic
def multiply_add(_: Context, a: types.Type, b: types.Type, addend: types.Type) -> Definition:
    """Return `a * b + addend`."""
    return define(
        _VECTOR(_VECTOR, _VECTOR, _VECTOR),
        lambda builder, *operands: call_intrinsic(builder, "llvm.fmuladd.v16f32", FLOATS, *operands),
    )


@intrinsic
def minimum(_: Context, a: types.Type, b: types.Type) -> Definition:
    """Return the smaller value of each lane; `b` if either is NaN."""
    return define(
        _VECTOR(_VECTOR, _VECTOR), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
    )


@intrinsic
def greater_equal_mask(_: Context, a: types.Type, b: types.Type) -> Definition:
    """Return a bit for each lane in which `a >= b`. The bit is clear if either is NaN."""
    return define(
        types.int64(_VECTOR, _VECTOR),
        lambda builder, a, b: builder.zext(builder.bitcast(builder.fcmp_ordered(">=", a, b), I16), I64),
    )


@intrinsic
def reduce_sum(_: Context, vector: types.Type) -> Definition:
    """Return the sum of the lanes."""

    def emit(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        total = call_intrinsic(builder, "llvm.vector.reduce.fadd.v16f32", F32, F32(-0.0), vector)
        total.fastmath.add("reassoc")
        return total

    return define(types.float32(_VECTOR), emit)
