"""The best split of one node on one feature, from the node's entries in ascending order.

cut      the first `cut` entries go left. Only a cut between two different values is a candidate.
scan     the cuts with missing values going right (ascending), or left (descending).
stretch  `_STRETCH` consecutive cuts.
box      a rectangle that holds the left side's (G, H) for every cut of a stretch.
bar      the least S(left) + S(right) that could still equal the node's best gain so far.

A structure score is a maximum, over weights, of functions linear in (G, H), so it is convex, and
no cut can score more than the best corner of its box. One pass of integer additions finds the
boxes; only the few that reach the bar are opened. What is skipped could not have won, so the
result is that of trying every cut.
"""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._runtime import inline_kernel, kernel
from lumenboost._trees.constraints import Bounds
from lumenboost._trees.exact.columns import key_of, prefetch_row, row_of, value_of
from lumenboost._trees.exact.directions import MISSING_LEFT, MISSING_RIGHT
from lumenboost._trees.exact.nodes import Problem, beats, real_sums
from lumenboost._trees.rules import NO_GAIN, clip, leaf_weight, split_gain, structure_score
from lumenboost._types import Doubles, Longs, Record

_STRETCH = 32
# The rules round to 24 bits a few times; this is 16 such roundings.
_ROUNDING_ALLOWANCE = 2.0**-20
_DESCENDING_TURNS = 1 << 40


class Boxes(NamedTuple):
    """Scratch, with an item for each stretch. Sums are over the entries alone."""

    g_before: Longs  # with one more item, the sum of all entries
    h_before: Longs
    least_g: Longs
    most_g: Longs
    ceilings: Doubles


def boxes_scratch(n_threads: int, n_entries: int) -> Longs:
    return np.empty((n_threads, len(Boxes._fields), n_entries // _STRETCH + 2), np.int64)


@inline_kernel
def boxes_in(scratch: Longs) -> Boxes:
    return Boxes(scratch[0], scratch[1], scratch[2], scratch[3], scratch[4].view(np.float64))


class _Scan(NamedTuple):
    feature: int
    default_left: bool
    g_start: int  # what is on the left before any entry is
    h_start: int


@kernel
def find_split(
    problem: Problem,
    node: Record,
    feature: int,
    scans: int,
    entries: Longs,
    boxes: Boxes,
    best: Record,
) -> None:
    """Replace `best` if a split on this feature beats it."""
    n_stretches = _measure_boxes(problem.cells, entries, boxes)
    missing_g = node.g - boxes.g_before[n_stretches]
    missing_h = node.h - boxes.h_before[n_stretches]
    if scans & MISSING_RIGHT and missing_g == 0 and missing_h == 0:
        scans = MISSING_RIGHT  # the other scan would find the same gains, and lose the ties
    for flag in range(MISSING_RIGHT, MISSING_LEFT + 1):
        if scans & flag:
            left = flag == MISSING_LEFT
            scan = _Scan(feature, left, missing_g * left, missing_h * left)
            _run_scan(problem, node, scan, entries, boxes, n_stretches, best)


@kernel
def _measure_boxes(cells: Longs, entries: Longs, boxes_out: Boxes) -> int:
    n_stretches = (len(entries) + _STRETCH - 1) // _STRETCH
    g = h = 0
    for stretch in range(n_stretches):
        boxes_out.g_before[stretch], boxes_out.h_before[stretch] = g, h
        least = most = g
        for i in range(stretch * _STRETCH, min((stretch + 1) * _STRETCH, len(entries))):
            prefetch_row(cells, 2, entries, i)
            row = row_of(entries[i])
            g += cells[2 * row]
            h += cells[2 * row + 1]
            least, most = min(least, g), max(most, g)
        boxes_out.least_g[stretch], boxes_out.most_g[stretch] = least, most
    boxes_out.g_before[n_stretches], boxes_out.h_before[n_stretches] = g, h
    return n_stretches


@kernel
def _run_scan(
    problem: Problem,
    node: Record,
    scan: _Scan,
    entries: Longs,
    boxes: Boxes,
    n_stretches: int,
    best: Record,
) -> None:
    highest = 0
    if n_stretches > 1:
        _find_ceilings(problem, node, scan, boxes, n_stretches)
        for stretch in range(1, n_stretches):
            if boxes.ceilings[stretch] > boxes.ceilings[highest]:
                highest = stretch
    else:
        boxes.ceilings[0] = math.inf
    # The likeliest stretch goes first: it raises the bar for all the others.
    bar = _bar(node, best)
    if boxes.ceilings[highest] >= bar:
        for step in range(n_stretches):
            stretch = highest if step == 0 else step - (step <= highest)
            if boxes.ceilings[stretch] >= bar:
                _try_stretch(problem, node, scan, entries, boxes, stretch, best)
                bar = _bar(node, best)


@inline_kernel
def _bar(node: Record, best: Record) -> float:
    return node.score + best.gain - _ROUNDING_ALLOWANCE * (abs(node.score) + best.gain)


@kernel
def _find_ceilings(
    problem: Problem, node: Record, scan: _Scan, boxes: Boxes, n_stretches: int
) -> None:
    """Score the corners of each box, cut down to the sides that are heavy enough."""
    lightest = problem.rules.min_child_weight / problem.h_unit * (1 - _ROUNDING_ALLOWANCE)
    least_h = max(1, int(min(lightest, 2.0**62)))
    # With zero among the weights no score is negative, so rounding errors stay relative.
    bounds = (min(node.lower, 0.0), max(node.upper, 0.0))
    total = (node.g, node.h)
    for stretch in range(n_stretches):
        low_g = scan.g_start + boxes.least_g[stretch]
        high_g = scan.g_start + boxes.most_g[stretch]
        low_h = max(scan.h_start + boxes.h_before[stretch], least_h)
        high_h = min(scan.h_start + boxes.h_before[stretch + 1], total[1] - least_h)
        ceiling = max(
            max(
                _corner(problem, total, low_g, low_h, bounds),
                _corner(problem, total, low_g, high_h, bounds),
            ),
            max(
                _corner(problem, total, high_g, low_h, bounds),
                _corner(problem, total, high_g, high_h, bounds),
            ),
        )
        boxes.ceilings[stretch] = ceiling if low_h <= high_h else NO_GAIN


@inline_kernel
def _corner(problem: Problem, total: tuple[int, int], g: int, h: int, bounds: Bounds) -> float:
    left = _best_score(problem, g, h, bounds)
    return left + _best_score(problem, total[0] - g, total[1] - h, bounds)


@inline_kernel
def _best_score(problem: Problem, g: int, h: int, bounds: Bounds) -> float:
    sum_gradients, sum_hessians = real_sums(problem, g, h)
    weight = clip(leaf_weight(problem.rules, sum_gradients, sum_hessians), bounds[0], bounds[1])
    return structure_score(problem.rules, sum_gradients, sum_hessians, weight)


@kernel
def _try_stretch(
    problem: Problem,
    node: Record,
    scan: _Scan,
    entries: Longs,
    boxes: Boxes,
    stretch: int,
    best: Record,
) -> None:
    """Try the cut before each entry if missing values go left, else the cut after it.

    Each scan thus includes its own cut of all present values from all missing ones.
    """
    g, h = scan.g_start + boxes.g_before[stretch], scan.h_start + boxes.h_before[stretch]
    bar = _bar(node, best)
    for i in range(stretch * _STRETCH, min((stretch + 1) * _STRETCH, len(entries))):
        row = row_of(entries[i])
        g_after, h_after = g + problem.cells[2 * row], h + problem.cells[2 * row + 1]
        cut, left_g, left_h = (i, g, h) if scan.default_left else (i + 1, g_after, h_after)
        if _could_reach(problem, node, left_g, left_h, bar) and _is_gap(entries, cut):
            _try_cut(problem, node, scan, entries, cut, (left_g, left_h), best)
            bar = _bar(node, best)
        g, h = g_after, h_after


@inline_kernel
def _could_reach(problem: Problem, node: Record, g: int, h: int, bar: float) -> bool:
    """Test G²/(H + λ) of both sides, which bounds every constrained score, without dividing."""
    left_g, left_h = real_sums(problem, g, h)
    right_g, right_h = real_sums(problem, node.g - g, node.h - h)
    left_h += problem.rules.reg_lambda
    right_h += problem.rules.reg_lambda
    return left_g * left_g * right_h + right_g * right_g * left_h >= bar * left_h * right_h


@inline_kernel
def _is_gap(entries: Longs, cut: int) -> bool:
    return cut == 0 or cut == len(entries) or key_of(entries[cut - 1]) != key_of(entries[cut])


@kernel
def _try_cut(
    problem: Problem,
    node: Record,
    scan: _Scan,
    entries: Longs,
    cut: int,
    left: tuple[int, int],
    best: Record,
) -> None:
    gain = split_gain(
        problem.rules,
        real_sums(problem, left[0], left[1]),
        real_sums(problem, node.g - left[0], node.h - left[1]),
        node.score,
        (node.lower, node.upper),
        problem.directions[scan.feature],
    )
    turn = _DESCENDING_TURNS - cut if scan.default_left else cut
    if beats(gain, scan.feature, turn, best):
        best.gain, best.feature, best.turn = gain, scan.feature, turn
        best.left_g, best.left_h = left
        best.default_left = scan.default_left
        below = value_of(entries[cut - 1]) if cut > 0 else -math.inf
        above = value_of(entries[cut]) if cut < len(entries) else math.inf
        best.threshold = threshold_between(below, above)


@kernel
def threshold_between(below: float, above: float) -> float:
    """Return a float32 t, midway if there is room, such that below < t ≤ above.

    With no value on one side, t is infinite: the split is then of present from missing values,
    and must stay so for values that training never saw.
    """
    middle = np.float32((np.float64(below) + np.float64(above)) / 2)
    return float(middle) if middle > below or below == -math.inf else above
