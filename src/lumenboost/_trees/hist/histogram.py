"""The accumulate step: which histograms to build, and the loops that build them.

Only the smaller child of a split is built from rows, in a new slot. The larger takes over its
parent's slot, and gets its histogram by sibling subtraction when it is searched:

    parent's slot   | parent |   →   | parent − smaller |
    a free slot     |        |   →   | smaller          |

`tiles` divides that work among threads.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.bins.pages import Coding, DensePage, Page, SparsePage, locate_in_rows
from lumenboost._runtime import (
    Struct,
    Team,
    by_first_argument,
    inline_kernel,
    kernel,
    loop_kernel,
    parallel,
    team_size,
    unrolled_up_to,
)
from lumenboost._runtime.arrays import aligned_zeros
from lumenboost._runtime.intrinsics import copy_into, fill_zero, load_word, prefetch, prefetch_far
from lumenboost._runtime.vectors import (
    TILE_BYTES,
    add_to_cell,
    copy_codes,
    load_cell,
    pick_codes,
    store_cell,
    view_as,
)
from lumenboost._trees.fixed_point import are_small
from lumenboost._trees.hist.partition import bisect
from lumenboost._trees.hist.state import BLOCK, NONE, Growth, Histograms, PageRows, Rows, count_rows
from lumenboost._trees.hist.tiles import (
    LANE_CELLS,
    DenseTiles,
    Scratch,
    SparseTiles,
    Tiles,
    claim_block,
    claim_tile,
    deal_tasks,
    destination,
    ends_run,
    flush,
    flush_lane,
    join_task,
    release_tile,
    spill_if_large,
)
from lumenboost._types import Bytes, Longs, Record

ROOTS_PER_PASS = 4
_ROWS_GATHERED = 128


class SharedRoots(Struct):
    """Stands in for its page in the accumulate step."""

    page: DensePage
    cells: tuple[Longs, ...]  # each output's, by row
    roots: Longs  # [4, n_cells, 2]
    tile_states: Longs
    # For each thread, in cells of shape [2, 2]:
    block_cells: Longs
    sums: Longs  # all zero between tasks


@kernel
def _take_slot(histograms: Histograms) -> int:
    histograms.n_free -= 1
    return histograms.free_slots[histograms.n_free]


@kernel
def release_slot(growth: Growth, node: int) -> None:
    histograms, record = growth.histograms, growth.nodes.records[node]
    if record.slot != NONE:
        histograms.free_slots[histograms.n_free] = record.slot
        histograms.n_free += 1
        record.slot = NONE


@kernel
def add_job(growth: Growth, node: int, sibling: int) -> None:
    histograms = growth.histograms
    growth.nodes.records[node].slot = _take_slot(histograms)
    job = histograms.jobs[histograms.n_jobs]
    job.node, job.sibling = node, sibling
    fill_zero(histograms.tile_states[histograms.n_jobs])
    histograms.n_jobs += 1


@kernel
def plan_jobs(growth: Growth, all_rows: PageRows | None) -> None:
    """Build each smaller child of the batch; the larger inherits what is left of its parent's.

    With `all_rows`, already partitioned, sizes are counted. Else sums of hessians stand in.
    """
    records = growth.nodes.records
    growth.histograms.n_jobs = 0
    for i in range(growth.batch_size):
        parent = records[growth.batch[i]]
        left, right = parent.left, parent.left + 1
        if all_rows is None:
            is_right_smaller = growth.nodes.sums[right, 0, 1] < growth.nodes.sums[left, 0, 1]
        else:
            is_right_smaller = count_rows(all_rows, right) < count_rows(all_rows, left)
        smaller, larger = left + is_right_smaller, right - is_right_smaller
        if parent.slot == NONE:
            add_job(growth, smaller, NONE)
            add_job(growth, larger, NONE)
        else:
            records[larger].slot, parent.slot = parent.slot, NONE
            add_job(growth, smaller, larger)


@kernel
def accumulate(
    team: Team, growth: Growth, tiles: Tiles, page: Page | SharedRoots, page_rows: PageRows
) -> int:
    """Add a page's rows to the histogram of every job, and return how many rows that took."""
    n_rows = deal_tasks(growth, tiles, page_rows, team_size(team))
    _run_tasks(team, team_size(team), growth, tiles, page, page_rows)
    return n_rows


@parallel
def _run_tasks(
    queue: int,
    thread: int,
    growth: Growth,
    tiles: Tiles,
    page: Page | SharedRoots,
    page_rows: PageRows,
) -> None:
    """Do one queue of tasks from its start, and then help with the others from their ends."""
    tasks, counts = growth.histograms.tasks, growth.histograms.task_counts
    for step in range(len(counts)):
        owner = (queue + step) % len(counts)
        for i in range(counts[owner]):
            task = tasks[owner, i if step == 0 else counts[owner] - 1 - i]
            if join_task(task, tiles.splits_rows):
                _add_rows(page, page_rows, tiles, growth, task, thread)


# ---- Dense pages ---------------------------------------------------------------------------------
#
# Rows are added a block at a time, tile by tile. A tile's codes are first gathered into a compact
# buffer, so that the adding loop touches only the first-level cache. That loop has time to spare
# for fetching the next block from memory, which hides the cost of a deep node's scattered rows.
# Consecutive rows, such as the root's, are read where they lie.


class Block(NamedTuple):
    rows: Rows
    cells: Longs  # of those rows in turn
    next_rows: Rows  # to prefetch; at least as many
    row_cells: Longs  # where their cells are
    sums: Longs  # of the same kind as `cells`


@kernel
def _add_dense_rows(
    page: DensePage,
    page_rows: PageRows,
    tiles: DenseTiles,
    growth: Growth,
    task: Record,
    thread: int,
) -> None:
    """Add blocks of a task's rows to scratch until none is left, and then that to its job."""
    n_cells = _count_scratch_cells(tiles, task)
    narrow, wide = tiles.narrow[thread][:n_cells], tiles.wide[thread][:n_cells]
    sums = Scratch(narrow, wide, growth.is_narrow, not growth.is_narrow)
    buffers = growth.block_rows[thread]
    rows, n_blocks = claim_block(growth, page_rows, task, buffers[0]), 0
    while len(rows):
        ahead = buffers[1 - n_blocks % 2]
        following = claim_block(growth, page_rows, task, ahead)
        copy_into(ahead[len(following) :], rows[len(following) :])
        sums = spill_if_large(sums, n_blocks)
        if growth.is_narrow:
            by_row = growth.narrow_cells[page_rows.first_row :]
            cells = _cells_of(rows, by_row, tiles.narrow_block[thread])
            _add_block(page, tiles, task, thread, Block(rows, cells, ahead, by_row, narrow))
        else:
            pairs_by_row = growth.wide_cells[task.output][page_rows.first_row :]
            pairs = _cells_of(rows, pairs_by_row, tiles.wide_block[thread])
            _add_block(page, tiles, task, thread, Block(rows, pairs, ahead, pairs_by_row, wide))
        rows, n_blocks = following, n_blocks + 1
    histogram, states = destination(growth, task)
    _flush_tiles(page.coding, tiles, task, sums, histogram, states)


@inline_kernel
def _flush_tiles(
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
            flush_lane(coding, lane, own, histogram_out, holds_sums)
        release_tile(states, tile)


@kernel
def _count_scratch_cells(tiles: DenseTiles, task: Record) -> int:
    return _scratch_start(tiles, task, tiles.lane_starts[task.stop_tile])


@kernel
def _scratch_start(tiles: DenseTiles, task: Record, place: int) -> int:
    return tiles.lane_cells[place] - tiles.lane_cells[tiles.lane_starts[task.first_tile]]


@kernel
def _add_block(page: DensePage, tiles: DenseTiles, task: Record, thread: int, block: Block) -> None:
    rows, cells, gathered = block.rows, block.cells, tiles.block_codes[thread]
    # A few rows at a time, so that each is fetched once for all the tiles.
    for first in range(0, len(rows), _ROWS_GATHERED):
        for tile in range(task.first_tile, task.stop_tile):
            window, picks = _window_of(page, tiles, tile), tiles.picks[tile]
            some = rows[first : first + _ROWS_GATHERED]
            out = gathered[tile - task.first_tile][first * TILE_BYTES :]
            if tiles.has_gaps[tile]:
                _pick_codes(window, picks, some, out)
            elif not _are_consecutive(rows):
                _copy_codes(_Codes(window.data[picks[0] :], window.stride), some, out)
    for tile in range(task.first_tile, task.stop_tile):
        first_lane, stop_lane = tiles.lane_starts[tile], tiles.lane_starts[tile + 1]
        lane, picks = page.coding.lanes[tiles.lanes[first_lane]], tiles.picks[tile]
        data, stride = _window_of(page, tiles, tile)
        codes = _Codes(gathered[tile - task.first_tile], TILE_BYTES)
        if _are_consecutive(rows) and not tiles.has_gaps[tile]:
            codes = _Codes(data[picks[0] + rows[0] * stride :], stride)
        middles = _Codes(data[picks[(stop_lane - first_lane) * lane.width // 2] :], stride)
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


@inline_kernel
def _window_of(page: DensePage, tiles: DenseTiles, tile: int) -> _Codes:
    start, stride = locate_in_rows(page, tiles.windows[tile])
    return _Codes(page.by_row[start:], stride)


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


# ---- Sparse pages, at a cost in proportion to the entries present --------------------------------

_ROWS_AHEAD = 8
_LINES_AHEAD = 4
_ENTRIES_IN_LINE = 16  # at least


@kernel
def _add_sparse_rows(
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
        sums = spill_if_large(sums, n_blocks)
        if growth.is_narrow:
            _add_sparse_block(
                page, span, rows, growth.narrow_cells[page_rows.first_row :], sums.narrow
            )
        else:
            pairs = growth.wide_cells[task.output][page_rows.first_row :]
            _add_sparse_block(page, span, rows, pairs, wide)
        rows, n_blocks = claim_block(growth, page_rows, task, buffer), n_blocks + 1
    if tiles.splits_rows:
        flush(sums, histogram, claim_tile(states, tile), False)
    release_tile(states, tile)


@loop_kernel
def _add_sparse_block(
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
            first = bisect(targets, span[0]) if span[0] > 0 else 0
            stop = bisect(targets, span[1]) if span[1] < len(sums_out) else len(targets)
            targets = targets[first:stop]
        cell = load_cell(row_cells, rows[i])
        for entry in range(len(targets)):
            add_to_cell(sums_out, targets[entry], cell)


# ---- The root histograms of four outputs, in one pass --------------------------------------------
#
# Every tree of a round starts from the same rows, and so adds to the same cells. A row's narrow
# cells for four outputs make one vector, which is added in well under twice the time of one.


def new_shared_roots(page: DensePage, tiles: DenseTiles, cells: tuple[Longs, ...]) -> SharedRoots:
    n_threads, n_scratch_cells = tiles.narrow.shape
    return SharedRoots(
        page=page,
        cells=cells,
        roots=aligned_zeros((ROOTS_PER_PASS, page.coding.n_cells, 2), np.int64),
        tile_states=np.zeros((ROOTS_PER_PASS, len(page.coding.lanes)), np.int64),
        block_cells=aligned_zeros((n_threads, BLOCK, 2, 2), np.int64),
        sums=aligned_zeros((n_threads, n_scratch_cells, 2, 2), np.int64),
    )


@kernel
def _add_shared_root_rows(
    shared: SharedRoots,
    page_rows: PageRows,
    tiles: DenseTiles,
    growth: Growth,
    task: Record,
    thread: int,
) -> None:
    """Like `_add_dense_rows`. A root's rows are in order, so a block prefetches only itself."""
    sums = shared.sums[thread][: _count_scratch_cells(tiles, task)]
    buffer = growth.block_rows[thread, 0]
    rows, n_blocks = claim_block(growth, page_rows, task, buffer), 0
    while len(rows):
        if ends_run(n_blocks) and not are_small(view_as(sums, np.int64)):
            _flush_roots(shared, tiles, task, thread, sums)
        cells = shared.block_cells[thread][: len(rows)]
        _interleave(shared, rows, view_as(cells, np.int64))
        block = Block(rows, cells, rows, shared.cells[0], sums)
        _add_block(shared.page, tiles, task, thread, block)
        rows, n_blocks = claim_block(growth, page_rows, task, buffer), n_blocks + 1
    _flush_roots(shared, tiles, task, thread, sums)


@loop_kernel
def _interleave(shared: SharedRoots, rows: Rows, words_out: Longs) -> None:
    for output in range(ROOTS_PER_PASS):
        cells = shared.cells[output]
        for i in range(len(rows)):
            words_out[ROOTS_PER_PASS * i + output] = cells[rows[i]]


@loop_kernel
def _flush_roots(
    shared: SharedRoots, tiles: DenseTiles, task: Record, thread: int, sums: Longs
) -> None:
    words = view_as(sums, np.int64)
    own = Scratch(tiles.narrow[thread], tiles.wide[thread], True, False)
    for output in range(ROOTS_PER_PASS):
        for i in range(len(sums)):
            own.narrow[i] = words[ROOTS_PER_PASS * i + output]
        root, states = shared.roots[output], shared.tile_states[output]
        _flush_tiles(shared.page.coding, tiles, task, own, root, states)
    fill_zero(sums)


_add_rows = by_first_argument(
    {DensePage: _add_dense_rows, SparsePage: _add_sparse_rows, SharedRoots: _add_shared_root_rows}
)
