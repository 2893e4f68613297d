"""Threaded copies, transposes and scans of large float arrays.

Everything here has a plain NumPy meaning, and falls back on it for small arrays (so a small job
compiles nothing) and for unusual dtypes and strides (so a kernel has only two signatures).
"""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._runtime import get_team, inline_kernel, parallel
from lumenboost._types import Flags, Floats

# NumPy handles fewer cells than this in about a millisecond. Results do not depend on it.
KERNEL_CELLS = 1 << 19
# A task's share of a block. Its source rows stay in L1 while it is transposed.
_TILE_CELLS = 1 << 14
_TILE_SIDE = 1 << 7
_SCAN_CELLS = 1 << 16


class _Window(NamedTuple):
    """The part of a C-ordered source that is copied, and how it is cut into tiles."""

    top: int
    left: int
    height: int
    width: int
    tile_height: int
    tile_width: int


def to_float32(values: np.ndarray, missing: float, absent: Flags | None = None) -> Floats:
    """Return a C-ordered float32 copy, with NaN for the `missing` value and the `absent` cells."""
    with np.errstate(over="ignore"):
        out = values.astype(np.float32, order="C")
        if not math.isnan(missing):
            out[out == np.float32(missing)] = np.nan
    if absent is not None:
        out[absent] = np.nan
    return out


def copy_block(
    array: np.ndarray, rows: slice, columns: slice, missing: float, n_threads: int
) -> Floats:
    """Return `to_float32(array[rows, columns], missing)`."""
    block = array[rows, columns]
    if block.size < KERNEL_CELLS or not _suits_kernels(array):
        return to_float32(block, missing)
    out = np.empty(block.shape, dtype=np.float32)
    top, left = rows.start or 0, columns.start or 0
    if array.flags.c_contiguous:
        loop, source, window = _copy_tile, array, _tiled(top, left, *block.shape, _TILE_CELLS)
    else:
        loop, source, window = (
            _transpose_tile,
            array.T,
            _tiled(left, top, *block.T.shape, _TILE_SIDE),
        )
    n_tiles = -(-window.height // window.tile_height) * -(-window.width // window.tile_width)
    sentinel = to_float32(np.array([missing]), math.nan)[0]
    loop(get_team(n_threads), n_tiles, read_only(source), window, sentinel, out)
    return out


def reaches(array: np.ndarray, limit: float, n_threads: int) -> bool:
    """Tell whether any magnitude is at least `limit`. NaN is ignored."""
    if array.size == 0:
        return False
    if array.size < KERNEL_CELLS or not _suits_kernels(array):
        low, high = np.fmin.reduce(array, axis=None), np.fmax.reduce(array, axis=None)
        return float(high) >= limit or float(low) <= -limit
    found = np.zeros(-(-array.size // _SCAN_CELLS), dtype=np.bool_)
    cells = read_only(array.ravel(order="K"))
    _scan(get_team(n_threads), len(found), cells, array.dtype.type(limit), found)
    return bool(found.any())


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. The array itself, which may be the user's, keeps its flags."""
    view = array.view()
    view.setflags(write=False)
    return view


def _suits_kernels(array: np.ndarray) -> bool:
    return array.dtype in (np.float32, np.float64) and array.flags.forc and array.flags.aligned


def _tiled(top: int, left: int, height: int, width: int, widest: int) -> _Window:
    tile_width = min(width, widest)
    return _Window(top, left, height, width, min(_TILE_CELLS // tile_width, 512), tile_width)


@inline_kernel
def _tile_bounds(tile: int, window: _Window) -> tuple[int, int, int, int]:
    across = (window.width + window.tile_width - 1) // window.tile_width
    top = tile // across * window.tile_height
    left = tile % across * window.tile_width
    bottom = min(top + window.tile_height, window.height)
    return top, bottom, left, min(left + window.tile_width, window.width)


@inline_kernel
def _as_feature(value: float, missing: np.float32) -> np.float32:
    rounded = np.float32(value)
    return np.float32(np.nan) if rounded == missing else rounded


@parallel
def _copy_tile(
    tile: int, thread: int, source: np.ndarray, window: _Window, missing: np.float32, out: Floats
) -> None:
    top, bottom, left, right = _tile_bounds(tile, window)
    for i in range(top, bottom):
        for j in range(left, right):
            out[i, j] = _as_feature(source[window.top + i, window.left + j], missing)


@parallel
def _transpose_tile(
    tile: int, thread: int, source: np.ndarray, window: _Window, missing: np.float32, out: Floats
) -> None:
    top, bottom, left, right = _tile_bounds(tile, window)
    for j in range(left, right):
        for i in range(top, bottom):
            out[j, i] = _as_feature(source[window.top + i, window.left + j], missing)


@parallel
def _scan(task: int, thread: int, cells: np.ndarray, limit: float, found_out: Flags) -> None:
    count = 0
    for i in range(task * _SCAN_CELLS, min((task + 1) * _SCAN_CELLS, len(cells))):
        count += abs(cells[i]) >= limit
    found_out[task] = count > 0
