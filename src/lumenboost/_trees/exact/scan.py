"""The best split of one node on one feature, from the node's run of entries.

    cut      the first `cut` entries go left. A candidate, unless it parts equal values.
    scan     the cuts with missing values going right (ascending), or left (descending)
    stretch  some consecutive entries, and the cuts beside them
    box      a rectangle that holds the left side's (G, H) for every cut of a stretch
    bar      the least S(left) + S(right) that could still equal the node's best gain so far

A structure score is a maximum, over weights, of functions linear in (G, H), so it is convex, and
no cut can score more than the best corner of its box. One pass of integer additions finds the
boxes; only the few that reach the bar are opened. What is skipped could not have won, so the
result is that of trying every cut.
"""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._data.sorted_columns import key_of, prefetch_row, row_of, value_of
from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._trees.constraints import Bounds
from lumenboost._trees.exact.directions import MISSING_LEFT, MISSING_RIGHT
from lumenboost._trees.exact.nodes import beats
from lumenboost._trees.exact.places import cell_at
from lumenboost._trees.exact.state import SHORTEST_STRETCH, Growth, real_sums
from lumenboost._trees.rules import NO_GAIN, clip, leaf_weight, split_gain, structure_score
from lumenboost._types import Floats, Longs, Record, Records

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
def find_split(growth: Growth, thread: int, slot: int, feature: int, run: Longs) -> None:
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
            _run_scan(growth, scan, run, growth.boxes[thread][:n_boxes])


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
def _try_cut(growth: Growth, scan: _Scan, run: Longs, cut: int, left: tuple[int, int]) -> None:
    node, best = scan.node, scan.best
    gain = split_gain(
        growth.rules,
        real_sums(growth, left[0], left[1]),
        real_sums(growth, node.g - left[0], node.h - left[1]),
        node.score,
        (node.lower, node.upper),
        growth.directions[scan.feature],
    )
    turn = _DESCENDING_TURNS - cut if scan.default_left else cut
    if beats(gain, scan.feature, turn, best):
        best.gain, best.feature, best.turn = gain, scan.feature, turn
        best.left_g, best.left_h = left
        best.default_left = scan.default_left
        below = value_of(run[cut - 1]) if cut > 0 else -math.inf
        above = value_of(run[cut]) if cut < len(run) else math.inf
        best.threshold = threshold_between(below, above)


@kernel
def threshold_between(below: float, above: float) -> float:
    """Return a float32 t, midway if there is room, such that below < t ≤ above.

    With no value on one side, t is infinite: the split is then of present from missing values,
    and must stay so for values that training never saw.
    """
    middle = np.float32((np.float64(below) + np.float64(above)) / 2)
    return np.float64(middle) if middle > below or below == -math.inf else above
