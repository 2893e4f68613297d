"""Histograms and routing on a sparse page. Both cost in proportion to the entries present."""

from lumenboost._data.pages import SparsePage
from lumenboost._runtime import kernel, loop_kernel
from lumenboost._runtime.intrinsics import fill_zero, prefetch
from lumenboost._trees.hist.cells import add_to_cell, load_cell
from lumenboost._trees.hist.draining import claim_tile, drain_wide, release_tile
from lumenboost._trees.hist.node_rows import BLOCK, Rows, collect_rows, count_rows
from lumenboost._trees.hist.state import Growth, PageRows
from lumenboost._trees.hist.tiles import SparseTiles
from lumenboost._types import Bytes, Ints, Longs, Record

_ROWS_AHEAD = 4
_LINES_AHEAD = 4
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
    span = tiles.cell_starts[tile], tiles.cell_starts[tile + 1]
    states = growth.histograms.tile_states[task.job, output]
    is_alone = task.stop_row - task.first_row == count_rows(page_rows, node)
    if is_alone and not claim_tile(states, tile):
        fill_zero(histogram[span[0] : span[1]])
    sums = histogram if is_alone else tiles.wide[thread]
    for first in range(task.first_row, task.stop_row, BLOCK):
        rows = growth.block_rows[thread][: min(BLOCK, task.stop_row - first)]
        collect_rows(page_rows, node, first, rows)
        _add_block(page, span, rows, growth.wide_cells[output][page_rows.first_row :], sums)
    if not is_alone:
        drain_wide(sums, histogram, claim_tile(states, tile))
    release_tile(states, tile)


@loop_kernel
def _add_block(
    page: SparsePage, span: tuple[int, int], rows: Rows, row_cells: Longs, sums_out: Longs
) -> None:
    starts, last = page.row_starts, len(rows) - 1
    for i in range(len(rows)):
        prefetch(starts, rows[min(i + 2 * _ROWS_AHEAD, last)])
        ahead = rows[min(i + _ROWS_AHEAD, last)]
        prefetch(row_cells, 2 * ahead)
        for line in range(_LINES_AHEAD):
            prefetch(page.row_cells, min(starts[ahead] + line * _CELLS_IN_LINE, starts[ahead + 1]))
        targets = page.row_cells[starts[rows[i]] : starts[rows[i] + 1]]
        first = _bisect(targets, span[0]) if span[0] > 0 else 0
        stop = _bisect(targets, span[1]) if span[1] < len(sums_out) else len(targets)
        cell = load_cell(row_cells, rows[i])
        for entry in range(first, stop):
            add_to_cell(sums_out, targets[entry], cell)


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
