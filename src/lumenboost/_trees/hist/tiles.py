"""Which features have their histograms built together, and the scratch memory to do it in."""

from typing import Any, TypeAlias

import numpy as np

from lumenboost._data.pages import Coding, DensePage, Page, SparsePage
from lumenboost._data.sparse import starts_from_counts
from lumenboost._runtime import Struct
from lumenboost._runtime.arrays import CACHE_LINE, aligned_zeros, per_thread
from lumenboost._trees.hist.cells import TILE_BYTES, WINDOW_BYTES
from lumenboost._trees.hist.node_rows import BLOCK
from lumenboost._types import Bytes, Longs, Records

# Cells for a byte-wide code. The 8 beyond 256 keep the lanes' low bins in different cache sets.
LANE_CELLS = 264

_ROWS_TO_PAY_FOR_COPY = 4096
_MOST_NARROW_SPARSE_CELLS = 1 << 16  # this changes the last bits of results


class DenseTiles(Struct):
    """A tile has up to 16 bytes of equally wide lanes, from one window of a slab."""

    groups: Longs  # of each tile, its slab; a task stays within a group
    splits_rows: bool
    cells_per_row: int
    lane_starts: Longs  # [n_tiles + 1]
    lanes: Longs  # of each tile in turn
    lane_cells: Longs  # [n + 1]: where each begins in scratch, less where a task's first does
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
    # Scratch for each thread, if they share out rows; all zero between tasks.
    narrow: Longs
    wide: Longs


Tiles: TypeAlias = DenseTiles | SparseTiles


def suits_narrow_cells(page: Page) -> bool:
    """Narrow sums need scratch, which must be looked over again and again. All pages agree."""
    return isinstance(page, DensePage) or page.coding.n_cells <= _MOST_NARROW_SPARSE_CELLS


def dense_tiles(coding: Coding, features: Longs, n_threads: int) -> DenseTiles:
    """Make tiles of some features, with scratch that is large enough for any others."""
    slabs = coding.lanes["position"] // CACHE_LINE
    n_cells = int(np.bincount(slabs, _scratch_cells(coding.lanes)).max())
    return DenseTiles(
        **_deal_lanes(coding, features),
        splits_rows=True,
        cells_per_row=len(coding.lanes),
        narrow=per_thread(n_threads, n_cells, np.int64),
        wide=aligned_zeros((n_threads, n_cells, 2), np.int64),
        block_codes=per_thread(n_threads, BLOCK * TILE_BYTES + TILE_BYTES, np.uint8),
        narrow_block=per_thread(n_threads, BLOCK, np.int64),
        wide_block=aligned_zeros((n_threads, BLOCK, 2), np.int64),
    )


def retile(tiles: DenseTiles, coding: Coding, features: Longs) -> None:
    for name, array in _deal_lanes(coding, features).items():
        setattr(tiles, name, array)


def _scratch_cells(lanes: Records) -> Longs:
    return np.where(lanes["width"] == 1, LANE_CELLS, lanes["n_codes"])


def _deal_lanes(coding: Coding, features: Longs) -> dict[str, Any]:
    used = np.flatnonzero(np.bincount(coding.features["lane"][features]))
    lanes = coding.lanes[used]
    positions, widths = lanes["position"], lanes["width"]
    # Lanes of one window and width are shared evenly among as few tiles as will hold them.
    _, firsts, counts = np.unique(
        positions // WINDOW_BYTES * 8 - widths, return_index=True, return_counts=True
    )
    is_halved = counts * widths[firsts] > TILE_BYTES
    halves = (counts + 3) // 4 * 2  # even, since byte-wide lanes are added in pairs
    lane_starts = np.sort(np.concatenate([firsts, (firsts + halves)[is_halved], [len(used)]]))

    n_lanes, tile_widths = np.diff(lane_starts)[:, None], widths[lane_starts[:-1], None]
    lane, byte = np.divmod(np.arange(TILE_BYTES), tile_widths)
    picks = positions[lane_starts[:-1, None] + np.minimum(lane, n_lanes - 1)] % WINDOW_BYTES + byte

    return {
        "groups": positions[lane_starts[:-1]] // CACHE_LINE,
        "lane_starts": lane_starts,
        "lanes": used,
        "lane_cells": starts_from_counts(_scratch_cells(lanes)),
        "picks": picks.astype(np.uint8),
    }


def sparse_tiles(page: SparsePage, n_threads: int) -> SparseTiles:
    """Make one tile if each thread can afford a copy of it; else one each, of about equal work."""
    n_cells, cells_per_row = page.coding.n_cells, len(page.row_cells) // max(page.n_rows, 1)
    is_affordable = n_threads > 1 and n_cells <= _ROWS_TO_PAY_FOR_COPY * cells_per_row
    splits_rows = is_affordable or suits_narrow_cells(page)
    n_tiles = 1 if splits_rows else n_threads
    first_cells = np.append(page.coding.features["first_cell"], n_cells)
    work = page.column_starts + first_cells
    return SparseTiles(
        groups=np.arange(n_tiles),
        splits_rows=splits_rows,
        cells_per_row=cells_per_row,
        cell_starts=first_cells[np.searchsorted(work, np.linspace(0, work[-1], n_tiles + 1))],
        narrow=aligned_zeros((n_threads, n_cells * suits_narrow_cells(page)), np.int64),
        wide=aligned_zeros((n_threads, n_cells * splits_rows, 2), np.int64),
    )
