"""The search of one level: threads take columns, and deal each column's entries out to the nodes.

    a sorted column      0.1  0.4  0.5  0.7  0.8  0.9
    its rows' nodes       b    a    b    b    a    a
    dealt                0.1  0.5  0.7 | 0.4  0.8  0.9       each node's run is still sorted

The runs are scratch, so the sorted block is the only copy of the data. A column costs as much as
it has entries, however many rows and nodes there are.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._runtime import kernel, parallel
from lumenboost._trees.exact.columns import SortedColumns, row_of
from lumenboost._trees.exact.nodes import Problem
from lumenboost._trees.exact.scan import boxes_in, boxes_scratch, find_split
from lumenboost._types import Bytes, Flags, Ints, Longs, Records

IDLE = 0  # the seat of a row that no node of this level learns from


class Level(NamedTuple):
    """The nodes being searched. A node's *slot* is its index here; its rows' *seat* is slot + 1."""

    nodes: Records
    seats: Ints  # [n_rows]; empty if there is one node and it has every row
    is_open: Flags  # [n_slots, n_features]; empty if the nodes share their features
    best: Records  # SPLIT[n_threads, n_slots]: each thread's best so far
    tallies: Ints  # [n_threads, 2, n_slots + 2 or more], scratch; zero between columns


class Scratch(NamedTuple):
    """For each thread, room for the longest column."""

    seats: Ints
    runs: Longs
    boxes: Longs


def make_scratch(n_threads: int, n_entries: int) -> Scratch:
    seats, runs = (np.empty((n_threads, n_entries), dtype) for dtype in (np.int32, np.int64))
    return Scratch(seats, runs, boxes_scratch(n_threads, n_entries))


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
    run_ends, occupied = level.tallies[thread, 0], level.tallies[thread, 1]
    for feature in features[task * features_per_task : (task + 1) * features_per_task]:
        entries = columns.entries[columns.starts[feature] : columns.starts[feature + 1]]
        if len(level.seats):
            n_runs = _deal(entries, level.seats, scratch.seats[thread], runs, run_ends, occupied)
            entries = runs
        else:
            n_runs, occupied[0], run_ends[IDLE + 1] = 1, IDLE + 1, len(entries)
        start = 0
        for seat in occupied[:n_runs]:
            run, slot = entries[start : run_ends[seat]], seat - 1
            start, run_ends[seat] = run_ends[seat], 0
            if (
                seat != IDLE
                and len(run)
                and (not len(level.is_open) or level.is_open[slot, feature])
            ):
                node, best = level.nodes[slot], level.best[thread, slot]
                find_split(problem, node, feature, scans[feature], run, boxes, best)


@kernel
def _deal(
    entries: Longs,
    seat_of_row: Ints,
    seats: Ints,
    runs_out: Longs,
    run_ends_out: Ints,
    occupied_out: Ints,
) -> int:
    """Sort entries by seat, stably. List the seats that occur, in the order of their runs."""
    for i in range(len(entries)):  # a loop of its own, so that its cache misses overlap
        seats[i] = seat_of_row[row_of(entries[i])]
    n_runs = 0
    for i in range(len(entries)):
        seat = seats[i]
        count = run_ends_out[seat]
        if count == 0:
            occupied_out[n_runs] = seat
            n_runs += 1
        run_ends_out[seat] = count + 1
    start = 0
    for seat in occupied_out[:n_runs]:
        count, run_ends_out[seat] = run_ends_out[seat], start
        start += count
    for i in range(len(entries)):
        position = run_ends_out[seats[i]]
        runs_out[position] = entries[i]
        run_ends_out[seats[i]] = position + 1
    return n_runs
