"""Splits for any number of outputs. With several, a leaf is a vector and gains add up over it."""

from lumenboost._runtime import kernel
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._trees.constraints import children_score
from lumenboost._trees.hist.numerical import scalar_gain
from lumenboost._trees.hist.state import Extras, Growth, Search, cells_of, to_real
from lumenboost._trees.rules import NO_GAIN, is_heavy_enough, to_single
from lumenboost._types import Longs


@kernel
def search_vector_thresholds(growth: Growth, extras: Extras, search: Search) -> None:
    """Try thresholds in the order of `search_thresholds`."""
    left, totals = extras.running_sums[search.thread, 0], growth.nodes.sums[search.node]
    n_bins = growth.coding.features[search.feature].n_bins
    best = growth.candidates.records[search.candidate]
    for default_left in range(2):
        for turn in range(n_bins):
            first_right = n_bins - 1 - turn if default_left else turn + 1
            has_changed, has_missing = turn == 0, False
            for output in range(len(left)):
                sums = cells_of(growth, search.node, search.feature, output)
                for part in range(2):
                    missing = totals[output, part] - sums[n_bins - 1, part]
                    below = sums[first_right - 1, part] if first_right else 0
                    has_changed |= left[output, part] != below + missing * default_left
                    has_missing |= missing != 0
                    left[output, part] = below + missing * default_left
            if default_left and not has_missing:
                return
            if has_changed and offer(growth, search, left, default_left > 0):
                best.first_right = first_right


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
    best.gain, best.feature = gain, search.feature
    best.default_left, best.n_listed = default_left, 0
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
        score += children_score(rules, left, right, bounds, growth.directions[search.feature])
        left_hessians += left[1]
        right_hessians += right[1]
    if not is_heavy_enough(rules, min(left_hessians, right_hessians) / len(left_sums)):
        return NO_GAIN
    return to_single(to_single(score) - nodes.records[node].score)
