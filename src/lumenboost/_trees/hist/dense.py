"""Histograms and routing on a dense page.

Rows are added a block at a time, tile by tile. A tile's codes are first gathered into a compact
buffer, so that the adding loop touches only the first-level cache. That loop has time to spare
for fetching the next block from memory, which hides the cost of a deep node's scattered rows.
Consecutive rows, such as the root's, are read where they lie.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.pages import Coding, DensePage, column_of, locate_in_rows, read_code
from lumenboost._runtime import inline_kernel, kernel, loop_kernel, unrolled_up_to
from lumenboost._runtime.arrays import CACHE_LINE
from lumenboost._runtime.intrinsics import copy_into, load_word, prefetch_far
from lumenboost._trees.hist.cells import (
    TILE_BYTES,
    WINDOW_BYTES,
    add_to_cell,
    copy_codes,
    load_cell,
    pick_codes,
    store_cell,
)
from lumenboost._trees.hist.draining import Scratch, claim_tile, drain_lane, make_room, release_tile
from lumenboost._trees.hist.node_rows import Rows
from lumenboost._trees.hist.state import Growth, PageRows
from lumenboost._trees.hist.tasks import claim_block, destination
from lumenboost._trees.hist.tiles import LANE_CELLS, DenseTiles
from lumenboost._types import Bytes, Longs, Record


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


class Block(NamedTuple):
    rows: Rows
    cells: Longs  # of those rows in turn
    next_rows: Rows  # to prefetch; at least as many
    row_cells: Longs  # where their cells are
    sums: Longs  # of the same kind as `cells`


@kernel
def add_dense_rows(
    page: DensePage,
    page_rows: PageRows,
    tiles: DenseTiles,
    growth: Growth,
    task: Record,
    thread: int,
) -> None:
    """Add blocks of a task's rows to scratch until none is left, and then that to its job."""
    n_cells = count_scratch_cells(tiles, task)
    narrow, wide = tiles.narrow[thread][:n_cells], tiles.wide[thread][:n_cells]
    sums = Scratch(narrow, wide, growth.is_narrow, not growth.is_narrow)
    buffers = growth.block_rows[thread]
    rows, n_blocks = claim_block(growth, page_rows, task, buffers[0]), 0
    while len(rows):
        ahead = buffers[1 - n_blocks % 2]
        following = claim_block(growth, page_rows, task, ahead)
        copy_into(ahead[len(following) :], rows[len(following) :])
        sums = make_room(sums, n_blocks)
        if growth.is_narrow:
            by_row = growth.narrow_cells[page_rows.first_row :]
            cells = _cells_of(rows, by_row, tiles.narrow_block[thread])
            add_block(page, tiles, task, thread, Block(rows, cells, ahead, by_row, narrow))
        else:
            pairs_by_row = growth.wide_cells[task.output][page_rows.first_row :]
            pairs = _cells_of(rows, pairs_by_row, tiles.wide_block[thread])
            add_block(page, tiles, task, thread, Block(rows, pairs, ahead, pairs_by_row, wide))
        rows, n_blocks = following, n_blocks + 1
    histogram, states = destination(growth, task)
    drain_tiles(page.coding, tiles, task, sums, histogram, states)


@inline_kernel
def drain_tiles(
    coding: Coding,
    tiles: DenseTiles,
    task: Record,
    sums: Scratch,
    histogram_out: Longs,
    states: Longs,
) -> None:
    for tile in range(task.first_tile, task.stop_tile):
        holds_sums = claim_tile(states, tile)
        for place in range(tiles.lane_starts[tile], tiles.lane_starts[tile + 1]):
            lane = coding.lanes[tiles.lanes[place]]
            start = _scratch_start(tiles, task, place)
            span = slice(start, start + lane.n_codes)
            own = Scratch(sums.narrow[span], sums.wide[span], sums.has_narrow, sums.has_wide)
            drain_lane(coding, lane, own, histogram_out, holds_sums)
        release_tile(states, tile)


@kernel
def count_scratch_cells(tiles: DenseTiles, task: Record) -> int:
    return _scratch_start(tiles, task, tiles.lane_starts[task.stop_tile])


@kernel
def _scratch_start(tiles: DenseTiles, task: Record, place: int) -> int:
    return tiles.lane_cells[place] - tiles.lane_cells[tiles.lane_starts[task.first_tile]]


@kernel
def add_block(page: DensePage, tiles: DenseTiles, task: Record, thread: int, block: Block) -> None:
    rows, cells = block.rows, block.cells
    for tile in range(task.first_tile, task.stop_tile):
        first_lane, stop_lane = tiles.lane_starts[tile], tiles.lane_starts[tile + 1]
        lane, picks = page.coding.lanes[tiles.lanes[first_lane]], tiles.picks[tile]
        slab, stride = locate_in_rows(page, lane.position & -CACHE_LINE)
        window = page.by_row[slab + (lane.position & WINDOW_BYTES) :]
        n_bytes = (stop_lane - first_lane) * lane.width
        codes = _Codes(tiles.block_codes[thread], TILE_BYTES)
        if picks[n_bytes - 1] - picks[0] >= n_bytes:  # sampling has left gaps between the lanes
            _pick_codes(_Codes(window, stride), picks, rows, codes.data)
        elif _are_consecutive(rows):
            codes = _Codes(window[picks[0] + rows[0] * stride :], stride)
        else:
            _copy_codes(_Codes(window[picks[0] :], stride), rows, codes.data)
        middles = _Codes(window[picks[n_bytes // 2] :], stride)
        ahead = _Ahead(block.next_rows, middles, block.row_cells)
        sums = block.sums[_scratch_start(tiles, task, first_lane) :]
        if lane.width == 1:
            _add_bytes(codes, stop_lane - first_lane, cells, ahead, sums)
        else:
            lane_cells = tiles.lane_cells[first_lane:stop_lane]
            _add_words(codes, lane.width, lane_cells, cells, ahead, sums)


class _Codes(NamedTuple):
    """Row i has its codes from data[i * stride] on."""

    data: Bytes
    stride: int


class _Ahead(NamedTuple):
    """Rows to prefetch, and where their codes and cells are."""

    rows: Rows
    codes: _Codes
    cells: Longs


@inline_kernel
def _fetch(ahead: _Ahead, i: int) -> None:
    """Every tile asks for every row: a busy processor drops some requests."""
    prefetch_far(ahead.codes.data, ahead.rows[i] * ahead.codes.stride)
    prefetch_far(ahead.cells, ahead.rows[i] * ahead.cells.ndim)


@inline_kernel
def _are_consecutive(rows: Rows) -> bool:
    return rows[len(rows) - 1] + 1 == rows[0] + len(rows)


@loop_kernel
def _cells_of(rows: Rows, by_row: Longs, gathered_out: Longs) -> Longs:
    if _are_consecutive(rows):
        return by_row[np.int64(rows[0]) : rows[0] + len(rows)]
    for i in range(len(rows)):
        store_cell(gathered_out, i, load_cell(by_row, rows[i]))
    return gathered_out[: len(rows)]


@loop_kernel
def _copy_codes(source: _Codes, rows: Rows, codes_out: Bytes) -> None:
    for i in range(len(rows)):
        copy_codes(source.data, rows[i] * source.stride, codes_out, i)


@loop_kernel
def _pick_codes(source: _Codes, picks: Bytes, rows: Rows, codes_out: Bytes) -> None:
    for i in range(len(rows)):
        pick_codes(source.data, rows[i] * source.stride, picks, codes_out, i)


@loop_kernel
def _add_bytes(codes: _Codes, n_lanes: int, cells: Longs, ahead: _Ahead, sums_out: Longs) -> None:
    _add_lanes(n_lanes, codes, cells, ahead, sums_out)


@unrolled_up_to(TILE_BYTES)
def _add_lanes(n_lanes: int, codes: _Codes, cells: Longs, ahead: _Ahead, sums_out: Longs) -> None:
    """The innermost loop of training. Reading codes two at a time measured fastest."""
    for i in range(len(cells)):
        _fetch(ahead, i)
        cell = load_cell(cells, i)
        for pair in range(n_lanes // 2):
            both = load_word(codes.data, i * codes.stride + 2 * pair) & 0xFFFF
            add_to_cell(sums_out, 2 * pair * LANE_CELLS + (both & 0xFF), cell)
            add_to_cell(sums_out, (2 * pair + 1) * LANE_CELLS + (both >> 8), cell)
        if n_lanes % 2:
            code = codes.data[i * codes.stride + n_lanes - 1]
            add_to_cell(sums_out, (n_lanes - 1) * LANE_CELLS + code, cell)


@loop_kernel
def _add_words(
    codes: _Codes, width: int, lane_cells: Longs, cells: Longs, ahead: _Ahead, sums_out: Longs
) -> None:
    """Add codes of two or four bytes, whose lanes differ in length."""
    first_cell, mask = lane_cells[0], (1 << 8 * width) - 1
    for i in range(len(cells)):
        _fetch(ahead, i)
        cell = load_cell(cells, i)
        for lane in range(len(lane_cells)):
            code = load_word(codes.data, i * codes.stride + lane * width) & mask
            add_to_cell(sums_out, lane_cells[lane] - first_cell + code, cell)
