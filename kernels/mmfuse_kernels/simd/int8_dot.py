"""Products of 64 unsigned 4-bit codes with 64 signed bytes, summed four at a time, for each instruction set."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import binding, ir

from mmfuse_kernels.simd.intrinsics import I16, I32, call_intrinsic
from mmfuse_kernels.simd.target import call_per_register, select_by_feature

SHORTS = ir.VectorType(I16, 32)
INTS = ir.VectorType(I32, 16)


class DotInstructions(NamedTuple):
    """Code generators for one instruction set."""

    name: str
    accumulator_type: ir.VectorType  # the caller keeps SHORTS from overflowing
    multiply_add: Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]  # (accumulator, codes, bytes)
    widen: Callable[[ir.IRBuilder, ir.Value], ir.Value]  # from an accumulator to INTS
    chain_count: int = 1  # independent accumulators that hide the latency of multiply_add


def _multiply_add_vnni(builder: ir.IRBuilder, accumulator: ir.Value, codes: ir.Value, signed: ir.Value) -> ir.Value:
    if binding.llvm_version_info < (22,):  # older LLVMs declare the byte operands as int32
        codes = builder.bitcast(codes, INTS)
        signed = builder.bitcast(signed, INTS)
    return call_intrinsic(builder, "llvm.x86.avx512.vpdpbusd.512", INTS, accumulator, codes, signed)


def _multiply_add_arm(builder: ir.IRBuilder, accumulator: ir.Value, codes: ir.Value, signed: ir.Value) -> ir.Value:
    return call_per_register(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INTS, 4, accumulator, codes, signed)


def _multiply_add_avx2(builder: ir.IRBuilder, accumulator: ir.Value, codes: ir.Value, signed: ir.Value) -> ir.Value:
    return builder.add(accumulator, call_per_register(builder, "llvm.x86.avx2.pmadd.ub.sw", SHORTS, 2, codes, signed))


def _widen_avx2(builder: ir.IRBuilder, accumulator: ir.Value) -> ir.Value:
    return call_per_register(builder, "llvm.x86.avx2.pmadd.wd", INTS, 2, accumulator, SHORTS(1))


def _split_signed(builder: ir.IRBuilder, vector: ir.Value, wide_type: ir.VectorType) -> tuple[ir.Value, ir.Value]:
    """Reinterpret `vector` as `wide_type`, and sign-extend the low and the high half of each element."""
    wide = builder.bitcast(vector, wide_type)
    shift = wide_type(wide_type.element.width // 2)
    return builder.ashr(builder.shl(wide, shift), shift), builder.ashr(wide, shift)


def _multiply_add_portable(builder: ir.IRBuilder, accumulator: ir.Value, codes: ir.Value, signed: ir.Value) -> ir.Value:
    products = map(builder.mul, _split_signed(builder, codes, SHORTS), _split_signed(builder, signed, SHORTS))
    return functools.reduce(builder.add, products, accumulator)


def _widen_portable(builder: ir.IRBuilder, accumulator: ir.Value) -> ir.Value:
    return builder.add(*_split_signed(builder, accumulator, INTS))


def _keep_width(_: ir.IRBuilder, accumulator: ir.Value) -> ir.Value:
    return accumulator


_PORTABLE = DotInstructions("portable", SHORTS, _multiply_add_portable, _widen_portable)
_INSTRUCTIONS_BY_FEATURE = {
    "+avx512vnni": DotInstructions("avx512-vnni", INTS, _multiply_add_vnni, _keep_width, chain_count=2),
    "+avx2": DotInstructions("avx2", SHORTS, _multiply_add_avx2, _widen_avx2),
    "+dotprod": DotInstructions("arm-dotprod", INTS, _multiply_add_arm, _keep_width),
}


def select_dot_instructions(features: str) -> DotInstructions:
    """Return the fastest instructions for the LLVM feature string `features`."""
    return select_by_feature(_INSTRUCTIONS_BY_FEATURE, _PORTABLE, features)
