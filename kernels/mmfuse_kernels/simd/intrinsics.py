"""Scalar LLVM intrinsics that Numba does not expose, and helpers for writing others."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils, extending
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F32 = ir.FloatType()

Values = Sequence[ir.Value]
# What an intrinsic's definition returns: its signature and its code generator.
Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value]]


def intrinsic(definition: Callable[..., Definition]) -> Callable[..., Any]:
    """Apply Numba's `intrinsic`, hiding from type checkers the first parameter, which it removes."""
    return cast(Callable[..., Any], extending.intrinsic(definition))


def define(signature: Signature, emit: Callable[..., ir.Value]) -> Definition:
    """Define an intrinsic whose code is `emit(builder, *arguments)`. An array arrives as its data pointer."""

    def generate(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Values) -> ir.Value:
        values = [
            context.make_array(value_type)(context, builder, value).data
            if isinstance(value_type, types.Array)
            else value
            for value_type, value in zip(signature.args, arguments, strict=True)
        ]
        return emit(builder, *values)

    return signature, generate


def call_intrinsic(builder: ir.IRBuilder, name: str, result_type: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def get_address(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value | int, value_type: ir.Type = I8) -> ir.Value:
    """Emit a pointer to the `value_type` that starts `offset` elements of `base`'s own type after `base`."""
    address = builder.gep(base, [I64(offset) if isinstance(offset, int) else offset])
    return builder.bitcast(address, value_type.as_pointer())


def emit_load(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value | int, value_type: ir.Type) -> ir.Value:
    """Emit an unaligned load from `get_address(base, offset)`."""
    return builder.load(get_address(builder, base, offset, value_type), align=1, typ=value_type)


def emit_store(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value | int, value: ir.Value) -> None:
    """Emit an unaligned store to `get_address(base, offset)`."""
    builder.store(value, get_address(builder, base, offset, value.type), align=1)


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, lane_count: int) -> ir.Value:
    """Emit a vector with `scalar` in each of `lane_count` lanes."""
    vector = builder.insert_element(ir.VectorType(scalar.type, lane_count)(ir.Undefined), scalar, I32(0))
    return select_lanes(builder, vector, [0] * lane_count)


def select_lanes(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Emit a vector of the listed `lanes` of `vector`."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def concatenate(builder: ir.IRBuilder, vectors: Values) -> ir.Value:
    """Emit the concatenation of `vectors`, whose number is a power of two."""
    while len(vectors) > 1:
        lane_count = 2 * vectors[0].type.count
        lanes = ir.VectorType(I32, lane_count)(list(range(lane_count)))
        vectors = [builder.shuffle_vector(*pair, lanes) for pair in zip(vectors[::2], vectors[1::2], strict=True)]
    return vectors[0]


def emit_prefetch(builder: ir.IRBuilder, base: ir.Value, byte_offset: ir.Value) -> None:
    """Emit a prefetch of the cache line `byte_offset` bytes after `base`. An invalid address is harmless."""
    address = get_address(builder, builder.bitcast(base, I8.as_pointer()), byte_offset)
    call_intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


def _widen_half(builder: ir.IRBuilder, half: ir.Value, int_type: ir.Type, float_type: ir.Type) -> ir.Value:
    """Emit the float32 value of float16 bits, without instructions that some CPUs lack."""
    half = builder.zext(half, int_type)
    magnitude = builder.shl(builder.and_(half, int_type(0x7FFF)), int_type(13))
    finite = builder.bitcast(builder.fmul(builder.bitcast(magnitude, float_type), float_type(2.0**112)), int_type)
    is_finite = builder.icmp_unsigned("<", magnitude, int_type(0x7C00 << 13))
    magnitude = builder.select(is_finite, finite, builder.or_(magnitude, int_type(0x7F800000)))
    sign = builder.shl(builder.and_(half, int_type(0x8000)), int_type(16))
    return builder.bitcast(builder.or_(magnitude, sign), float_type)


def emit_float32(builder: ir.IRBuilder, value: ir.Value, dtype: types.Number) -> ir.Value:
    """Emit the conversion of a scalar or vector of `dtype` to float32. uint16 holds float16, which Numba lacks."""
    is_vector = isinstance(value.type, ir.VectorType)
    int_type, float_type = (ir.VectorType(scalar, value.type.count) if is_vector else scalar for scalar in (I32, F32))
    if dtype == types.uint16:
        return _widen_half(builder, value, int_type, float_type)
    return (builder.sitofp if isinstance(dtype, types.Integer) else builder.fptrunc)(value, float_type)


@intrinsic
def prefetch(_: Context, array: types.Array, byte_offset: types.Integer) -> Definition:
    """Prefetch the cache line `byte_offset` bytes after the start of `array`."""
    return define(types.void(array, types.int64), emit_prefetch)


@intrinsic
def to_float(_: Context, element: types.Number) -> Definition:
    """Convert a matrix element (float32, float64, int8, or float16 as uint16) to a float."""
    if isinstance(element, types.Float):
        return define(element(element), lambda _, value: value)
    return define(types.float32(element), lambda builder, value: emit_float32(builder, value, element))


@intrinsic
def to_bits(_: Context, element: types.Number) -> Definition:
    """Return the bit pattern of `element` as uint64."""
    int_type = ir.IntType(element.bitwidth)
    return define(types.uint64(element), lambda builder, value: builder.zext(builder.bitcast(value, int_type), I64))


@intrinsic
def count_trailing_zeros(_: Context, mask: types.Integer) -> Definition:
    """Return the index of the lowest set bit of a nonzero `mask`."""
    return define(types.int64(types.int64), lambda builder, value: builder.cttz(value, cgutils.true_bit))


@intrinsic
def count_set_bits(_: Context, mask: types.Integer) -> Definition:
    """Return the population count of `mask`."""
    return define(types.int64(types.int64), lambda builder, value: builder.ctpop(value))


def _define_atomic(operation: str) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, base: ir.Value, index: ir.Value, operand: ir.Value) -> ir.Value:
        return builder.atomic_rmw(operation, builder.gep(base, [index]), operand, "acq_rel")

    def update_atomically(_: Context, array: types.Array, index: types.Integer, operand: types.Integer) -> Definition:
        return define(types.int64(array, types.int64, types.int64), emit)

    return intrinsic(update_atomically)


# Both take (int64 array, index, operand) and return the element's previous value.
fetch_add = _define_atomic("add")
exchange = _define_atomic("xchg")
