"""Finding the best split of each node of a level, from the sorted columns.

1. Once for a table, choose the sides that each feature's missing values may be sent to.
2. For each column, deal its entries out to the nodes, which gives each node a sorted *run*.
3. Scan each run, skipping the stretches that cannot hold a better split than the best so far.
"""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._data.bins.sorted_columns import (
    SortedColumns,
    key_of,
    make_entry,
    prefetch_row,
    row_of,
    value_of,
)
from lumenboost._data.tables.targets import Targets
from lumenboost._params import Params
from lumenboost._runtime import Team, inline_kernel, kernel, loop_kernel, parallel
from lumenboost._runtime.intrinsics import copy_into, prefetch
from lumenboost._trees.constraints import Bounds
from lumenboost._trees.exact.partition import cell_at, first_at_least, place_rows
from lumenboost._trees.exact.state import IDLE, NO_FEATURE, SHORTEST_STRETCH, Growth, real_sums
from lumenboost._trees.rules import (
    NO_GAIN,
    clip,
    has_enough_rows,
    leaf_weight,
    split_gain,
    structure_score,
)
from lumenboost._trees.sampling import draw_threshold
from lumenboost._types import Bytes, Flags, Floats, Longs, Record, Records

MISSING_RIGHT, MISSING_LEFT = 1, 2  # flags, in the order that their scans settle ties
BOTH_WAYS = MISSING_RIGHT | MISSING_LEFT


class Spread(NamedTuple):
    """What each column holds, over the rows that have weight."""

    present_shares: Floats
    is_varied: Flags


def choose_scans(spread: Spread, params: Params) -> Bytes:
    """Return each column's flags. Both ways are tried only if there is something to learn from."""
    if params.default_direction != "learn":
        only = MISSING_RIGHT if params.default_direction == "right" else MISSING_LEFT
        return np.full(len(spread.is_varied), only, np.uint8)
    can_learn = (spread.present_shares < params.opt_dense_col) & spread.is_varied
    return np.where(can_learn, BOTH_WAYS, MISSING_LEFT).astype(np.uint8)


def weighed_rows(targets: Targets) -> Flags:
    weights = targets.row_weights()
    return np.ones(targets.n_rows, np.bool_) if weights is None else weights > 0


def survey_columns(columns: SortedColumns, weighed: Flags) -> Spread:
    counts = np.diff(columns.starts)
    is_varied = np.zeros(len(counts), np.bool_)
    _count_and_compare(columns, weighed, bool(weighed.all()), counts, is_varied)
    return Spread((counts / max(int(weighed.sum()), 1)).astype(np.float32), is_varied)


@kernel
def _count_and_compare(
    columns: SortedColumns, weighed: Flags, are_all: bool, counts_out: Longs, is_varied_out: Flags
) -> None:
    for column in range(len(counts_out)):
        entries = columns.entries[columns.starts[column] : columns.starts[column + 1]]
        for i in range(0 if are_all else len(entries)):
            counts_out[column] -= not weighed[row_of(entries[i])]
        if counts_out[column]:
            first, last = 0, len(entries) - 1
            while not weighed[row_of(entries[first])]:
                first += 1
            while not weighed[row_of(entries[last])]:
                last -= 1
            is_varied_out[column] = key_of(entries[first]) != key_of(entries[last])


# ---- A level: threads take columns, and deal each column's entries out to the nodes --------------
#
#     a sorted column      0.1  0.4  0.5  0.7  0.8  0.9
#     its rows' nodes       b    a    b    b    a    a
#     dealt                0.4  0.8  0.9   ·  | 0.1  0.5  0.7      node a has one missing value
#
# Each node's run is still sorted. Runs are scratch, so the sorted block is the only copy of the
# data. A column costs as much as it has entries, however many rows and nodes there are.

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
            _find_split(growth, thread, slot, feature, runs[start:stop])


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


# ---- One node on one feature ---------------------------------------------------------------------
#
#     cut      the first `cut` entries go left. A candidate, unless it splits equal values.
#     scan     the cuts with missing values going right (ascending), or left (descending)
#     stretch  some consecutive entries, and the cuts beside them
#     box      a rectangle that holds the left side's (G, H) for every cut of a stretch
#     bar      the least S(left) + S(right) that could still equal the node's best gain so far
#
# A structure score is a maximum, over weights, of functions linear in (G, H), so it is convex, and
# no cut can score more than the best corner of its box. One pass of integer additions finds the
# boxes; only the few that reach the bar are opened. What is skipped could not have won, so the
# result is that of trying every cut.

_LONGEST_STRETCH = 128  # lengths change the time only
_ROUNDING_ALLOWANCE = 2.0**-20  # 16 of the rules' roundings to 24 bits, where they make a few
_DESCENDING_TURNS = 1 << 40


class _Scan(NamedTuple):
    node: Record
    best: Record
    feature: int
    default_left: bool
    g: int  # what is on the left before any entry is
    h: int


@kernel
def _find_split(growth: Growth, thread: int, slot: int, feature: int, run: Longs) -> None:
    """Replace the thread's best split of a node, if one on this feature beats it."""
    node, best = growth.nodes[growth.first + slot], growth.best[thread, slot]
    n_boxes, present_g, present_h = _measure_boxes(growth.placed_cells, run, growth.boxes[thread])
    missing_g, missing_h = node.g - present_g, node.h - present_h
    scans = growth.scans[feature]
    if scans & MISSING_RIGHT and missing_g == 0 and missing_h == 0:
        scans = MISSING_RIGHT  # the other scan would find the same gains, and lose the ties
    for flag in range(MISSING_RIGHT, MISSING_LEFT + 1):
        if scans & flag:
            left = flag == MISSING_LEFT
            scan = _Scan(node, best, feature, left, missing_g * left, missing_h * left)
            if growth.extra_trees:
                _try_random_cut(growth, scan, run)
            else:
                _run_scan(growth, scan, run, growth.boxes[thread][:n_boxes])


@kernel
def _try_random_cut(growth: Growth, scan: _Scan, run: Longs) -> None:
    """Draw a threshold between the least and the greatest value (Geurts and others, 2006).

    If those are equal, all that can be tried is the present values against the missing.
    """
    least, greatest = np.float64(value_of(run[0])), np.float64(value_of(run[len(run) - 1]))
    cut, threshold = (0, -math.inf) if scan.default_left else (len(run), math.inf)
    if least < greatest:
        share = draw_threshold(growth.stream, scan.node.random_key, scan.feature)
        drawn = np.float64(np.float32(least + share * (greatest - least)))
        threshold = drawn if drawn > least else greatest
        cut = first_at_least(key_of(make_entry(threshold, 0)), run, 0, len(run))
    g, h = scan.g, scan.h
    for i in range(cut):
        row_g, row_h = cell_at(growth.placed_cells, row_of(run[i]))
        g, h = g + row_g, h + row_h
    if _try_cut(growth, scan, run, cut, (g, h)):
        scan.best.threshold = threshold


@loop_kernel
def _measure_boxes(cells: Floats, run: Longs, boxes_out: Records) -> tuple[int, int, int]:
    """Box each stretch that has a candidate. Return how many do, and the run's G and H."""
    # Gains grow with the root of the number of rows even by chance, so boxes may too.
    length = SHORTEST_STRETCH
    while length < _LONGEST_STRETCH and 2 * length * length < len(run):
        length *= 2
    n_boxes = g = h = stop = 0
    while stop < len(run):
        start, stop, box = stop, min(stop + length, len(run)), boxes_out[n_boxes]
        box.start, box.stop, box.g, box.h = start, stop, g, h
        least = most = g
        for i in range(start, stop):
            prefetch_row(cells, 2, run, i)
            row_g, row_h = cell_at(cells, row_of(run[i]))
            g, h = g + row_g, h + row_h
            least, most = min(least, g), max(most, g)
        box.least_g, box.most_g, box.most_h, box.ceiling = least, most, h, math.inf
        n_boxes += _is_gap(run, start - 1, stop)
    return n_boxes, g, h


@inline_kernel
def _is_gap(run: Longs, before: int, after: int) -> bool:
    """Whether the value changes between two entries. It does at either end of the run."""
    return before < 0 or after == len(run) or key_of(run[before]) != key_of(run[after])


@inline_kernel
def _run_scan(growth: Growth, scan: _Scan, run: Longs, boxes: Records) -> None:
    highest = 0
    if len(boxes) > 1:
        _find_ceilings(growth, scan, boxes)
        for i in range(1, len(boxes)):
            highest = i if boxes[i].ceiling > boxes[highest].ceiling else highest
    # The likeliest box goes first: it raises the bar for all the others.
    for step in range(len(boxes) if boxes[highest].ceiling >= _bar(scan) else 0):
        box = boxes[highest if step == 0 else step - (step <= highest)]
        if box.ceiling >= _bar(scan):
            _open_box(growth, scan, run, box)


@inline_kernel
def _bar(scan: _Scan) -> float:
    score, gain = scan.node.score, scan.best.gain
    return score + gain - _ROUNDING_ALLOWANCE * (abs(score) + gain)


@kernel
def _find_ceilings(growth: Growth, scan: _Scan, boxes: Records) -> None:
    """Score the corners that could reach the bar, with both sides kept heavy enough."""
    lightest = growth.rules.min_child_weight / growth.units[1] * (1 - _ROUNDING_ALLOWANCE)
    least_h = max(1, int(min(lightest, 2.0**62)))
    # With zero among the weights no score is negative, so rounding errors stay relative.
    bounds = (min(scan.node.lower, 0.0), max(scan.node.upper, 0.0))
    node, bar = scan.node, _bar(scan)
    for i in range(len(boxes)):
        box = boxes[i]
        low_g, high_g = scan.g + box.least_g, scan.g + box.most_g
        low_h, high_h = max(scan.h + box.h, least_h), min(scan.h + box.most_h, node.h - least_h)
        ceiling = NO_GAIN
        for corner in range(4 if low_h <= high_h else 0):
            g, h = high_g if corner & 1 else low_g, high_h if corner & 2 else low_h
            if _could_reach(growth, node, (g, h), bar):
                right = _best_score(growth, node.g - g, node.h - h, bounds)
                ceiling = max(ceiling, _best_score(growth, g, h, bounds) + right)
        box.ceiling = ceiling


@inline_kernel
def _best_score(growth: Growth, g: int, h: int, bounds: Bounds) -> float:
    sum_gradients, sum_hessians = real_sums(growth, g, h)
    weight = clip(leaf_weight(growth.rules, sum_gradients, sum_hessians), bounds[0], bounds[1])
    return structure_score(growth.rules, sum_gradients, sum_hessians, weight)


@inline_kernel
def _open_box(growth: Growth, scan: _Scan, run: Longs, box: Record) -> None:
    """Try the cut before each entry if missing values go left, else the cut after it.

    Each scan thus includes its own cut of all present values from all missing ones.
    """
    g, h, bar = scan.g + box.g, scan.h + box.h, _bar(scan)
    for i in range(box.start, box.stop):
        row_g, row_h = cell_at(growth.placed_cells, row_of(run[i]))
        g_after, h_after = g + row_g, h + row_h
        cut, left = (i, (g, h)) if scan.default_left else (i + 1, (g_after, h_after))
        if _is_gap(run, cut - 1, cut) and _could_reach(growth, scan.node, left, bar):
            _try_cut(growth, scan, run, cut, left)
            bar = _bar(scan)
        g, h = g_after, h_after


@inline_kernel
def _could_reach(growth: Growth, node: Record, left: tuple[int, int], bar: float) -> bool:
    """Test G²/(H + λ) of both sides, which bounds every constrained score, without dividing."""
    left_g, left_h = real_sums(growth, left[0], left[1])
    right_g, right_h = real_sums(growth, node.g - left[0], node.h - left[1])
    left_h += growth.rules.reg_lambda
    right_h += growth.rules.reg_lambda
    return left_g * left_g * right_h + right_g * right_g * left_h >= bar * left_h * right_h


@kernel
def _try_cut(growth: Growth, scan: _Scan, run: Longs, cut: int, left: tuple[int, int]) -> bool:
    """Make this cut the best if it is."""
    node, best = scan.node, scan.best
    n_left = cut + (node.n_rows - len(run)) * scan.default_left
    if not has_enough_rows(growth.rules, n_left, node.n_rows - n_left):
        return False
    gain = split_gain(
        growth.rules,
        real_sums(growth, left[0], left[1]),
        real_sums(growth, node.g - left[0], node.h - left[1]),
        node.score,
        (node.lower, node.upper),
        growth.directions[scan.feature],
    )
    turn = _DESCENDING_TURNS - cut if scan.default_left else cut
    if not beats(gain, scan.feature, turn, best):
        return False
    best.gain, best.feature, best.turn = gain, scan.feature, turn
    best.left_g, best.left_h = left
    best.default_left = scan.default_left
    below = value_of(run[cut - 1]) if cut > 0 else -math.inf
    above = value_of(run[cut]) if cut < len(run) else math.inf
    best.threshold = threshold_between(below, above)
    return True


@inline_kernel
def beats(gain: float, feature: int, turn: int, holder: Record) -> bool:
    """A total order on splits, so the winner does not depend on who is compared first."""
    if gain != holder.gain:
        return gain > holder.gain
    return feature < holder.feature or (feature == holder.feature and turn < holder.turn)


@kernel
def threshold_between(below: float, above: float) -> float:
    """Return a float32 t, midway if there is room, such that below < t ≤ above.

    With no value on one side, t is infinite: the split is then of present from missing values,
    and must stay so for values that training never saw.
    """
    middle = np.float32((np.float64(below) + np.float64(above)) / 2)
    return np.float64(middle) if middle > below or below == -math.inf else above
