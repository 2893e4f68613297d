"""Splits for any number of outputs. With several, a leaf is a vector and gains add up over it."""

from lumenboost._runtime import kernel
from lumenboost._runtime.intrinsics import copy_into, fill_zero
from lumenboost._trees.constraints import child_weights
from lumenboost._trees.hist.numerical import scalar_gain
from lumenboost._trees.hist.state import Extras, Growth, Search, cells_of, to_real
from lumenboost._trees.rules import NO_GAIN, is_heavy_enough, structure_score, to_single
from lumenboost._types import Longs


@kernel
def search_vector_thresholds(growth: Growth, extras: Extras, search: Search) -> None:
    """Try thresholds in the order of `search_thresholds`."""
    left, missing = extras.running_sums[search.thread, 0], extras.running_sums[search.thread, 1]
    n_bins = growth.coding.features[search.feature].n_bins
    best = growth.candidates.records[search.candidate]
    has_missing = sum_missing(growth, search, missing)
    fill_zero(left)
    for code in range(n_bins):
        if move_bin(growth, search, code, 1, left) and offer(growth, search, left, False):
            best.first_right = code + 1
    copy_into(left, growth.nodes.sums[search.node])
    for code in range(n_bins - 1 if has_missing else -1, -1, -1):
        if move_bin(growth, search, code, -1, left) and offer(growth, search, left, True):
            best.first_right = code


@kernel
def sum_missing(growth: Growth, search: Search, missing_out: Longs) -> bool:
    """Sum the node's rows that lack the feature, and return whether they weigh anything."""
    has_missing = False
    for output in range(len(missing_out)):
        cells = cells_of(growth, search.node, search.feature, output)
        for part in range(2):
            rest = growth.nodes.sums[search.node, output, part]
            for code in range(len(cells)):
                rest -= cells[code, part]
            missing_out[output, part] = rest
            has_missing |= rest != 0
    return has_missing


@kernel
def move_bin(growth: Growth, search: Search, code: int, sign: int, left_out: Longs) -> bool:
    """Add a bin to the left side, or with sign −1 take it away. Return whether it held anything."""
    held = 0
    for output in range(len(left_out)):
        cells = cells_of(growth, search.node, search.feature, output)
        left_out[output, 0] += sign * cells[code, 0]
        left_out[output, 1] += sign * cells[code, 1]
        held |= cells[code, 0] | cells[code, 1]
    return held != 0


@kernel
def offer(growth: Growth, search: Search, left: Longs, default_left: bool) -> bool:
    """Make this split the best if it is. The caller then says which bins go where."""
    if len(left) == 1:
        gain = scalar_gain(growth, search, (left[0, 0], left[0, 1]))
    else:
        gain = _vector_gain(growth, search, left)
    best = growth.candidates.records[search.candidate]
    if not gain > best.gain:
        return False
    best.gain, best.feature, best.default_left, best.n_listed = (
        gain,
        search.feature,
        default_left,
        0,
    )
    copy_into(growth.candidates.left_sums[search.candidate], left)
    return True


@kernel
def _vector_gain(growth: Growth, search: Search, left_sums: Longs) -> float:
    rules, nodes, node = growth.rules, growth.nodes, search.node
    score = left_hessians = right_hessians = 0.0
    for output in range(len(left_sums)):
        gradients, hessians, sums = left_sums[output, 0], left_sums[output, 1], nodes.sums[node]
        left = to_real(growth, output, gradients, hessians)
        right = to_real(growth, output, sums[output, 0] - gradients, sums[output, 1] - hessians)
        bounds = nodes.bounds[node, output, 0], nodes.bounds[node, output, 1]
        weights = child_weights(rules, left, right, bounds, growth.directions[search.feature])
        score += structure_score(rules, left[0], left[1], weights[0])
        score += structure_score(rules, right[0], right[1], weights[1])
        left_hessians += left[1]
        right_hessians += right[1]
    if not is_heavy_enough(rules, min(left_hessians, right_hessians) / len(left_sums)):
        return NO_GAIN
    return to_single(to_single(score) - nodes.records[node].score)
