"""Histograms and routing on a sparse page. Both cost in proportion to the entries present."""

from typing import NamedTuple

import numpy as np

from lumenboost._data.pages import SparsePage
from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._runtime.intrinsics import fill_zero, prefetch
from lumenboost._runtime.vectors import stack_array
from lumenboost._trees.hist.cells import add_to_cell, load_cell
from lumenboost._trees.hist.draining import Scratch, claim_tile, drain, make_room, release_tile
from lumenboost._trees.hist.node_rows import Rows
from lumenboost._trees.hist.state import Growth, PageRows
from lumenboost._trees.hist.tasks import claim_block, destination
from lumenboost._trees.hist.tiles import SparseTiles
from lumenboost._types import Bytes, Ints, Longs, Record

_ROWS_AHEAD = 8
_LINES_AHEAD = 4
_ENTRIES_IN_LINE = 16  # at least

_STRETCH = 1 << 13  # rows
# Costs, in steps of spreading one entry. They decide the speed only.
_STEPS_PER_SEARCH = 16
_ROWS_CLEARED_PER_STEP = 64


@loop_kernel
def route_sparse(
    page: SparsePage, index: int, is_right: Bytes, rows: Rows, goes_right_out: Bytes
) -> None:
    """Look up each row's code in `is_right`. The rows ascend, and so do the column's."""
    feature, start = page.coding.features[index], page.column_starts[index]
    present = page.column_rows[start : page.column_starts[index + 1]]
    first_row, stop_row = int(np.int64(rows[0])), rows[len(rows) - 1] + 1
    first = _bisect(present, first_row)
    stop = _gallop(present, first, stop_row)
    cells = page.column_cells[start + first : start + stop]
    if_missing = is_right[feature.missing_code]
    column = _Column(present[first:stop], cells, feature.first_cell, if_missing, is_right)
    spreading_cost = stop - first + (stop_row - first_row) // _ROWS_CLEARED_PER_STEP
    if spreading_cost < _STEPS_PER_SEARCH * len(rows):
        _route_by_spreading(column, rows, goes_right_out)
    else:
        _route_by_searching(column, rows, goes_right_out)


class _Column(NamedTuple):
    """Some entries of the feature that is split on."""

    rows: Ints
    cells: Ints
    first_cell: int
    if_missing: int
    is_right: Bytes  # by code


@inline_kernel
def _direction(column: _Column, entry: int) -> int:
    return column.is_right[column.cells[entry] - column.first_cell]


@kernel
def _route_by_spreading(column: _Column, rows: Rows, goes_right_out: Bytes) -> None:
    """Write out the direction of every row in a stretch, and read off those that are asked for."""
    by_row, done, stop = stack_array(_STRETCH, np.uint8), 0, 0
    present, if_missing = column.rows, column.if_missing
    while done < len(rows):
        start = int(np.int64(rows[done]))
        length = min(rows[len(rows) - 1] + 1 - start, _STRETCH)
        for i in range(length):
            by_row[i] = if_missing
        first = _gallop(present, stop, start)
        stop = _gallop(present, first, start + length)
        for entry in range(first, stop):
            by_row[present[entry] - start] = _direction(column, entry)
        inside = rows[done : done + _bisect(rows[done:], start + length)]
        for i in range(len(inside)):
            goes_right_out[done + i] = by_row[inside[i] - start]
        done += len(inside)


@kernel
def _route_by_searching(column: _Column, rows: Rows, goes_right_out: Bytes) -> None:
    present, if_missing, entry = column.rows, column.if_missing, 0
    for i in range(len(rows)):
        if entry < len(present) and present[entry] < rows[i]:
            entry = _gallop(present, entry, rows[i])
        is_present = entry < len(present) and present[entry] == rows[i]
        goes_right_out[i] = _direction(column, entry) if is_present else if_missing


@kernel
def add_sparse_rows(
    page: SparsePage,
    page_rows: PageRows,
    tiles: SparseTiles,
    growth: Growth,
    task: Record,
    thread: int,
) -> None:
    """Add blocks of a task's rows, within its one tile, until none is left."""
    (histogram, states), tile = destination(growth, task), task.first_tile
    span = tiles.cell_starts[tile], tiles.cell_starts[tile + 1]
    # A thread that has a tile to itself needs no scratch.
    wide = tiles.wide[thread] if tiles.splits_rows else histogram
    if not tiles.splits_rows and not claim_tile(states, tile):
        fill_zero(histogram[span[0] : span[1]])
    sums = Scratch(tiles.narrow[thread], wide, growth.is_narrow, not growth.is_narrow)
    buffer = growth.block_rows[thread, 0]
    rows, n_blocks = claim_block(growth, page_rows, task, buffer), 0
    while len(rows):
        sums = make_room(sums, n_blocks)
        if growth.is_narrow:
            _add_block(page, span, rows, growth.narrow_cells[page_rows.first_row :], sums.narrow)
        else:
            pairs = growth.wide_cells[task.output][page_rows.first_row :]
            _add_block(page, span, rows, pairs, wide)
        rows, n_blocks = claim_block(growth, page_rows, task, buffer), n_blocks + 1
    if tiles.splits_rows:
        drain(sums, histogram, claim_tile(states, tile))
    release_tile(states, tile)


@loop_kernel
def _add_block(
    page: SparsePage, span: tuple[int, int], rows: Rows, row_cells: Longs, sums_out: Longs
) -> None:
    starts, entries, last = page.row_starts, page.row_cells, len(rows) - 1
    is_whole = span[0] == 0 and span[1] == len(sums_out)
    for i in range(len(rows)):
        prefetch(starts, rows[min(i + 2 * _ROWS_AHEAD, last)])
        ahead = rows[min(i + _ROWS_AHEAD, last)]
        prefetch(row_cells, row_cells.ndim * ahead)
        for line in range(_LINES_AHEAD):
            prefetch(entries, min(starts[ahead] + line * _ENTRIES_IN_LINE, starts[ahead + 1]))
        targets = entries[starts[rows[i]] : starts[rows[i] + 1]]
        if not is_whole:
            first = _bisect(targets, span[0]) if span[0] > 0 else 0
            stop = _bisect(targets, span[1]) if span[1] < len(sums_out) else len(targets)
            targets = targets[first:stop]
        cell = load_cell(row_cells, rows[i])
        for entry in range(len(targets)):
            add_to_cell(sums_out, targets[entry], cell)


@kernel
def _bisect(ascending: np.ndarray, value: int) -> int:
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
