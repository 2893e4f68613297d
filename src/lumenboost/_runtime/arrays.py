"""Arrays for kernels, which cannot allocate."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE = 64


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
    """Return a view through which NumPy refuses to write."""
    view = array.view()
    view.setflags(write=False)
    return view
