"""Compiling the files of `kernels/` with NVRTC, and launching what they hold."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import cupy

from lumenboost._cuda.formulas import translate

DeviceArray: TypeAlias = Any

THREADS = 256  # in every block
# Fused or flushed arithmetic would change the last bits.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")

_ITEMS_PER_THREAD = 8
_MOST_BLOCKS = 2048  # enough to fill any device; each then loops over more items
_KERNELS = Path(__file__).with_name("kernels")


class Program:
    """One file of kernels, given the constants and the formulas that it names in capitals.

    `program.name(grid, *arguments)` launches a kernel. Arguments are contiguous device arrays, None
    for a null pointer, and Python's int and float, which arrive as `i64` and `double`.
    """

    def __init__(self, file: str, **names: Any) -> None:
        self._file, self._names = file, names | {"THREADS": THREADS}
        self._modules: dict[int, Any] = {}  # by device

    def source(self) -> str:
        formulas = {name: value for name, value in self._names.items() if callable(value)}
        constants = (f"#define {k} {v!r}\n" for k, v in self._names.items() if k not in formulas)
        prelude, own = ((_KERNELS / name).read_text("utf-8") for name in ("prelude.cu", self._file))
        return "".join([*constants, prelude, translate(formulas), own])

    def __getattr__(self, kernel: str) -> Callable[..., None]:
        if kernel.startswith("_"):
            raise AttributeError(kernel)
        return partial(self._launch, kernel)

    def _launch(self, kernel: str, grid: tuple[int, ...], *arguments: Any) -> None:
        device = cupy.cuda.runtime.getDevice()
        if device not in self._modules:
            # Not RawModule, which adds --ftz=true whatever it is told.
            binary, _ = cupy.cuda.compiler.compile_using_nvrtc(self.source(), OPTIONS)
            module = cupy.cuda.Module()
            module.load(binary)
            self._modules[device] = module
        self._modules[device].get_function(kernel)(grid, (THREADS,), arguments)


def grid_for(n_items: int, per_block: int = THREADS * _ITEMS_PER_THREAD) -> tuple[int]:
    """Return a grid for a kernel that loops over its items in strides."""
    return (max(min(-(-n_items // per_block), _MOST_BLOCKS), 1),)


def upload(array: Any) -> DeviceArray:
    """Return a contiguous copy on the current device, unless it is one. Empty gives None."""
    return None if array is None or not array.size else cupy.asarray(array, order="C")
