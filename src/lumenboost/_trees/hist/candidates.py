"""The exact rule for one split candidate, which is given by the sums on its left."""

from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.intrinsics import copy_into
from lumenboost._trees.constraints import children_score
from lumenboost._trees.fixed_point import rows_in
from lumenboost._trees.hist.state import Extras, Growth, Search, rows_of_node, to_real
from lumenboost._trees.rules import NO_GAIN, has_enough_rows, is_heavy_enough, split_gain, to_single
from lumenboost._trees.sampling import draw_threshold
from lumenboost._types import Longs

Sums = tuple[int, int]  # G and H, in fixed point


@kernel
def draw_candidate(growth: Growth, extras: Extras, search: Search, n_candidates: int) -> int:
    """Return the only one that `extra_trees` tries."""
    key = growth.nodes.records[search.node].key
    return int(draw_threshold(extras.stream, key, search.feature) * n_candidates)


@kernel
def try_candidate(growth: Growth, search: Search, left: Longs, default_left: bool) -> bool:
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
def scalar_gain(growth: Growth, search: Search, left: Sums) -> float:
    nodes, node = growth.nodes, search.node
    if not _has_enough_rows(growth, node, left):
        return NO_GAIN
    return split_gain(
        growth.rules,
        to_real(growth, 0, left[0], left[1]),
        to_real(growth, 0, nodes.sums[node, 0, 0] - left[0], nodes.sums[node, 0, 1] - left[1]),
        nodes.records[node].score,
        (nodes.bounds[node, 0, 0], nodes.bounds[node, 0, 1]),
        growth.directions[search.feature],
    )


@kernel
def _vector_gain(growth: Growth, search: Search, left_sums: Longs) -> float:
    """With several outputs, a leaf is a vector and gains add up over it."""
    rules, nodes, node = growth.rules, growth.nodes, search.node
    if not _has_enough_rows(growth, node, (left_sums[0, 0], left_sums[0, 1])):
        return NO_GAIN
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


@inline_kernel
def _has_enough_rows(growth: Growth, node: int, left: Sums) -> bool:
    if growth.rules.min_child_samples <= 1:
        return True
    n_left = rows_in(left[0], left[1], growth.rows_per_hessian)
    return has_enough_rows(growth.rules, n_left, rows_of_node(growth, node) - n_left)
