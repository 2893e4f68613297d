"""Turns kernels into machine code. No other package imports Numba or llvmlite.

pipeline     from bytecode to LLVM IR, which serves every target
arguments    Numba's types for arrays, tuples and structs
calls        how kernels call each other
intrinsics   the bodies of what `_runtime.intrinsics` declares
vectors      likewise for `_runtime.vectors`
entries      how Python calls a kernel
targets      from LLVM IR to an object file for one system and processor level
cache        IR and object files on disk
jit          loads them into this process, in a checkout
build        links them into the library that a wheel holds in place of this package
"""
