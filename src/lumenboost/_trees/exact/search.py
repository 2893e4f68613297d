"""The search of one level: threads take columns, and deal each column's entries out to the nodes.

    a sorted column      0.1  0.4  0.5  0.7  0.8  0.9
    its rows' nodes       b    a    b    b    a    a
    dealt                0.4  0.8  0.9   ·  | 0.1  0.5  0.7      node a has one missing value

Each node's run is still sorted. Runs are scratch, so the sorted block is the only copy of the
data. A column costs as much as it has entries, however many rows and nodes there are.
"""

from lumenboost._data.sorted_columns import prefetch_row, row_of
from lumenboost._runtime import Team, kernel, loop_kernel, parallel
from lumenboost._runtime.intrinsics import copy_into, prefetch
from lumenboost._trees.exact.places import place_rows
from lumenboost._trees.exact.scan import find_split
from lumenboost._trees.exact.state import IDLE, NO_FEATURE, Growth
from lumenboost._types import Longs

_WRITE_AHEAD = 24  # entries: there are too many runs for the processor to foresee


@kernel
def search_level(team: Team, growth: Growth, first_task: int, n_tasks: int, per_task: int) -> None:
    """Run some tasks, of `per_task` features each. A level takes as many calls as is wanted."""
    if first_task == 0:
        _prepare(growth)
    search_columns(team, n_tasks, growth, first_task, per_task)


@kernel
def _prepare(growth: Growth) -> None:
    place_rows(growth)
    n_slots = growth.stop - growth.first
    starts = growth.run_starts[: n_slots + 1]
    for thread in range(len(growth.best)):
        copy_into(growth.run_ends[thread], starts)
        for slot in range(n_slots):
            best = growth.best[thread, slot]
            best.gain, best.feature = growth.rules.gain_floor, NO_FEATURE


@parallel
def search_columns(task: int, thread: int, growth: Growth, first_task: int, per_task: int) -> None:
    start = (first_task + task) * per_task
    for i in range(start, min(start + per_task, len(growth.features))):
        _search_column(growth, thread, growth.features[i])


@kernel
def _search_column(growth: Growth, thread: int, feature: int) -> None:
    columns, starts, ends = growth.columns, growth.run_starts, growth.run_ends[thread]
    entries = columns.entries[columns.starts[feature] : columns.starts[feature + 1]]
    runs, n_seats = growth.runs[thread], growth.stop - growth.first + 1
    if growth.first == 0 and starts[IDLE + 1] == 0:  # the root has every row
        runs, ends[IDLE + 1] = entries, len(entries)
    else:
        _deal(growth, entries, runs, ends)
    # Find the runs that have entries from whichever list is shorter.
    for i in range(min(n_seats, len(entries))):
        seat = i if n_seats <= len(entries) else growth.seats[row_of(entries[i])]
        start, stop, slot = starts[seat], ends[seat], seat - 1
        ends[seat] = start
        if seat == IDLE or start == stop:
            continue
        if len(growth.is_open) == 0 or growth.is_open[slot, feature]:
            find_split(growth, thread, slot, feature, runs[start:stop])


@loop_kernel
def _deal(growth: Growth, entries: Longs, runs_out: Longs, run_ends: Longs) -> None:
    places, seat_of_grain, grain_bits = growth.places, growth.seat_of_grain, growth.grain_bits
    for i in range(len(entries)):
        prefetch_row(places, 1, entries, i)
        row = row_of(entries[i])
        seat = seat_of_grain[places[row] >> grain_bits]
        end = run_ends[seat]
        prefetch(runs_out, end + _WRITE_AHEAD)
        runs_out[end], run_ends[seat] = entries[i] - row + places[row], end + 1
