"""The best threshold of a numerical feature: screen all of them at once, then judge a few.

Whatever the constraints, a split cannot score more than G_L² / (H_L + λ) + G_R² / (H_R + λ). That
bound is computed in vectors of float32, rounded upwards at every turn. Only thresholds whose bound
reaches the best gain so far are put to the exact rule, so the screen never changes the choice.
"""

import math

import numpy as np

from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._runtime.intrinsics import bits_float, float_bits
from lumenboost._trees.fixed_point import FixedPoint
from lumenboost._trees.hist.cells import cell_sum, load_cell, store_cell, store_shortened, wide_cell
from lumenboost._trees.hist.state import Growth, Screen, Search, cells_of, to_real
from lumenboost._trees.rules import Rules, split_gain
from lumenboost._types import Floats, Ints, Longs

_SCREEN_BITS = 31
_FEW_BINS = 6
_MARGIN = 2e-6  # covers a few roundings to float32, in the bound and in the exact rule
_LARGEST_TERM = 1e18
_SMALLEST_DIVISOR = 1e-18


def make_screen(rules: Rules, cells: FixedPoint) -> Screen:
    shifts = [max(bound.bit_length() - _SCREEN_BITS, 0) for bound in cells.magnitudes[0].tolist()]
    gradient_unit, hessian_unit = map(math.ldexp, cells.units[0].tolist(), shifts)
    return Screen(
        *shifts,
        1 - min(rules.reg_alpha / gradient_unit * (1 - _MARGIN), _LARGEST_TERM),
        min(max(rules.reg_lambda / hessian_unit, _SMALLEST_DIVISOR), _LARGEST_TERM),
        min(rules.min_child_weight / hessian_unit * (1 - _MARGIN) - 1, _LARGEST_TERM),
        gradient_unit**2 / hessian_unit,
    )


@inline_kernel
def is_promising(growth: Growth, search: Search) -> bool:
    """Screen a feature of few bins in scalars: for it, setting up the vectors is most of the cost."""
    cells, screen = cells_of(growth, search.node, search.feature, 0), growth.screen
    if len(cells) > _FEW_BINS:
        return True
    total = growth.nodes.sums[search.node, 0, 0], growth.nodes.sums[search.node, 0, 1]
    highest = np.float32(0)
    # Whichever way missing values go, the other side is a run of bins from one end.
    low = high = 0, 0
    for i in range(len(cells)):
        low = low[0] + cells[i, 0], low[1] + cells[i, 1]
        high = high[0] + cells[len(cells) - 1 - i, 0], high[1] + cells[len(cells) - 1 - i, 1]
        for side in (low, high):
            gradients, hessians = side[0] >> screen.gradient_shift, side[1] >> screen.hessian_shift
            bound = _bound_split(screen, gradients, hessians, total)
            highest = bound if bound > highest else highest
    return highest >= _bar(growth, search.node, growth.candidates.records[search.candidate].gain)


@loop_kernel
def search_thresholds(growth: Growth, search: Search) -> None:
    """Try missing values on the right, thresholds ascending; then on the left, descending."""
    cells, screen = cells_of(growth, search.node, search.feature, 0), growth.screen
    sums, coarse = growth.prefix_sums[search.thread], growth.coarse_sums[search.thread]
    total = growth.nodes.sums[search.node, 0, 0], growth.nodes.sums[search.node, 0, 1]
    bounds = growth.score_bounds[search.thread][: len(cells)]
    start = 0, 0
    for default_left in range(2):
        # Candidate i has bin i last on its left, or with missing values left, first on its right.
        _sum_prefixes(screen, cells, start, sums, coarse)
        highest = _bound_scores(screen, coarse[2 - 2 * default_left :], total, bounds)
        if highest >= _bar(growth, search.node, growth.candidates.records[search.candidate].gain):
            _judge(growth, search, sums[1 - default_left :], default_left, highest)
        start = total[0] - sums[len(cells), 0], total[1] - sums[len(cells), 1]
        if start[0] == 0 and start[1] == 0:
            break


@loop_kernel
def _sum_prefixes(
    screen: Screen, cells: Longs, start: tuple[int, int], sums_out: Longs, coarse_out: Ints
) -> None:
    """Write the sums below each bin and below the end, exactly and in the screen's units."""
    running, shifts = (
        wide_cell(start[0], start[1]),
        wide_cell(screen.gradient_shift, screen.hessian_shift),
    )
    store_cell(sums_out, 0, running)
    store_shortened(coarse_out, 0, running, shifts)
    for i in range(len(cells)):
        running = cell_sum(running, load_cell(cells, i))
        store_cell(sums_out, i + 1, running)
        store_shortened(coarse_out, i + 1, running, shifts)


@loop_kernel
def _bound_scores(screen: Screen, left: Ints, total: tuple[int, int], bounds_out: Floats) -> float:
    """Bound each candidate's score from above, and return the highest bound."""
    highest = np.int32(0)
    for i in range(len(bounds_out)):
        bounds_out[i] = bound = _bound_split(screen, left[2 * i], left[2 * i + 1], total)
        highest = max(highest, float_bits(bound))  # as integers, since that vectorises
    return bits_float(highest)


@inline_kernel
def _bound_split(
    screen: Screen, gradients: int, hessians: int, total: tuple[int, int]
) -> np.float32:
    """Take one side's sums in the screen's units, and the node's exact ones."""
    near_hessians = np.float32(np.int32(hessians))
    far_hessians = np.float32(np.int32((total[1] >> screen.hessian_shift) - hessians))
    far_gradients = np.float32(np.int32((total[0] >> screen.gradient_shift) - gradients))
    bound = _bound_score(screen, np.float32(np.int32(gradients)), near_hessians)
    bound += _bound_score(screen, far_gradients, far_hessians)
    least = np.float32(screen.least_hessian)
    return bound if (near_hessians >= least) & (far_hessians >= least) else np.float32(0)


@inline_kernel
def _bound_score(screen: Screen, gradients: np.float32, hessians: np.float32) -> np.float32:
    largest = _at_least_zero(abs(gradients) + np.float32(screen.gradient_slack))
    smallest = _at_least_zero(hessians - np.float32(1))
    return largest * largest / (smallest + np.float32(screen.penalty))


@inline_kernel
def _at_least_zero(value: np.float32) -> np.float32:
    return value if value > np.float32(0) else np.float32(0)


@inline_kernel
def _bar(growth: Growth, node: int, gain: float) -> float:
    """Return the bound below which a candidate can neither reach `gain` nor be worthwhile."""
    gain = max(gain, growth.rules.gain_floor, growth.rules.min_split_loss)
    score = growth.nodes.records[node].score
    return (gain + score - _MARGIN * (gain + abs(score))) / growth.screen.score_unit


@kernel
def _judge(
    growth: Growth,
    search: Search,
    left_sums: Longs,
    default_left: int,
    highest: float,
) -> None:
    cells = cells_of(growth, search.node, search.feature, 0)
    best, bounds = growth.candidates.records[search.candidate], growth.score_bounds[search.thread]
    # The candidate with the highest bound sets the bar. It must still wait its turn, for ties' sake.
    favourite = 0
    while bounds[favourite] != highest:
        favourite += 1
    left = left_sums[favourite, 0], left_sums[favourite, 1]
    bar = _bar(growth, search.node, max(best.gain, scalar_gain(growth, search, left)))
    for turn in range(len(cells)):
        i = len(cells) - 1 - turn if default_left else turn
        if bounds[i] >= bar and (cells[i, 0] != 0 or cells[i, 1] != 0):
            left = left_sums[i, 0], left_sums[i, 1]
            gain = scalar_gain(growth, search, left)
            if gain > best.gain:
                best.gain, best.feature, best.n_listed = gain, search.feature, 0
                best.first_right, best.default_left = i + 1 - default_left, default_left
                growth.candidates.left_sums[search.candidate, 0, 0] = left[0]
                growth.candidates.left_sums[search.candidate, 0, 1] = left[1]
                bar = max(bar, _bar(growth, search.node, gain))


@kernel
def scalar_gain(growth: Growth, search: Search, left: tuple[int, int]) -> float:
    nodes, node = growth.nodes, search.node
    return split_gain(
        growth.rules,
        to_real(growth, 0, left[0], left[1]),
        to_real(growth, 0, nodes.sums[node, 0, 0] - left[0], nodes.sums[node, 0, 1] - left[1]),
        nodes.records[node].score,
        (nodes.bounds[node, 0, 0], nodes.bounds[node, 0, 1]),
        growth.directions[search.feature],
    )
