"""Arrays for kernels, which cannot allocate; and the kinds of argument that they take."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE = 64

# All that machine code depends on in an argument. A number's kind is its class, and so is None's.
Kind: TypeAlias = "type | ArrayKind | TupleKind | StructKind"


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros that start on a cache line. Large arrays take memory only where written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def per_thread(n_threads: int, length: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return [n_threads, at least `length`] zeros, in which no two threads share a cache line."""
    return aligned_zeros((n_threads, -(-length // CACHE_LINE) * CACHE_LINE), dtype)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view: a kernel is compiled anew for each mix of flags that it meets."""
    view = array.view()
    view.setflags(write=False)
    return view


class ArrayKind(NamedTuple):
    dtype: np.dtype
    ndim: int
    is_contiguous: bool
    is_writeable: bool


class TupleKind(NamedTuple):
    instance_class: type
    items: tuple[Kind, ...]


class StructKind(NamedTuple):
    instance_class: type
    fields: tuple[tuple[str, int, Kind], ...]  # name, offset in bytes, and kind


def kind_of(value: Any, **loosened: bool) -> Kind:
    """Return the kind of an argument. `loosened` turns off flags of the arrays in it."""
    if isinstance(value, np.ndarray):
        kind = ArrayKind(value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable)
        return kind._replace(**loosened) if loosened else kind  # type: ignore[arg-type]
    if isinstance(value, tuple):
        return TupleKind(type(value), tuple(kind_of(item, **loosened) for item in value))
    return getattr(value, "_kind", type(value))
