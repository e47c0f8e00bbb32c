"""The code for each CPU, from the one kernel source."""

import pytest
from llvmlite import binding, ir

from mmfuse_kernels.search.tile import emit_tile_dots
from mmfuse_kernels.simd.int8_dot import select_dot_instructions
from mmfuse_kernels.simd.intrinsics import F32, I8, I64
from mmfuse_kernels.simd.table_lookup import emit_lookup_sums
from tests.helpers import ROOT, run_python

HOST_FEATURES = binding.get_host_cpu_features().flatten().split(",")
ARM = "aarch64-unknown-linux-gnu"
X86 = "x86_64-unknown-linux-gnu"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cpu", "features"), [("portable", "generic", ""), ("avx2", "haswell", "+avx,+avx2,+fma,+bmi,+bmi2")]
)
def test_search_kernels_pass_for_other_cpu(name, cpu, features):
    if name == "avx2" and "+avx2" not in HOST_FEATURES:
        pytest.skip("this CPU cannot run AVX2")
    code = """
        import sys, pytest
        from mmfuse_kernels.simd.int8_dot import select_dot_instructions
        from mmfuse_kernels.simd.target import get_target_features
        assert select_dot_instructions(get_target_features()).name == sys.argv[1]
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", sys.argv[2]]))
    """
    tests = ROOT / "tests" / "kernels" / "search"
    assert " passed" in run_python(code, name, tests, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features).stdout


@pytest.mark.parametrize(
    ("triple", "features", "instructions"),
    [
        (ARM, "+neon,+dotprod", ["sdot", "tbl"]),
        (ARM, "+neon", ["mla", "tbl"]),
        (X86, "+avx2,+avx512f,+avx512bw,+avx512vnni", ["vpdpbusd", "vpshufb\t%zmm"]),
        (X86, "+avx2", ["vpmaddubsw", "vpshufb\t%ymm"]),
        (X86, "+ssse3", ["pshufb"]),
    ],
)
def test_intrinsics_compile_to_intended_instructions(triple, features, instructions):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = ir.Module()
    module.triple = triple
    signature = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I8.as_pointer(), I64, F32.as_pointer()])
    function = ir.Function(module, signature, "dots")
    builder = ir.IRBuilder(function.append_basic_block())
    emit_tile_dots(builder, select_dot_instructions(features), *function.args)
    emit_lookup_sums(builder, features, *function.args)
    builder.ret_void()
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    assembly = binding.Target.from_triple(triple).create_target_machine(features=features).emit_assembly(parsed)
    assert all(instruction in assembly for instruction in instructions)
