"""LLVM intrinsics and vector types."""
