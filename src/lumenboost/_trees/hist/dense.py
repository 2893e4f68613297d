"""Histograms and routing on a dense page.

Rows are added a block at a time, tile by tile. A tile's codes are first gathered into a compact
buffer, so that the adding loop touches only the first-level cache. That loop has time to spare
for fetching the next block from memory, which hides the cost of a deep node's scattered rows.
"""

from typing import NamedTuple

from lumenboost._data.pages import DensePage, column_of, locate_in_rows, read_code
from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._runtime.arrays import CACHE_LINE
from lumenboost._runtime.intrinsics import load_word, prefetch_far
from lumenboost._trees.fixed_point import NARROW_RUN
from lumenboost._trees.hist.cells import (
    TILE_BYTES,
    WINDOW_BYTES,
    add_to_cell,
    add_to_lanes,
    load_cell,
    pick_codes,
    store_cell,
)
from lumenboost._trees.hist.draining import (
    Scratch,
    claim_tile,
    drain_lane,
    drain_narrow,
    release_tile,
)
from lumenboost._trees.hist.node_rows import BLOCK, BLOCK_BITS, Rows, collect_rows
from lumenboost._trees.hist.state import Growth, PageRows
from lumenboost._trees.hist.tiles import LANE_CELLS, DenseTiles
from lumenboost._types import Bytes, Longs, Record

_BLOCKS_IN_RUN = NARROW_RUN // BLOCK


@loop_kernel
def route_dense(
    page: DensePage, index: int, is_right: Bytes, rows: Rows, goes_right_out: Bytes
) -> None:
    """Look up each row's code in `is_right`."""
    codes, width = column_of(page, page.coding.features[index]), page.coding.features[index].width
    if width == 1:
        for i in range(len(rows)):
            goes_right_out[i] = is_right[codes[rows[i]]]
    else:
        for i in range(len(rows)):
            goes_right_out[i] = is_right[read_code(codes, rows[i], width)]


@kernel
def add_dense_rows(
    page: DensePage,
    page_rows: PageRows,
    tiles: DenseTiles,
    growth: Growth,
    task: Record,
    output: int,
    thread: int,
) -> None:
    """Add a task's rows to its job's histogram of one output."""
    node = growth.histograms.jobs[task.job].node
    narrow, wide = tiles.narrow[thread], tiles.wide[thread]
    n_cells = _scratch_start(tiles, task, tiles.lane_starts[task.stop_tile])
    has_wide_sums = not growth.is_narrow
    n_blocks = 0
    for first in range(task.first_row, task.stop_row, BLOCK):
        rows = growth.block_rows[thread][: min(2 * BLOCK, task.stop_row - first)]
        collect_rows(page_rows, node, first, rows)
        if growth.is_narrow:
            if n_blocks == _BLOCKS_IN_RUN:
                drain_narrow(narrow[:n_cells], wide, has_wide_sums)
                has_wide_sums, n_blocks = True, 0
            cells = growth.narrow_cells[page_rows.first_row :]
            _add_block(page, tiles, task, thread, rows, (cells, tiles.narrow_block[thread], narrow))
            n_blocks += 1
        else:
            pairs = growth.wide_cells[output][page_rows.first_row :]
            _add_block(page, tiles, task, thread, rows, (pairs, tiles.wide_block[thread], wide))

    histogram = growth.histograms.pool[growth.nodes.records[node].slot, output]
    states = growth.histograms.tile_states[task.job, output]
    for tile in range(task.first_tile, task.stop_tile):
        holds_sums = claim_tile(states, tile)
        for place in range(tiles.lane_starts[tile], tiles.lane_starts[tile + 1]):
            lane, start = page.coding.lanes[tiles.lanes[place]], _scratch_start(tiles, task, place)
            span = slice(start, start + lane.n_codes)
            sums = Scratch(narrow[span], wide[span], growth.is_narrow, has_wide_sums)
            drain_lane(page.coding, lane, sums, histogram, holds_sums)
        release_tile(states, tile)


@kernel
def _scratch_start(tiles: DenseTiles, task: Record, place: int) -> int:
    return tiles.lane_cells[place] - tiles.lane_cells[tiles.lane_starts[task.first_tile]]


@kernel
def _add_block(
    page: DensePage,
    tiles: DenseTiles,
    task: Record,
    thread: int,
    rows: Rows,
    arrays: tuple[Longs, Longs, Longs],
) -> None:
    """Add the first block of `rows` to scratch, and prefetch the rest. Cells are of either kind."""
    row_cells, block_cells, scratch = arrays
    block, codes = rows[:BLOCK], tiles.block_codes[thread]
    _gather_cells(row_cells, block, block_cells)
    n_tiles, n_ahead = task.stop_tile - task.first_tile, len(rows) - len(block)
    for step in range(n_tiles):
        tile = task.first_tile + step
        first_lane, stop_lane = tiles.lane_starts[tile], tiles.lane_starts[tile + 1]
        lane = page.coding.lanes[tiles.lanes[first_lane]]
        slab, stride = locate_in_rows(page, lane.position & -CACHE_LINE)
        source, window = page.by_row[slab:], lane.position & WINDOW_BYTES
        _gather_codes(source[window:], stride, tiles.picks[tile], block, codes)
        # Each tile fetches its share of the next block.
        first, stop = n_ahead * step // n_tiles, n_ahead * (step + 1) // n_tiles
        ahead = _Ahead(rows[BLOCK + first : BLOCK + stop], source, stride, row_cells)
        sums = scratch[_scratch_start(tiles, task, first_lane) :]
        if lane.width == 1:
            _add_bytes(codes, stop_lane - first_lane, block_cells[: len(block)], ahead, sums)
        else:
            lanes = tiles.lane_cells[first_lane:stop_lane]
            _add_words(codes, lane.width, lanes, block_cells[: len(block)], ahead, sums)


class _Ahead(NamedTuple):
    """Rows to prefetch, and where their codes and cells are."""

    rows: Rows
    codes: Bytes
    stride: int
    cells: Longs


@inline_kernel
def _fetch(ahead: _Ahead, i: int) -> None:
    """Do step i of fetching, evenly paced: a burst would stall on the limit of open misses."""
    if len(ahead.rows):
        row = ahead.rows[i * len(ahead.rows) >> BLOCK_BITS]
        prefetch_far(ahead.codes, row * ahead.stride)
        prefetch_far(ahead.codes, (row + 1) * ahead.stride - 1)  # rows of 48 bytes straddle lines
        prefetch_far(ahead.cells, row * ahead.cells.ndim)


@loop_kernel
def _gather_cells(cells: Longs, rows: Rows, cells_out: Longs) -> None:
    for i in range(len(rows)):
        store_cell(cells_out, i, load_cell(cells, rows[i]))


@loop_kernel
def _gather_codes(source: Bytes, stride: int, picks: Bytes, rows: Rows, codes_out: Bytes) -> None:
    for i in range(len(rows)):
        pick_codes(source, rows[i] * stride, picks, codes_out, i)


@loop_kernel
def _add_bytes(codes: Bytes, n_lanes: int, cells: Longs, ahead: _Ahead, sums_out: Longs) -> None:
    for i in range(len(cells)):
        _fetch(ahead, i)
        add_to_lanes(sums_out, LANE_CELLS, codes, i, n_lanes, load_cell(cells, i))


@loop_kernel
def _add_words(
    codes: Bytes, width: int, lane_cells: Longs, cells: Longs, ahead: _Ahead, sums_out: Longs
) -> None:
    """Add codes of two or four bytes, whose lanes differ in length."""
    first_cell, mask = lane_cells[0], (1 << 8 * width) - 1
    for i in range(len(cells)):
        _fetch(ahead, i)
        cell = load_cell(cells, i)
        for lane in range(len(lane_cells)):
            code = load_word(codes, i * TILE_BYTES + lane * width) & mask
            add_to_cell(sums_out, lane_cells[lane] - first_cell + code, cell)
