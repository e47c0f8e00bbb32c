"""Selecting instructions for the CPU that Numba compiles for."""

from collections.abc import Mapping

from llvmlite import ir
from numba.core.registry import cpu_target

from mmfuse_kernels.simd.intrinsics import I8, call_intrinsic, concatenate, select_lanes

BYTES = ir.VectorType(I8, 64)


def get_target_features() -> str:
    """Return the LLVM feature string of the compilation target, such as "+avx,+avx2"."""
    _triple, _cpu, features = cpu_target.target_context.codegen().magic_tuple()
    return features


def select_by_feature[Choice](choices: Mapping[str, Choice], default: Choice, features: str) -> Choice:
    """Return the first of `choices` whose key is in the LLVM feature string `features`."""
    present = features.split(",")
    return next((choice for feature, choice in choices.items() if feature in present), default)


def call_per_register(
    builder: ir.IRBuilder, name: str, result_type: ir.VectorType, register_count: int, *operands: ir.Value
) -> ir.Value:
    """Emit the LLVM intrinsic `name` on each of `register_count` equal slices of 512-bit `operands`."""
    slice_type = ir.VectorType(result_type.element, result_type.count // register_count)
    results = []
    for register in range(register_count):
        slices = []
        for operand in operands:
            lane_count = operand.type.count // register_count
            slices.append(select_lanes(builder, operand, range(register * lane_count, (register + 1) * lane_count)))
        results.append(call_intrinsic(builder, name, slice_type, *slices))
    return concatenate(builder, results)
