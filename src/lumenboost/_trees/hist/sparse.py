"""Histograms and routing on a sparse page. Both cost in proportion to the entries present."""

from lumenboost._data.pages import SparsePage
from lumenboost._runtime import kernel, loop_kernel
from lumenboost._runtime.intrinsics import fill_zero, prefetch
from lumenboost._trees.hist.cells import add_to_cell, load_cell
from lumenboost._trees.hist.node_rows import BLOCK, Rows, collect_rows
from lumenboost._trees.hist.state import Growth, PageRows
from lumenboost._trees.hist.tiles import SparseTiles, claim_tile, release_tile
from lumenboost._types import Bytes, Ints, Record

_ROWS_AHEAD = 4
_CELLS_IN_LINE = 16


@loop_kernel
def route_sparse(
    page: SparsePage, index: int, is_right: Bytes, rows: Rows, goes_right_out: Bytes
) -> None:
    """Look up each row's code in `is_right`. The rows ascend, and so do the column's."""
    feature = page.coding.features[index]
    start, stop = page.column_starts[index], page.column_starts[index + 1]
    present, cells = page.column_rows[start:stop], page.column_cells[start:stop]
    if_missing = is_right[feature.missing_code]
    entry = 0
    for i in range(len(rows)):
        if entry < len(present) and present[entry] < rows[i]:
            entry = _gallop(present, entry, rows[i])
        is_present = entry < len(present) and present[entry] == rows[i]
        goes_right_out[i] = (
            is_right[cells[entry] - feature.first_cell] if is_present else if_missing
        )


@kernel
def add_sparse_rows(
    page: SparsePage,
    page_rows: PageRows,
    tiles: SparseTiles,
    growth: Growth,
    task: Record,
    output: int,
    thread: int,
) -> None:
    """Add a task's rows, within its one tile, to its job's histogram of one output."""
    node, tile = growth.histograms.jobs[task.job].node, task.first_tile
    histogram = growth.histograms.pool[growth.nodes.records[node].slot, output]
    first_cell, stop_cell = tiles.cell_starts[tile], tiles.cell_starts[tile + 1]
    states = growth.histograms.tile_states[task.job, output]
    if claim_tile(states, tile):
        fill_zero(histogram[first_cell:stop_cell])
    row_cells, starts = growth.wide_cells[output][page_rows.first_row :], page.row_starts
    for first in range(task.first_row, task.stop_row, BLOCK):
        rows = growth.block_rows[thread][: min(BLOCK, task.stop_row - first)]
        collect_rows(page_rows, node, first, rows)
        for i in range(len(rows)):
            ahead = rows[min(i + _ROWS_AHEAD, len(rows) - 1)]
            prefetch(row_cells, 2 * ahead)
            for entry in range(starts[ahead], starts[ahead + 1], _CELLS_IN_LINE):
                prefetch(page.row_cells, entry)
            cell = load_cell(row_cells, rows[i])
            targets = page.row_cells[starts[rows[i]] : starts[rows[i] + 1]]
            for entry in range(_bisect(targets, first_cell) if first_cell else 0, len(targets)):
                if targets[entry] >= stop_cell:
                    break
                add_to_cell(histogram, targets[entry], cell)
    release_tile(states, tile)


@kernel
def _bisect(ascending: Ints, value: int) -> int:
    """Count the items below `value`."""
    low, remaining = 0, len(ascending)
    while remaining > 1:
        half = remaining >> 1
        low += half * (ascending[low + half] < value)
        remaining -= half
    return low + (remaining > 0 and ascending[low] < value)


@kernel
def _gallop(ascending: Ints, start: int, value: int) -> int:
    """Like `_bisect`, but quick when the answer is just past `start`."""
    reach = 2
    while start + reach < len(ascending) and ascending[start + reach] < value:
        reach *= 4
    return start + _bisect(ascending[start : start + reach], value)
