"""Histograms and routing on a dense page.

Rows are added a block at a time, tile by tile. A tile's codes are first gathered into a compact
buffer, so that the adding loop touches only the first-level cache. That loop has time to spare
for fetching the next block from memory, which hides the cost of a deep node's scattered rows.
"""

from lumenboost._data.pages import DensePage, column_of, locate_in_rows, read_code
from lumenboost._runtime import kernel
from lumenboost._runtime.intrinsics import fill_zero, prefetch
from lumenboost._trees.fixed_point import NARROW_RUN, unpack_narrow
from lumenboost._trees.hist.cells import (
    TILE_BYTES,
    WINDOW_BYTES,
    add_to_cell,
    add_to_lanes,
    load_cell,
    pick_codes,
    store_cell,
)
from lumenboost._trees.hist.node_rows import BLOCK, Rows, collect_rows
from lumenboost._trees.hist.state import Growth, PageRows
from lumenboost._trees.hist.tiles import LANE_CELLS, DenseTiles, claim_tile, release_tile
from lumenboost._types import Bytes, Longs, Record

_BLOCKS_IN_RUN = NARROW_RUN // BLOCK


@kernel
def route_dense(
    page: DensePage, feature: int, is_right: Bytes, rows: Rows, goes_right_out: Bytes
) -> None:
    """Look up each row's code in `is_right`."""
    codes, width = (
        column_of(page, page.coding.features[feature]),
        page.coding.features[feature].width,
    )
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
                _drain_narrow(narrow[:n_cells], wide)
                has_wide_sums, n_blocks = True, 0
            cells = growth.narrow_cells[page_rows.first_row :]
            _add_block(page, tiles, task, thread, rows, (cells, tiles.narrow_block[thread], narrow))
            n_blocks += 1
        else:
            wide_cells = growth.wide_cells[output][page_rows.first_row :]
            _add_block(
                page, tiles, task, thread, rows, (wide_cells, tiles.wide_block[thread], wide)
            )

    histogram = growth.histograms.pool[growth.nodes.records[node].slot, output]
    states = growth.histograms.tile_states[task.job, output]
    for tile in range(task.first_tile, task.stop_tile):
        is_first = claim_tile(states, tile)
        for lane in range(tiles.lane_starts[tile], tiles.lane_starts[tile + 1]):
            feature = page.coding.features[tiles.features[lane]]
            start, n_codes = _scratch_start(tiles, task, lane), feature.n_codes
            target = histogram[feature.first_cell : feature.first_cell + n_codes]
            if is_first:
                fill_zero(target)
            if growth.is_narrow:
                _drain_narrow(narrow[start : start + n_codes], target)
            if has_wide_sums:
                _drain_wide(wide[start : start + n_codes], target)
        release_tile(states, tile)


@kernel
def _scratch_start(tiles: DenseTiles, task: Record, lane: int) -> int:
    return tiles.lane_cells[lane] - tiles.lane_cells[tiles.lane_starts[task.first_tile]]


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
    n_rows, codes = min(len(rows), BLOCK), tiles.block_codes[thread]
    for i in range(n_rows):
        store_cell(block_cells, i, load_cell(row_cells, rows[i]))
    n_tiles = task.stop_tile - task.first_tile
    pace = ((len(rows) - n_rows) << 16) // (n_rows * n_tiles)  # rows prefetched per row added
    progress = (n_rows - (pace == 0)) << 16
    for tile in range(task.first_tile, task.stop_tile):
        first_lane, stop_lane = tiles.lane_starts[tile], tiles.lane_starts[tile + 1]
        feature = page.coding.features[tiles.features[first_lane]]
        window, stride = locate_in_rows(page, feature.position & -WINDOW_BYTES)
        source, picks, width = page.by_row[window:], tiles.picks[tile], feature.width
        for i in range(n_rows):
            pick_codes(source, rows[i] * stride, picks, codes, i)
        sums = scratch[_scratch_start(tiles, task, first_lane) :]
        lane_cells = tiles.lane_cells[first_lane:stop_lane]
        for i in range(n_rows):
            ahead = rows[progress >> 16]
            progress += pace
            prefetch(source, ahead * stride)
            prefetch(row_cells, ahead * row_cells.ndim)
            cell = load_cell(block_cells, i)
            if width == 1:
                add_to_lanes(sums, LANE_CELLS, codes, i, len(lane_cells), cell)
            else:
                row = codes[i * TILE_BYTES :]
                for lane in range(len(lane_cells)):
                    code = read_code(row, lane, width)
                    add_to_cell(sums, lane_cells[lane] - lane_cells[0] + code, cell)


@kernel
def _drain_narrow(narrow: Longs, wide_out: Longs) -> None:
    for i in range(len(narrow)):
        gradient, hessian = unpack_narrow(narrow[i])
        wide_out[i, 0] += gradient
        wide_out[i, 1] += hessian
    fill_zero(narrow)


@kernel
def _drain_wide(wide: Longs, wide_out: Longs) -> None:
    for i in range(len(wide)):
        add_to_cell(wide_out, i, load_cell(wide, i))
    fill_zero(wide)
