"""The best threshold of a numerical feature: screen all of them at once, then judge a few.

Whatever the constraints, a split cannot score more than G_L² / (H_L + λ) + G_R² / (H_R + λ). That
bound is computed in vectors of float32, rounded upwards at every turn. Only thresholds whose bound
reaches the best gain so far are put to the exact rule, so the screen never changes the choice.
"""

import math

import numpy as np

from lumenboost._runtime import inline_kernel, kernel, loop_kernel
from lumenboost._runtime.intrinsics import bits_float, float_bits, trailing_zeros
from lumenboost._runtime.vectors import LANES, bits_at_least, load
from lumenboost._trees.fixed_point import FixedPoint
from lumenboost._trees.hist.cells import shorten_eight
from lumenboost._trees.hist.state import Growth, Screen, Search, cells_of, to_real
from lumenboost._trees.rules import Rules, split_gain
from lumenboost._types import Floats, Ints, Longs

Sums = tuple[int, int]  # G and H, in fixed point
CoarseSums = tuple[np.int32, np.int32]  # the same, in the screen's units

_SCREEN_BITS = 31
_ERROR = 2  # units by which a side's coarse sum can be off
_MARGIN = 2e-6  # covers a few roundings to float32, in the bound and in the exact rule
_LARGEST_TERM = 1e18
_SMALLEST_DIVISOR = 1e-18


def make_screen(rules: Rules, cells: FixedPoint) -> Screen:
    shifts = [max(bound.bit_length() - _SCREEN_BITS, 0) for bound in cells.magnitudes[0].tolist()]
    gradient_unit, hessian_unit = map(math.ldexp, cells.units[0].tolist(), shifts)
    return Screen(
        shifts[0],
        shifts[1],
        _ERROR - min(rules.reg_alpha / gradient_unit * (1 - _MARGIN), _LARGEST_TERM),
        min(max(rules.reg_lambda / hessian_unit, _SMALLEST_DIVISOR), _LARGEST_TERM),
        min(rules.min_child_weight / hessian_unit * (1 - _MARGIN) - _ERROR, _LARGEST_TERM),
        gradient_unit**2 / hessian_unit,
    )


@loop_kernel
def search_thresholds(growth: Growth, search: Search) -> None:
    """Try missing values on the right, thresholds ascending; then on the left, descending."""
    sums, screen = cells_of(growth, search.node, search.feature, 0), growth.screen
    total = growth.nodes.sums[search.node, 0, 0], growth.nodes.sums[search.node, 0, 1]
    missing = total[0] - sums[len(sums) - 1, 0], total[1] - sums[len(sums) - 1, 1]
    coarse, bounds = growth.coarse_sums[search.thread], growth.score_bounds[search.thread]
    n_padded = coarsen(screen, sums, coarse[0], coarse[1])
    for default_left in range(1 + (missing[0] != 0 or missing[1] != 0)):
        extra = missing[0] * default_left, missing[1] * default_left
        highest = bound_scores(screen, coarse, extra, total, bounds[:n_padded])
        if highest >= bar_for(
            growth, search.node, growth.candidates.records[search.candidate].gain
        ):
            _judge(growth, search, extra, default_left, highest)
        if default_left and growth.directions[search.feature]:
            # The mirror image of the last ascending split, which the constraint may have barred.
            _offer(growth, search, 0, True, missing)


@loop_kernel
def coarsen(screen: Screen, sums: Longs, gradients_out: Ints, hessians_out: Ints) -> int:
    """Write sums in the screen's units, repeating the last to fill a vector. Return how many."""
    n_whole, n_padded = len(sums) & -8, (len(sums) + 7) & -8
    shifts = screen.gradient_shift, screen.hessian_shift
    for i in range(0, n_whole, 8):
        shorten_eight(sums, i, shifts, gradients_out, hessians_out)
    for i in range(n_whole, n_padded):
        gradients_out[i] = sums[min(i, len(sums) - 1), 0] >> shifts[0]
        hessians_out[i] = sums[min(i, len(sums) - 1), 1] >> shifts[1]
    return n_padded


@loop_kernel
def bound_scores(
    screen: Screen, coarse: Ints, extra: Sums, total: Sums, bounds_out: Floats
) -> float:
    """Bound the score of each split after a bin, with `extra` on its left. Return the highest."""
    near, whole = _coarse(screen, extra), _coarse(screen, total)
    highest = np.int32(0)
    for i in range(len(bounds_out)):
        side = np.int32(coarse[0, i] + near[0]), np.int32(coarse[1, i] + near[1])
        bounds_out[i] = bound = _bound_split(screen, side, whole)
        highest = max(highest, float_bits(bound))  # as integers, since that vectorises
    return bits_float(highest)


@inline_kernel
def _coarse(screen: Screen, sums: Sums) -> CoarseSums:
    return np.int32(sums[0] >> screen.gradient_shift), np.int32(sums[1] >> screen.hessian_shift)


@inline_kernel
def _bound_split(screen: Screen, side: CoarseSums, whole: CoarseSums) -> np.float32:
    near = np.float32(side[0]), np.float32(side[1])
    far = np.float32(np.int32(whole[0] - side[0])), np.float32(np.int32(whole[1] - side[1]))
    bound = _bound_score(screen, near[0], near[1]) + _bound_score(screen, far[0], far[1])
    lighter = near[1] if near[1] < far[1] else far[1]
    return bound if lighter >= np.float32(screen.least_hessian) else np.float32(0)


@inline_kernel
def _bound_score(screen: Screen, gradients: np.float32, hessians: np.float32) -> np.float32:
    largest = _larger(abs(gradients) + np.float32(screen.gradient_slack), np.float32(0))
    divisor = _larger(hessians + np.float32(screen.penalty - _ERROR), np.float32(screen.penalty))
    return largest * largest / divisor


@inline_kernel
def _larger(first: np.float32, second: np.float32) -> np.float32:
    """Unlike `max`, this is one instruction."""
    return first if first > second else second


@inline_kernel
def bar_for(growth: Growth, node: int, gain: float) -> float:
    """Return the bound below which a candidate can neither reach `gain` nor be worthwhile."""
    gain = max(gain, growth.rules.gain_floor, growth.rules.min_split_loss)
    score = growth.nodes.records[node].score
    return (gain + score - _MARGIN * (gain + abs(score))) / growth.screen.score_unit


@loop_kernel
def _judge(growth: Growth, search: Search, extra: Sums, default_left: int, highest: float) -> None:
    sums = cells_of(growth, search.node, search.feature, 0)
    bounds, n_groups = growth.score_bounds[search.thread], (len(sums) + LANES - 1) // LANES
    # The split with the highest bound sets the bar. It must still wait its turn, for ties' sake.
    first = 0
    while not bits_at_least(load(bounds, first), highest):
        first += LANES
    favourite = first + trailing_zeros(bits_at_least(load(bounds, first), highest))
    left = sums[favourite, 0] + extra[0], sums[favourite, 1] + extra[1]
    best = growth.candidates.records[search.candidate]
    bar = bar_for(growth, search.node, max(best.gain, scalar_gain(growth, search, left)))
    for turn in range(n_groups):
        first = LANES * (n_groups - 1 - turn if default_left else turn)
        if not bits_at_least(load(bounds, first), bar):
            continue
        stop = min(first + LANES, len(sums))
        for step in range(stop - first):
            i = stop - 1 - step if default_left else first + step
            # Past an empty bin, the split is the one just tried.
            tried = i + 1 if default_left else i - 1
            if bounds[i] < bar or (0 <= tried < len(sums) and _are_equal(sums, i, tried)):
                continue
            left = sums[i, 0] + extra[0], sums[i, 1] + extra[1]
            _offer(growth, search, i + 1, default_left > 0, left)
            bar = max(bar, bar_for(growth, search.node, best.gain))


@inline_kernel
def _are_equal(sums: Longs, first: int, second: int) -> bool:
    return sums[first, 0] == sums[second, 0] and sums[first, 1] == sums[second, 1]


@kernel
def _offer(
    growth: Growth, search: Search, first_right: int, default_left: bool, left: Sums
) -> None:
    best, gain = growth.candidates.records[search.candidate], scalar_gain(growth, search, left)
    if gain > best.gain:
        best.gain, best.feature, best.n_listed = gain, search.feature, 0
        best.first_right, best.default_left = first_right, default_left
        growth.candidates.left_sums[search.candidate, 0, 0] = left[0]
        growth.candidates.left_sums[search.candidate, 0, 1] = left[1]


@kernel
def scalar_gain(growth: Growth, search: Search, left: Sums) -> float:
    nodes, node = growth.nodes, search.node
    return split_gain(
        growth.rules,
        to_real(growth, 0, left[0], left[1]),
        to_real(growth, 0, nodes.sums[node, 0, 0] - left[0], nodes.sums[node, 0, 1] - left[1]),
        nodes.records[node].score,
        (nodes.bounds[node, 0, 0], nodes.bounds[node, 0, 1]),
        growth.directions[search.feature],
    )
