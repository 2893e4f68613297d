"""The search of one level: threads take columns, and deal each column's entries out to the nodes.

    a sorted column      0.1  0.4  0.5  0.7  0.8  0.9
    its rows' nodes       b    a    b    b    a    a
    dealt                0.4  0.8  0.9   ·  | 0.1  0.5  0.7      node a has one missing value

Each node's *run* is still sorted. Runs are scratch, so the sorted block is the only copy of the
data. A column costs as much as it has entries, however many rows and nodes there are.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._runtime import kernel, parallel
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._trees.exact.columns import SortedColumns, prefetch_row, row_of
from lumenboost._trees.exact.nodes import NO_FEATURE, SPLIT, Problem
from lumenboost._trees.exact.scan import boxes_in, boxes_scratch, find_split
from lumenboost._types import Bytes, Flags, Ints, Longs, Records

IDLE = 0  # the seat of a row that no node of this level learns from
_PADDING = 16  # keeps what different threads write in different cache lines


class Level(NamedTuple):
    """The nodes being searched. A node's *slot* is its index here; its rows' *seat* is slot + 1."""

    nodes: Records
    seats: Ints  # [n_rows]
    is_open: Flags  # [n_slots, n_features]; empty if the nodes share their features
    run_starts: Longs  # by seat, leaving room for all of its rows
    run_ends: Longs  # by thread and seat; between columns, equal to the starts
    best: Records  # SPLIT[n_threads, n_slots]: each thread's best so far


class Scratch(NamedTuple):
    """An item for each thread."""

    runs: Longs
    boxes: Longs


def make_scratch(n_threads: int, n_rows: int) -> Scratch:
    return Scratch(np.empty((n_threads, n_rows), np.int64), boxes_scratch(n_threads, n_rows))


def make_level(nodes: Records, seats: Ints, is_open: Flags, floor: float, n_threads: int) -> Level:
    """Prepare to search `nodes` for gains above `floor`."""
    run_starts = np.zeros(len(nodes) + 2, np.int64)
    run_ends = np.empty((n_threads, len(run_starts) + _PADDING), np.int64)
    best = np.empty((n_threads, len(nodes)), SPLIT)
    _prepare(seats, floor, run_starts, run_ends, best)
    return Level(nodes, seats, is_open, run_starts, run_ends, best)


@kernel
def _prepare(
    seats: Ints, floor: float, run_starts_out: Longs, run_ends_out: Longs, best_out: Records
) -> None:
    for seat in seats:
        run_starts_out[seat + 1] += 1
    for seat in range(1, len(run_starts_out)):
        run_starts_out[seat] += run_starts_out[seat - 1]
    for thread in range(len(best_out)):
        copy_into(run_ends_out[thread], run_starts_out)
        for slot in range(best_out.shape[1]):
            best_out[thread, slot].gain, best_out[thread, slot].feature = floor, NO_FEATURE


@parallel
def search_columns(
    task: int,
    thread: int,
    problem: Problem,
    columns: SortedColumns,
    scans: Bytes,
    features: Longs,
    features_per_task: int,
    level: Level,
    scratch: Scratch,
) -> None:
    boxes, runs = boxes_in(scratch.boxes[thread]), scratch.runs[thread]
    n_seats, starts, ends = len(level.nodes) + 1, level.run_starts, level.run_ends[thread]
    is_whole_root = n_seats == 2 and starts[IDLE + 1] == 0
    for feature in features[task * features_per_task : (task + 1) * features_per_task]:
        entries = columns.entries[columns.starts[feature] : columns.starts[feature + 1]]
        if is_whole_root:
            runs, ends[IDLE + 1] = entries, len(entries)
        else:
            _deal(entries, level.seats, runs, ends)
        # Find the runs that have entries from whichever list is shorter.
        for i in range(min(n_seats, len(entries))):
            seat = i if n_seats <= len(entries) else level.seats[row_of(entries[i])]
            run, slot = runs[starts[seat] : ends[seat]], seat - 1
            ends[seat] = starts[seat]
            if seat == IDLE or len(run) == 0:
                continue
            if len(level.is_open) == 0 or level.is_open[slot, feature]:
                node, best = level.nodes[slot], level.best[thread, slot]
                find_split(problem, node, feature, scans[feature], run, boxes, best)


@kernel
def _deal(entries: Longs, seats: Ints, runs_out: Longs, run_ends: Longs) -> None:
    for i in range(len(entries)):
        prefetch_row(seats, 1, entries, i)
        entry = entries[i]
        seat = seats[row_of(entry)]
        end = run_ends[seat]
        runs_out[end], run_ends[seat] = entry, end + 1
