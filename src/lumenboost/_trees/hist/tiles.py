"""Which features have their histograms built together, and the scratch memory to do it in."""

from typing import Any, TypeAlias

import numpy as np

from lumenboost._data.pages import Coding, SparsePage
from lumenboost._data.sparse import starts_from_counts
from lumenboost._runtime import Struct, kernel, loop_kernel
from lumenboost._runtime.arrays import CACHE_LINE, aligned_zeros, per_thread
from lumenboost._runtime.atomics import atomic_load, compare_and_swap, yield_core
from lumenboost._runtime.intrinsics import copy_into, fill_zero
from lumenboost._runtime.vectors import view_as
from lumenboost._trees.fixed_point import unpack_narrow
from lumenboost._trees.hist.cells import TILE_BYTES, WINDOW_BYTES, widen_four
from lumenboost._trees.hist.node_rows import BLOCK
from lumenboost._types import Bytes, Longs

# Cells for a byte-wide code. The 8 beyond 256 keep the lanes' low bins in different cache sets.
LANE_CELLS = 264

_ROWS_TO_PAY_FOR_COPY = 4096

_UNWRITTEN, _LOCKED, _WRITTEN = range(3)


class DenseTiles(Struct):
    """A tile has up to 16 bytes of equally wide codes, its *lanes*, from one window of a slab."""

    groups: Longs  # of each tile, its slab; a task stays within a group
    splits_rows: bool
    cells_per_row: int
    lane_starts: Longs  # [n_tiles + 1]
    features: Longs  # of each lane
    lane_cells: (
        Longs  # [n_lanes + 1]: where each lane begins in scratch, less where a task's first does
    )
    picks: Bytes  # [n_tiles, TILE_BYTES]: where in the window each byte is
    # For each thread; `narrow` and `wide` are all zero between tasks.
    narrow: Longs
    wide: Longs
    block_codes: Bytes
    narrow_block: Longs
    wide_block: Longs


class SparseTiles(Struct):
    """A tile is a range of cells. Threads share out the rows of a lone tile, or else the tiles."""

    groups: Longs
    splits_rows: bool
    cells_per_row: int
    cell_starts: Longs
    wide: Longs  # scratch for each thread, if they share out rows; all zero between tasks


Tiles: TypeAlias = DenseTiles | SparseTiles


def dense_tiles(coding: Coding, features: Longs, n_threads: int) -> DenseTiles:
    """Make tiles of some features, with scratch that is large enough for any others."""
    room = _scratch_cells(coding.features["n_codes"], coding.features["width"])
    slabs = coding.features["position"] // CACHE_LINE
    n_cells = int(np.bincount(slabs, room).max())
    return DenseTiles(
        **_deal_lanes(coding, features),
        splits_rows=True,
        cells_per_row=len(coding.features),
        narrow=per_thread(n_threads, n_cells, np.int64),
        wide=aligned_zeros((n_threads, n_cells, 2), np.int64),
        block_codes=per_thread(n_threads, BLOCK * TILE_BYTES + TILE_BYTES, np.uint8),
        narrow_block=per_thread(n_threads, BLOCK, np.int64),
        wide_block=aligned_zeros((n_threads, BLOCK + 1, 2), np.int64),
    )


def retile(tiles: DenseTiles, coding: Coding, features: Longs) -> None:
    for name, array in _deal_lanes(coding, features).items():
        setattr(tiles, name, array)


def _scratch_cells(n_codes: Longs, widths: Longs) -> Longs:
    return np.where(widths == 1, LANE_CELLS, n_codes)


def _deal_lanes(coding: Coding, features: Longs) -> dict[str, Any]:
    features = features[np.argsort(coding.features["position"][features])]
    positions, widths = coding.features["position"][features], coding.features["width"][features]
    # Lanes of one window and width are shared evenly among as few tiles as will hold them.
    _, firsts, counts = np.unique(
        positions // WINDOW_BYTES * 8 - widths, return_index=True, return_counts=True
    )
    is_halved = counts * widths[firsts] > TILE_BYTES
    halves = (counts + 3) // 4 * 2  # even, since byte-wide lanes are added in pairs
    lane_starts = np.sort(np.concatenate([firsts, (firsts + halves)[is_halved], [len(features)]]))

    n_lanes, tile_widths = np.diff(lane_starts)[:, None], widths[lane_starts[:-1], None]
    lane, byte = np.divmod(np.arange(TILE_BYTES), tile_widths)
    picks = positions[lane_starts[:-1, None] + np.minimum(lane, n_lanes - 1)] % WINDOW_BYTES + byte

    room = _scratch_cells(coding.features["n_codes"][features], widths)
    return {
        "groups": positions[lane_starts[:-1]] // CACHE_LINE,
        "lane_starts": lane_starts,
        "features": features,
        "lane_cells": starts_from_counts(room),
        "picks": picks.astype(np.uint8),
    }


def sparse_tiles(page: SparsePage, n_threads: int) -> SparseTiles:
    """Make one tile if each thread can afford a copy of it; else one each, of about equal work."""
    n_cells, cells_per_row = page.coding.n_cells, len(page.row_cells) // max(page.n_rows, 1)
    splits_rows = n_threads > 1 and n_cells <= _ROWS_TO_PAY_FOR_COPY * cells_per_row
    n_tiles = 1 if splits_rows else n_threads
    first_cells = np.append(page.coding.features["first_cell"], n_cells)
    work = page.column_starts + first_cells
    return SparseTiles(
        groups=np.arange(n_tiles),
        splits_rows=splits_rows,
        cells_per_row=cells_per_row,
        cell_starts=first_cells[np.searchsorted(work, np.linspace(0, work[-1], n_tiles + 1))],
        wide=aligned_zeros((n_threads, n_cells * splits_rows, 2), np.int64),
    )


@kernel
def claim_tile(states: Longs, tile: int) -> bool:
    """Wait for sole use of a tile of a job's histogram, and return whether it holds sums yet."""
    while True:
        state = atomic_load(states, tile)
        if state != _LOCKED and compare_and_swap(states, tile, state, _LOCKED):
            return state == _WRITTEN
        yield_core()


@kernel
def release_tile(states: Longs, tile: int) -> None:
    compare_and_swap(states, tile, _LOCKED, _WRITTEN)


@loop_kernel
def drain_narrow(narrow: Longs, wide_out: Longs, is_addition: bool) -> None:
    """Move scratch into wide cells, which it replaces or is added to, and leave it zero."""
    n_vectorised = len(narrow) & -4
    for i in range(0, n_vectorised, 4):
        widen_four(narrow, i, wide_out, is_addition)
    for i in range(n_vectorised, len(narrow)):
        gradient, hessian = unpack_narrow(narrow[i])
        wide_out[i, 0] = gradient + is_addition * wide_out[i, 0]
        wide_out[i, 1] = hessian + is_addition * wide_out[i, 1]
        narrow[i] = 0


@loop_kernel
def drain_wide(wide: Longs, wide_out: Longs, is_addition: bool) -> None:
    if is_addition:
        words, words_out = view_as(wide, np.int64), view_as(wide_out, np.int64)
        for i in range(len(words)):
            words_out[i] += words[i]
    else:
        copy_into(wide_out, wide)
    fill_zero(wide)
