"""How the work of building histograms is divided among threads, and their sums brought together.

1. Features are grouped into tiles, whose cells fit the first-level cache.
2. Each job is cut into tasks, by tiles and by rows, and these are dealt to the threads.
3. A thread adds a task's rows to its own scratch (see `histogram`), and then flushes that.

    a dense row    | slab of 64 bytes                              | next slab ...
                   | window: up to 32      | window                |
                   | tile 0    | tile 1    | tile 2    | tile 3    |   up to 16 bytes of lanes each
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lumenboost._data.bins.pages import Coding, DensePage, Page, SparsePage
from lumenboost._data.tables.features import starts_from_counts
from lumenboost._runtime import Struct, inline_kernel, kernel, loop_kernel
from lumenboost._runtime.arrays import CACHE_LINE, aligned_zeros, per_thread
from lumenboost._runtime.intrinsics import (
    atomic_add,
    atomic_load,
    compare_and_swap,
    fill_zero,
    yield_core,
)
from lumenboost._runtime.vectors import (
    TILE_BYTES,
    WINDOW_BYTES,
    WORDS,
    add_to_cell,
    broadcast,
    cumulate_four,
    load,
    load_cell,
    stack_array,
    store,
    view_as,
    widen_four,
)
from lumenboost._trees.fixed_point import NARROW_RUN, are_small, unpack_narrow
from lumenboost._trees.hist.state import BLOCK, Growth, PageRows, Rows, collect_rows, count_rows
from lumenboost._types import Bytes, Flags, Longs, Record, Records

# Cells for a byte-wide code. The 8 beyond 256 keep the lanes' low bins in different cache sets.
LANE_CELLS = 264

_MOST_SLAB_TILES = 8
_ROWS_TO_PAY_FOR_COPY = 4096
_MOST_NARROW_SPARSE_CELLS = 1 << 16  # this changes the last bits of results


class DenseTiles(Struct):
    """A tile has up to 16 bytes of equally wide lanes, from one window of a slab."""

    groups: Longs  # of each tile, its slab; a task stays within a group
    splits_rows: bool
    cells_per_row: int
    windows: Longs  # of each tile, where in a row its window begins
    lane_starts: Longs  # [n_tiles + 1]
    lanes: Longs  # of each tile in turn
    lane_cells: Longs  # [n + 1]: where each begins in scratch, less where a task's first does
    picks: Bytes  # [n_tiles, TILE_BYTES]: where in the window each byte is
    has_gaps: Flags  # whether sampling has left any between a tile's lanes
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
        block_codes=aligned_zeros(
            (n_threads, _MOST_SLAB_TILES, BLOCK * TILE_BYTES + CACHE_LINE), np.uint8
        ),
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
    # A slab's two windows are about equally full, so that two threads can take one each.
    slabs = positions & -CACHE_LINE
    sizes = np.minimum(coding.row_bytes - slabs, CACHE_LINE)
    middles = slabs + np.where(sizes > WINDOW_BYTES, (sizes + 3) // 4 * 2, WINDOW_BYTES)
    windows = np.where(positions < middles, slabs, middles)
    # Lanes of one window and width are shared evenly among as few tiles as will hold them.
    _, firsts, counts = np.unique(windows * 8 - widths, return_index=True, return_counts=True)
    is_halved = counts * widths[firsts] > TILE_BYTES
    halves = (counts + 3) // 4 * 2  # even, since byte-wide lanes are added in pairs
    lane_starts = np.sort(np.concatenate([firsts, (firsts + halves)[is_halved], [len(used)]]))

    n_lanes, tile_widths = np.diff(lane_starts)[:, None], widths[lane_starts[:-1], None]
    lane, byte = np.divmod(np.arange(TILE_BYTES), tile_widths)
    picks = (positions - windows)[lane_starts[:-1, None] + np.minimum(lane, n_lanes - 1)] + byte

    return {
        "groups": positions[lane_starts[:-1]] // CACHE_LINE,
        "windows": windows[lane_starts[:-1]],
        "lane_starts": lane_starts,
        "lanes": used,
        "lane_cells": starts_from_counts(_scratch_cells(lanes)),
        "has_gaps": np.ptp(picks, axis=1) >= (n_lanes * tile_widths)[:, 0],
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


# ---- Tasks ---------------------------------------------------------------------------------------
#
# Each thread is dealt about the same cells level after level, so that it finds them in its own
# cache. Cores differ in speed, though, so a task's rows are claimed a block at a time, and a thread
# that has finished joins those that have not. Sums are integers: none of this changes one.

_NEXT_ROW, _N_THREADS = range(2)  # in a task's `progress`

# Threads that share a job's rows each pay to merge their sums, between cores: about 1,000 rows'
# worth. Those that share its tiles each read all its rows.
_FEWEST_TASK_ROWS = 4096
_LONG_TASK_ROWS = 1 << 14
_TILES_WORTH_A_READING = 4


@kernel
def deal_tasks(growth: Growth, tiles: Tiles, page_rows: PageRows, n_threads: int) -> int:
    """Return the number of rows in all jobs."""
    histograms, n_tiles, all_rows = growth.histograms, len(tiles.groups), 0
    fill_zero(histograms.task_counts)
    for job in range(histograms.n_jobs):
        n_rows = count_rows(page_rows, histograms.jobs[job].node)
        all_rows += n_rows
        # Threads form subteams. One has the same tiles in job after job, and shares out the rows.
        is_long = tiles.splits_rows and n_rows >= n_threads * _LONG_TASK_ROWS
        n_subteams = max(
            min(n_threads, n_tiles // _TILES_WORTH_A_READING if is_long else n_tiles), 1
        )
        for subteam in range(n_subteams):
            span = n_tiles * subteam // n_subteams, n_tiles * (subteam + 1) // n_subteams
            leader = n_threads * subteam // n_subteams
            size = n_threads * (subteam + 1) // n_subteams - leader
            n_parts = max(min(n_rows // _FEWEST_TASK_ROWS, size), 1)
            for part in range(n_parts):
                member = part if n_parts == size else (job + part) % size
                rows = n_rows * part // n_parts, n_rows * (part + 1) // n_parts
                _deal(growth, leader + member, job, tiles.groups, span, rows)
    return all_rows


@kernel
def _deal(
    growth: Growth,
    thread: int,
    job: int,
    groups: Longs,
    span: tuple[int, int],
    rows: tuple[int, int],
) -> None:
    """Give a thread a task for each output, and each group that a span of tiles reaches into."""
    histograms, first_tile = growth.histograms, span[0]
    for stop_tile in range(span[0] + 1, span[1] + 1):
        if stop_tile == span[1] or groups[stop_tile] != groups[first_tile]:
            for output in range(len(growth.units)):
                task = histograms.tasks[thread, histograms.task_counts[thread]]
                task.job, task.output = job, output
                task.first_tile, task.stop_tile = first_tile, stop_tile
                task.progress[_NEXT_ROW], task.stop_row = rows
                task.progress[_N_THREADS] = 0
                histograms.task_counts[thread] += 1
            first_tile = stop_tile


@kernel
def join_task(task: Record, splits_rows: bool) -> bool:
    """Take part in a task if nobody has begun it, or if it has rows enough for one more thread."""
    n_threads = atomic_load(task.progress, _N_THREADS)
    rows_left = (task.stop_row - atomic_load(task.progress, _NEXT_ROW)) * splits_rows
    is_needed = n_threads == 0 or rows_left >= n_threads * _FEWEST_TASK_ROWS
    return is_needed and compare_and_swap(task.progress, _N_THREADS, n_threads, n_threads + 1)


@kernel
def claim_block(growth: Growth, page_rows: PageRows, task: Record, rows_out: Rows) -> Rows:
    """Return the task's next rows, at the start of `rows_out`; or none, when all are taken."""
    first = atomic_add(task.progress, _NEXT_ROW, BLOCK)
    rows = rows_out[: max(min(task.stop_row - first, BLOCK), 0)]
    if len(rows):
        collect_rows(page_rows, growth.histograms.jobs[task.job].node, first, rows)
    return rows


@kernel
def destination(growth: Growth, task: Record) -> tuple[Longs, Longs]:
    """Return the histogram that a task adds to, and the states of its tiles."""
    histograms = growth.histograms
    slot = growth.nodes.records[histograms.jobs[task.job].node].slot
    return histograms.pool[slot, task.output], histograms.tile_states[task.job, task.output]


# ---- Flushing a thread's scratch into a histogram, which other threads may be writing too --------

_UNWRITTEN, _LOCKED, _WRITTEN = range(3)
_CELLS_PER_LOOK = 256


class Scratch(NamedTuple):
    """A thread's own sums. Narrow ones spill into the wide before they can overflow."""

    narrow: Longs
    wide: Longs
    has_narrow: bool
    has_wide: bool


@inline_kernel
def ends_run(n_blocks: int) -> bool:
    return n_blocks > 0 and n_blocks % (NARROW_RUN // BLOCK) == 0


@loop_kernel
def spill_if_large(sums: Scratch, n_blocks: int) -> Scratch:
    """Prepare narrow sums of so many blocks for one more. Looking costs far less than spilling."""
    has_wide = sums.has_wide
    if sums.has_narrow and ends_run(n_blocks):
        for first in range(0, len(sums.narrow), _CELLS_PER_LOOK):
            narrow = sums.narrow[first : first + _CELLS_PER_LOOK]
            if not are_small(narrow):
                flush(Scratch(narrow, sums.wide, True, False), sums.wide[first:], True, False)
                has_wide = True
    return Scratch(sums.narrow, sums.wide, sums.has_narrow, has_wide)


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


@inline_kernel
def flush_lane(
    coding: Coding, lane: Record, sums: Scratch, histogram_out: Longs, is_addition: bool
) -> None:
    """A numerical feature's cells arrive as running sums, which add up as any others do."""
    if lane.n_members > 1:
        if sums.has_narrow:
            flush(Scratch(sums.narrow, sums.wide, True, False), sums.wide, sums.has_wide, False)
        _flush_shared_lane(coding, lane, sums.wide, histogram_out, is_addition)
        return
    feature = coding.features[coding.members[lane.first_member]]
    flush(sums, histogram_out[feature.first_cell :], is_addition, not feature.is_categorical)


@loop_kernel
def flush(sums: Scratch, wide_out: Longs, is_addition: bool, cumulates: bool) -> None:
    """Move scratch into wide cells, which it replaces or is added to, and leave it zero."""
    narrow, words, words_out = (
        sums.narrow,
        view_as(sums.wide, np.int64),
        view_as(wide_out, np.int64),
    )
    n_cells = len(narrow) if sums.has_narrow else len(sums.wide)
    running = broadcast(0)
    for i in range(0, n_cells & -4, 4):
        four = widen_four(narrow, i) if sums.has_narrow else broadcast(0)
        if sums.has_wide:
            four += load(words, 2 * i)
            store(words, 2 * i, 0)
        if cumulates:
            four = running = cumulate_four(four, running)
        store(words_out, 2 * i, four + load(words_out, 2 * i) if is_addition else four)
    last = stack_array(WORDS, np.int64)
    store(last, 0, running)
    gradient, hessian = last[WORDS - 2], last[WORDS - 1]
    for i in range(n_cells & -4, n_cells):
        gradient, hessian = gradient * cumulates, hessian * cumulates
        if sums.has_narrow:
            halves, narrow[i] = unpack_narrow(narrow[i]), 0
            gradient, hessian = gradient + halves[0], hessian + halves[1]
        if sums.has_wide:
            gradient, hessian = gradient + words[2 * i], hessian + words[2 * i + 1]
            words[2 * i] = words[2 * i + 1] = 0
        wide_out[i, 0] = gradient + is_addition * wide_out[i, 0]
        wide_out[i, 1] = hessian + is_addition * wide_out[i, 1]


@loop_kernel
def _flush_shared_lane(
    coding: Coding, lane: Record, wide: Longs, histogram_out: Longs, is_addition: bool
) -> None:
    """Sum a lane's joint cells for each of its features, peeling off the highest digit first.

    joint code   0  1  2 | 3  4  5     for features of 3 and 2 codes
    high digit      0    |    1        each gets the sum of its run
    low digit    0  1  2   0  1  2     the runs are folded onto the first, for the next feature
    """
    for member in range(lane.first_member + lane.n_members - 1, lane.first_member - 1, -1):
        feature = coding.features[coding.members[member]]
        first_cell, n_codes, step = feature.first_cell, feature.n_codes, feature.place_value
        if not is_addition:
            fill_zero(histogram_out[first_cell : first_cell + n_codes])
        running = load_cell(wide, 0)
        for code in range(n_codes):
            total = load_cell(wide, code * step)
            for lower in range(1, step):
                total += load_cell(wide, code * step + lower)
            running = total if code == 0 or feature.is_categorical else running + total
            add_to_cell(histogram_out, first_cell + code, running)
            for lower in range(step if code else 0):
                add_to_cell(wide, lower, load_cell(wide, code * step + lower))
    fill_zero(wide)
