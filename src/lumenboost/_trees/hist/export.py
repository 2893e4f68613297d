"""From the nodes as they were grown to the model's `Tree`."""

import math

import numpy as np

from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._runtime import brief_kernel, kernel
from lumenboost._trees.hist.partition import directions_of_codes
from lumenboost._trees.hist.state import DEPTH_FIRST, NONE, Growth
from lumenboost._trees.rules import LARGEST_FLOAT, leaf_value
from lumenboost._types import Floats, Ints, Longs, Record, Records

_NO_CATEGORIES = np.empty(0, np.int32)


def export_tree(growth: Growth) -> Tree:
    count, n_outputs = growth.nodes.count, len(growth.units)
    nodes, sources = np.zeros(count, NODE), np.empty(count, np.int64)
    values = np.empty((count, n_outputs), np.float32)
    base_weights = np.empty((count, n_outputs), np.float32)
    n_categories = _write_nodes(growth, sources, nodes, values, base_weights)
    if n_categories == 0:
        return Tree(nodes, values, base_weights, _NO_CATEGORIES)
    categories = np.empty(n_categories, np.int32)
    _write_categories(growth, sources, nodes, categories)
    return Tree(nodes, values, base_weights, categories)


@brief_kernel
def _write_nodes(
    growth: Growth, sources_out: Longs, nodes_out: Records, values_out: Floats, weights_out: Floats
) -> int:
    """Write each node, and which grown one it is. Return the number of categories that go right."""
    grown = growth.nodes
    sources_out[0], next_pair, n_categories = 0, 1, 0
    for index in range(len(nodes_out)):
        source, node = sources_out[index], nodes_out[index]
        left, cover = grown.records[source].left, 0.0
        for output in range(len(growth.units)):
            cover += grown.sums[source, output, 1] * growth.units[output, 1]
            weight = grown.weights[source, output]
            value = leaf_value(growth.rules, weight)
            values_out[index, output] = value if left == NONE else 0
            weights_out[index, output] = value if left == NONE and index > 0 else weight
        node.cover = min(cover, LARGEST_FLOAT)
        if left == NONE:
            node.left = node.right = NO_CHILD
            continue
        # Whatever order grew it, a depthwise tree is numbered level by level.
        node.left = next_pair if growth.order == DEPTH_FIRST else left
        node.right = node.left + 1
        next_pair += 2
        is_mirrored = _write_split(growth, grown.splits.records[source], node)
        sources_out[node.left], sources_out[node.right] = left + is_mirrored, left + 1 - is_mirrored
        node.category_start = n_categories * (node.category_count > 0)
        n_categories += node.category_count
    return n_categories


@kernel
def _write_split(growth: Growth, split: Record, node_out: Record) -> bool:
    """Return whether the children must change places."""
    feature = growth.coding.features[split.feature]
    node_out.feature, node_out.default_left = split.feature, split.default_left
    node_out.gain = min(split.gain, LARGEST_FLOAT)
    if split.n_listed:
        n_listed = split.n_listed
        node_out.category_count = feature.n_bins - n_listed if split.listed_go_left else n_listed
        return False
    if 0 < split.first_right < feature.n_bins:
        node_out.threshold = growth.coding.edges[feature.first_edge + split.first_right]
        return False
    # Missing against present. No threshold is above every value, but −inf is below them all.
    node_out.threshold, node_out.default_left = -math.inf, True
    return split.first_right > 0


@brief_kernel
def _write_categories(growth: Growth, sources: Longs, nodes: Records, categories_out: Ints) -> None:
    for index in range(len(nodes)):
        position = nodes[index].category_start
        if nodes[index].category_count:
            is_right = directions_of_codes(growth, sources[index], 0)
            for code in range(growth.coding.features[nodes[index].feature].n_bins):
                if is_right[code]:
                    categories_out[position] = code
                    position += 1
