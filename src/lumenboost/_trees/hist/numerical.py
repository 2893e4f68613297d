"""The best threshold of a numerical feature: screen all of them at once, then judge a few.

Whatever the constraints, a split cannot score more than G_L² / (H_L + λ) + G_R² / (H_R + λ). That
bound is computed in vectors of float32, rounded upwards at every turn. Only thresholds whose bound
reaches the best gain so far are put to the exact rule, so the screen never changes the choice.
"""

import math

import numpy as np

from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.intrinsics import bits_float, float_bits
from lumenboost._trees.fixed_point import FixedPoint
from lumenboost._trees.hist.cells import cell_sum, load_cell, store_cell
from lumenboost._trees.hist.state import Growth, Screen, Search, cells_of, to_real
from lumenboost._trees.rules import Rules, split_gain
from lumenboost._types import Floats, Longs

_SCREEN_BITS = 30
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


@kernel
def search_thresholds(growth: Growth, search: Search) -> None:
    """Try missing values on the right, thresholds ascending; then on the left, descending."""
    cells = cells_of(growth, search.node, search.feature, 0)
    n_bins, below = len(cells), growth.prefix_sums[search.thread]  # the sums below each bin
    running = load_cell(below, 0)
    for i in range(n_bins):
        running = cell_sum(running, load_cell(cells, i))
        store_cell(below, i + 1, running)
    total = growth.nodes.sums[search.node, 0, 0], growth.nodes.sums[search.node, 0, 1]
    missing = total[0] - below[n_bins, 0], total[1] - below[n_bins, 1]
    bounds = growth.score_bounds[search.thread][:n_bins]
    for default_left in range(1 + (missing[0] != 0 or missing[1] != 0)):
        # Candidate i has bin i as the last on its left, or with missing values the first on its right.
        left_sums = below[1 - default_left :]
        extra = missing[0] * default_left, missing[1] * default_left
        highest = _bound_scores(growth.screen, left_sums, extra, total, bounds)
        if highest >= _bar(growth, search.node, growth.candidates.records[search.candidate].gain):
            _judge(growth, search, left_sums, extra, default_left, highest)


@inline_kernel
def _bound_scores(
    screen: Screen,
    left_sums: Longs,
    extra: tuple[int, int],
    total: tuple[int, int],
    bounds_out: Floats,
) -> float:
    """Bound each candidate's score from above, and return the highest bound."""
    all_gradients = np.int32(total[0] >> screen.gradient_shift)
    all_hessians = np.int32(total[1] >> screen.hessian_shift)
    least = np.float32(screen.least_hessian)
    highest = np.int32(0)
    for i in range(len(bounds_out)):
        gradients = np.int32((left_sums[i, 0] + extra[0]) >> screen.gradient_shift)
        hessians = np.int32((left_sums[i, 1] + extra[1]) >> screen.hessian_shift)
        left_hessians = np.float32(hessians)
        right_hessians = np.float32(np.int32(all_hessians - hessians))
        bound = _bound_score(screen, np.float32(gradients), left_hessians)
        bound += _bound_score(
            screen, np.float32(np.int32(all_gradients - gradients)), right_hessians
        )
        bound = bound if (left_hessians >= least) & (right_hessians >= least) else np.float32(0)
        bounds_out[i] = bound
        highest = max(highest, float_bits(bound))  # as integers, since that vectorises
    return bits_float(highest)


@inline_kernel
def _bound_score(screen: Screen, gradients: np.float32, hessians: np.float32) -> np.float32:
    zero, one = np.float32(0), np.float32(1)
    largest = abs(gradients) + np.float32(screen.gradient_slack)
    largest = largest if largest > zero else zero
    smallest = hessians - one
    smallest = smallest if smallest > zero else zero
    return largest * largest / (smallest + np.float32(screen.penalty))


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
    extra: tuple[int, int],
    default_left: int,
    highest: float,
) -> None:
    cells = cells_of(growth, search.node, search.feature, 0)
    best, bounds = growth.candidates.records[search.candidate], growth.score_bounds[search.thread]
    # The candidate with the highest bound sets the bar. It must still wait its turn, for ties' sake.
    favourite = 0
    while bounds[favourite] != highest:
        favourite += 1
    left = left_sums[favourite, 0] + extra[0], left_sums[favourite, 1] + extra[1]
    bar = _bar(growth, search.node, max(best.gain, scalar_gain(growth, search, left)))
    for turn in range(len(cells)):
        i = len(cells) - 1 - turn if default_left else turn
        if bounds[i] >= bar and (cells[i, 0] != 0 or cells[i, 1] != 0):
            left = left_sums[i, 0] + extra[0], left_sums[i, 1] + extra[1]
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
