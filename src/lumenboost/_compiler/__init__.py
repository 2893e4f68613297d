"""Turns kernels into machine code. No other package imports Numba or llvmlite.

    calls        how Python calls a kernel, and how kernels call each other
    arguments    Numba's types for arrays, tuples and structs
    pipeline     from bytecode to machine code
    intrinsics   the bodies of what `_runtime.intrinsics` declares
    vectors      likewise for `_runtime.vectors`
    cache        machine code on disk

The runtime asks only for `Entry(kernel)`, which it calls or specialises, and for `describe()`. So
any other source of machine code can take this one's place.
"""

from typing import Any

import llvmlite.binding
import numba

from lumenboost._compiler.calls import Entry

__all__ = ["Entry", "describe"]


def describe() -> dict[str, Any]:
    """Return what kernels are compiled with, and for."""
    return {
        "CPU": llvmlite.binding.get_host_cpu_name(),
        "LLVM_VERSION": list(llvmlite.binding.llvm_version_info),
        "NUMBA_VERSION": numba.__version__,
    }
