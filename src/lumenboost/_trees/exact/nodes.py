"""The nodes of a tree while it grows, a level at a time."""

import math
from typing import NamedTuple

import numpy as np

from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.random import derive
from lumenboost._trees.column_sampling import ROOT_KEY, FeatureChoice, mark_open_features
from lumenboost._trees.constraints import Bounds, child_bounds
from lumenboost._trees.rules import (
    LARGEST_FLOAT,
    Rules,
    clip,
    leaf_value,
    leaf_weight,
    structure_score,
)
from lumenboost._types import Flags, Floats, Ints, Longs, Record, Records

NO_FEATURE = -1

SPLIT = np.dtype(
    [
        ("gain", np.float64),
        ("left_g", np.int64),  # fixed point, as are all integer sums here
        ("left_h", np.int64),
        ("turn", np.int64),  # of two equal gains on one feature, the earlier turn wins
        ("feature", np.int32),
        ("threshold", np.float32),
        ("default_left", np.bool_),
    ],
    align=True,
)

GROWING = np.dtype(
    [
        ("g", np.int64),
        ("h", np.int64),
        ("weight", np.float64),
        ("score", np.float64),
        ("lower", np.float64),  # the monotone bounds on the weights below this node
        ("upper", np.float64),
        ("random_key", np.int64),
        ("parent", np.int32),
        ("left", np.int32),  # the right child is the next node
        ("split", SPLIT),
    ],
    align=True,
)


class Problem(NamedTuple):
    """What one tree is fitted to, and under which rules."""

    cells: Longs  # g and h of row i are at 2i and 2i + 1
    g_unit: float
    h_unit: float
    rules: Rules
    directions: Ints  # of monotone constraints


@inline_kernel
def real_sums(problem: Problem, g: int, h: int) -> tuple[float, float]:
    return g * problem.g_unit, h * problem.h_unit


@kernel
def plant_root(problem: Problem, g: int, h: int, nodes: Records) -> None:
    _start_node(problem, nodes[0], g, h, (-math.inf, math.inf))
    nodes[0].parent, nodes[0].random_key = NO_CHILD, ROOT_KEY


@kernel
def _start_node(problem: Problem, node: Record, g: int, h: int, bounds: Bounds) -> None:
    sum_gradients, sum_hessians = real_sums(problem, g, h)
    node.g, node.h, node.left = g, h, NO_CHILD
    node.lower, node.upper = bounds
    node.weight = clip(leaf_weight(problem.rules, sum_gradients, sum_hessians), *bounds)
    node.score = structure_score(problem.rules, sum_gradients, sum_hessians, node.weight)


@inline_kernel
def beats(gain: float, feature: int, turn: int, holder: Record) -> bool:
    """A total order on splits, so the winner does not depend on who is compared first."""
    if gain != holder.gain:
        return gain > holder.gain
    return feature < holder.feature or (feature == holder.feature and turn < holder.turn)


@kernel
def split_level(problem: Problem, nodes: Records, first: int, best: Records) -> int:
    """Split the newest nodes, from `first` on, by `best[thread, slot]`. Return the node count."""
    n_nodes = first + best.shape[1]
    for slot in range(best.shape[1]):
        winner = 0
        for thread in range(1, len(best)):
            rival = best[thread, slot]
            if beats(rival.gain, rival.feature, rival.turn, best[winner, slot]):
                winner = thread
        if best[winner, slot].feature != NO_FEATURE:
            nodes[first + slot].split = best[winner, slot]
            _add_children(problem, nodes, first + slot, n_nodes)
            n_nodes += 2
    return n_nodes


@kernel
def _add_children(problem: Problem, nodes: Records, parent: int, first_child: int) -> None:
    node, left, right = nodes[parent], nodes[first_child], nodes[first_child + 1]
    split, bounds = node.split, (node.lower, node.upper)
    if split.threshold == math.inf:  # no threshold sends +inf left, so all present values go right
        split.threshold, split.default_left = -math.inf, True
        left, right = right, left
    _start_node(problem, left, split.left_g, split.left_h, bounds)
    _start_node(problem, right, node.g - split.left_g, node.h - split.left_h, bounds)
    direction = problem.directions[split.feature]
    left_bounds, right_bounds = child_bounds(bounds, direction, left.weight, right.weight)
    left.lower, left.upper = left_bounds
    right.lower, right.upper = right_bounds
    node.left = first_child
    for side in range(2):
        child = nodes[first_child + side]
        child.parent, child.random_key = parent, derive(node.random_key, side)


@kernel
def mark_level_features(
    choice: FeatureChoice, nodes: Records, first: int, path: Ints, scratch: Longs, open_out: Flags
) -> None:
    """Mark the features open to each node of a level. `path` is scratch, as long as the depth."""
    for slot in range(len(open_out)):
        ancestor = first + slot
        for step in range(len(path)):
            ancestor = nodes[ancestor].parent
            path[step] = nodes[ancestor].split.feature
        mark_open_features(choice, path, nodes[first + slot].random_key, scratch, open_out[slot])


def to_tree(problem: Problem, nodes: Records) -> Tree:
    values, weights = np.zeros((2, len(nodes), 1), np.float32)
    tree = Tree(np.zeros(len(nodes), NODE), values, weights, np.empty(0, np.int32))
    _copy_nodes(problem, nodes, tree.nodes, values, weights)
    return tree


@kernel
def _copy_nodes(
    problem: Problem, nodes: Records, nodes_out: Records, values_out: Floats, weights_out: Floats
) -> None:
    for i in range(len(nodes)):
        node, out = nodes[i], nodes_out[i]
        out.cover = min(node.h * problem.h_unit, LARGEST_FLOAT)
        weights_out[i, 0] = node.weight
        if node.left == NO_CHILD:
            out.left = out.right = NO_CHILD
            values_out[i, 0] = leaf_value(problem.rules, node.weight)
        else:
            out.left, out.right = node.left, node.left + 1
            out.feature, out.threshold = node.split.feature, node.split.threshold
            out.gain, out.default_left = (
                min(node.split.gain, LARGEST_FLOAT),
                node.split.default_left,
            )
