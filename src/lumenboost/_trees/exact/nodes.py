"""Starting, splitting and exporting the nodes of a growing tree."""

import math

import numpy as np

from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.random import derive
from lumenboost._trees.column_sampling import ROOT_KEY, FeatureChoice, mark_open_features
from lumenboost._trees.constraints import Bounds, child_bounds
from lumenboost._trees.exact.state import NO_FEATURE, Growth, real_sums
from lumenboost._trees.rules import (
    LARGEST_FLOAT,
    clip,
    leaf_value,
    leaf_weight,
    structure_score,
)
from lumenboost._types import Floats, Ints, Longs, Record, Records


@kernel
def plant_root(growth: Growth, g: int, h: int) -> None:
    root = growth.nodes[0]
    _start_node(growth, root, g, h, (-math.inf, math.inf))
    root.parent, root.random_key = NO_CHILD, ROOT_KEY
    growth.first, growth.stop = 0, 1


@kernel
def _start_node(growth: Growth, node: Record, g: int, h: int, bounds: Bounds) -> None:
    sum_gradients, sum_hessians = real_sums(growth, g, h)
    node.g, node.h, node.left = g, h, NO_CHILD
    node.lower, node.upper = bounds
    node.weight = clip(leaf_weight(growth.rules, sum_gradients, sum_hessians), *bounds)
    node.score = structure_score(growth.rules, sum_gradients, sum_hessians, node.weight)


@inline_kernel
def beats(gain: float, feature: int, turn: int, holder: Record) -> bool:
    """A total order on splits, so the winner does not depend on who is compared first."""
    if gain != holder.gain:
        return gain > holder.gain
    return feature < holder.feature or (feature == holder.feature and turn < holder.turn)


@kernel
def split_level(growth: Growth) -> int:
    """Split each node of the level by the best that any thread found. Return the node count."""
    n_nodes = growth.stop
    for slot in range(growth.stop - growth.first):
        winner = growth.best[0, slot]
        for thread in range(1, len(growth.best)):
            rival = growth.best[thread, slot]
            winner = rival if beats(rival.gain, rival.feature, rival.turn, winner) else winner
        if winner.feature != NO_FEATURE:
            growth.nodes[growth.first + slot].split = winner
            _add_children(growth, growth.first + slot, n_nodes)
            n_nodes += 2
    return n_nodes


@kernel
def _add_children(growth: Growth, parent: int, first_child: int) -> None:
    nodes = growth.nodes
    node, left, right = nodes[parent], nodes[first_child], nodes[first_child + 1]
    split, bounds = node.split, (node.lower, node.upper)
    if split.threshold == math.inf:  # no threshold sends +inf left, so all present values go right
        split.threshold, split.default_left = -math.inf, True
        left, right = right, left
    _start_node(growth, left, split.left_g, split.left_h, bounds)
    _start_node(growth, right, node.g - split.left_g, node.h - split.left_h, bounds)
    direction = growth.directions[split.feature]
    left_bounds, right_bounds = child_bounds(bounds, direction, left.weight, right.weight)
    left.lower, left.upper = left_bounds
    right.lower, right.upper = right_bounds
    node.left = first_child
    for side in range(2):
        child = nodes[first_child + side]
        child.parent, child.random_key = parent, derive(node.random_key, side)


@kernel
def mark_level_features(
    growth: Growth, choice: FeatureChoice, stream: int, path: Ints, scratch: Longs
) -> None:
    """Fill `growth.is_open`. `path` is scratch too, as long as the level is deep."""
    for slot in range(len(growth.is_open)):
        node = ancestor = growth.nodes[growth.first + slot]
        for step in range(len(path)):
            ancestor = growth.nodes[ancestor.parent]
            path[step] = ancestor.split.feature
        mark_open_features(choice, stream, path, node.random_key, scratch, growth.is_open[slot])


def to_tree(growth: Growth) -> Tree:
    values, weights = np.zeros((2, growth.stop, 1), np.float32)
    nodes = np.zeros(growth.stop, NODE)
    _copy_nodes(growth, nodes, values, weights)
    return Tree(nodes, values, weights, np.empty(0, np.int32))


@kernel
def _copy_nodes(
    growth: Growth, nodes_out: Records, values_out: Floats, weights_out: Floats
) -> None:
    for i in range(len(nodes_out)):
        node, out = growth.nodes[i], nodes_out[i]
        out.cover = min(node.h * growth.units[1], LARGEST_FLOAT)
        weights_out[i, 0] = node.weight
        if node.left == NO_CHILD:
            out.left = out.right = NO_CHILD
            values_out[i, 0] = leaf_value(growth.rules, node.weight)
        else:
            out.left, out.right = node.left, node.left + 1
            out.feature, out.threshold = node.split.feature, node.split.threshold
            out.gain = min(node.split.gain, LARGEST_FLOAT)
            out.default_left = node.split.default_left
