"""Threaded copies, transposes and scans of large arrays.

Everything here has a plain NumPy meaning, and falls back on it for small arrays (so that a small
job compiles nothing) and for the dtypes that kernels cannot read.
"""

import math

import numpy as np

from lumenboost._runtime import get_team, inline_kernel, parallel
from lumenboost._runtime.arrays import read_only
from lumenboost._types import Flags, Floats

# NumPy handles fewer cells than this in about a millisecond. No constant here changes results.
KERNEL_CELLS = 1 << 18
_TILE_CELLS = 1 << 14
# A transposed tile reads one cache line for each of its columns, and they must stay in L1.
_TRANSPOSED_WIDTH = 256
_KERNEL_DTYPES = frozenset(map(np.dtype, "bBhHiIlLqQfd"))


@np.errstate(over="ignore")
def to_float32(values: np.ndarray, missing: float, absent: Flags | None = None) -> Floats:
    """Return a C-ordered float32 copy, with NaN for the `missing` value and the `absent` cells."""
    out = values.astype(np.float32, order="C")
    if missing == missing:
        out[out == np.float32(missing)] = np.nan
    if absent is not None:
        out[absent] = np.nan
    return out


def copy_block(block: np.ndarray, missing: float, n_threads: int) -> Floats:
    """Return `to_float32(block, missing)` for a matrix in any layout."""
    if not _suits_kernels(block):
        return to_float32(block, missing)
    out = np.empty(block.shape, dtype=np.float32)
    source, target = (
        (block.reshape(1, -1), out.reshape(1, -1)) if block.flags.c_contiguous else (block, out)
    )
    width = min(source.shape[1], _TRANSPOSED_WIDTH if is_column_major(source) else _TILE_CELLS)
    sentinel = to_float32(np.array([missing]), math.nan)[0]
    n_tiles = _count_tiles(source, width)
    _copy_tile(get_team(n_threads), n_tiles, read_only(source), width, sentinel, target)
    return out


def reaches(array: np.ndarray, limit: float, n_threads: int) -> bool:
    """Tell whether any magnitude is at least `limit`. NaN is ignored."""
    if array.size == 0:
        return False
    if array.dtype.kind != "f" or not _suits_kernels(array):
        low, high = np.fmin.reduce(array, axis=None), np.fmax.reduce(array, axis=None)
        return float(high) >= limit or float(low) <= -limit
    if array.ndim == 1 or array.flags.forc:
        array = array.reshape(1, -1, order="A")
    elif is_column_major(array):
        array = array.T
    width = min(array.shape[1], _TILE_CELLS)
    found = np.zeros(_count_tiles(array, width), dtype=np.bool_)
    bound = array.dtype.type(limit)
    _scan_tile(get_team(n_threads), len(found), read_only(array), width, bound, found)
    return bool(found.any())


def is_column_major(matrix: np.ndarray) -> bool:
    return len(matrix) > 1 and abs(matrix.strides[0]) < abs(matrix.strides[1])


def _suits_kernels(array: np.ndarray) -> bool:
    return array.size >= KERNEL_CELLS and array.dtype in _KERNEL_DTYPES and array.flags.aligned


def _count_tiles(matrix: np.ndarray, width: int) -> int:
    return math.ceil(len(matrix) / (_TILE_CELLS // width)) * math.ceil(matrix.shape[1] / width)


@inline_kernel
def _tile_bounds(tile: int, matrix: np.ndarray, width: int) -> tuple[int, int, int, int]:
    n_rows, n_columns = matrix.shape
    height, across = _TILE_CELLS // width, (n_columns + width - 1) // width
    top, left = tile // across * height, tile % across * width
    return top, min(top + height, n_rows), left, min(left + width, n_columns)


@parallel
def _copy_tile(
    tile: int, thread: int, source: np.ndarray, width: int, missing: np.float32, out: Floats
) -> None:
    top, bottom, left, right = _tile_bounds(tile, source, width)
    for i in range(top, bottom):
        for j in range(left, right):
            value = np.float32(source[i, j])
            out[i, j] = np.float32(np.nan) if value == missing else value


@parallel
def _scan_tile(
    tile: int, thread: int, source: np.ndarray, width: int, limit: float, found_out: Flags
) -> None:
    top, bottom, left, right = _tile_bounds(tile, source, width)
    found = False
    for i in range(top, bottom):
        for j in range(left, right):
            found |= abs(source[i, j]) >= limit
    found_out[tile] = found
