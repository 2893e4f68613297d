"""A checkout's machine code: the wheel's own object files, compiled and loaded on first use."""

import sys
from functools import cache
from importlib.metadata import version
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from lumenboost._compiler.cache import object_code
from lumenboost._compiler.targets import Target, new_machine
from lumenboost._runtime.kernels import Kernel
from lumenboost._runtime.library import processor_level
from lumenboost._runtime.signatures import Signature

_addresses: dict[tuple[Kernel, str], int] = {}
_library_names = count()


def address_of(kernel: Kernel, signature: Signature) -> int:
    if (key := (kernel, signature.spelling)) not in _addresses:
        target = _host()
        code, symbol = object_code(kernel, signature, target), target.symbol(signature)
        parts = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        linked = parts.export_symbol(symbol).link(_linker(), str(next(_library_names)))
        linked.detach()  # never unload it: threads may be in its code when the interpreter ends
        _addresses[key] = linked[symbol]
    return _addresses[key]


def describe() -> dict[str, Any]:
    """Return what kernels are compiled with, and for."""
    return {
        "CPU": processor_level(),
        "LLVM_VERSION": list(llvm.llvm_version_info),
        "NUMBA_VERSION": version("numba"),
    }


def _host() -> Target:
    triple = llvm.get_process_triple()
    if sys.platform == "linux":  # spelt as a wheel's is, so that the two share a cache
        return Target(f"{triple.partition('-')[0]}-unknown-linux-gnu", processor_level())
    return Target(triple, processor_level(), "jitdefault")


@cache
def _linker() -> Any:
    linker = llvm.create_lljit_compiler(new_machine(_host()), use_jit_link=sys.platform == "linux")
    linker._dispose = lambda: None  # likewise
    return linker
