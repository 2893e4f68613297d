"""The second half of the decide step: which leaves are split next, and what their children are."""

import math

import numpy as np

from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._runtime import brief_kernel, kernel
from lumenboost._runtime.random import derive
from lumenboost._trees.constraints import child_bounds, child_weights
from lumenboost._trees.heap import ITEM_MASK, pop, push, ranked
from lumenboost._trees.hist.histogram import add_job, release_slot
from lumenboost._trees.hist.partition import directions_of_codes
from lumenboost._trees.hist.splitting import job_member
from lumenboost._trees.hist.state import (
    BEST_FIRST,
    DEPTH_FIRST,
    NONE,
    Growth,
    rows_of_node,
    to_real,
)
from lumenboost._trees.rules import (
    LARGEST_FLOAT,
    is_worthwhile,
    leaf_value,
    leaf_weight,
    structure_score,
    to_single,
)
from lumenboost._trees.sampling import ROOT_KEY
from lumenboost._types import Floats, Ints, Longs, Record, Records

_SLOTS_FOR_CHILDREN = 2


@kernel
def start_root(growth: Growth) -> None:
    """Start a tree, whose sums the caller has put in the first node."""
    nodes, histograms = growth.nodes, growth.histograms
    nodes.count = nodes.frontier_size = histograms.n_jobs = growth.batch_size = 0
    histograms.n_free = len(histograms.free_slots)
    for i in range(histograms.n_free):
        histograms.free_slots[i] = histograms.n_free - 1 - i
    for output in range(len(growth.units)):
        sums = to_real(growth, output, nodes.sums[0, output, 0], nodes.sums[0, output, 1])
        nodes.weights[0, output] = leaf_weight(growth.rules, sums[0], sums[1])
        nodes.bounds[0, output, 0], nodes.bounds[0, output, 1] = -math.inf, math.inf
    _add_node(growth, NONE, 0, ROOT_KEY)
    add_job(growth, 0, NONE)


@kernel
def push_searched_nodes(growth: Growth) -> None:
    """Put the nodes that have a worthwhile split on the frontier."""
    nodes = growth.nodes
    for member in range(2 * growth.histograms.n_jobs):
        node = job_member(growth, member)
        if node == NONE:
            continue
        gain = nodes.splits.records[node].gain
        is_pushed = is_worthwhile(growth.rules, gain)
        if is_pushed:
            # Of equal priorities, the lowest node comes first.
            priority = float(node) if growth.order == DEPTH_FIRST else 0.0
            entry = ranked(gain if growth.order == BEST_FIRST else priority, ITEM_MASK - node)
            push(nodes.frontier, nodes.frontier_size, entry)
            nodes.frontier_size += 1
        # When slots run low a node gives up its own, and both children are built from rows.
        if not is_pushed or growth.histograms.n_free < _SLOTS_FOR_CHILDREN:
            release_slot(growth, node)
    growth.histograms.n_jobs = 0


@kernel
def can_expand(growth: Growth) -> bool:
    return growth.nodes.frontier_size > 0 and _has_spare_leaves(growth)


@kernel
def expand_batch(growth: Growth) -> None:
    """Split frontier nodes, while there is room. Those whose children may split form the batch."""
    nodes, slots_promised = growth.nodes, 0
    growth.batch_size = 0
    while (
        can_expand(growth)
        and growth.batch_size < growth.batch_limit
        and nodes.count + 2 <= len(nodes.records)
        and slots_promised + _SLOTS_FOR_CHILDREN <= growth.histograms.n_free
    ):
        node = ITEM_MASK - (pop(nodes.frontier, nodes.frontier_size) & ITEM_MASK)
        nodes.frontier_size -= 1
        _make_children(growth, node)
        record = nodes.records[node]
        either_may_split = (
            nodes.records[record.left].may_split | nodes.records[record.left + 1].may_split
        )
        if either_may_split and _has_spare_leaves(growth):
            record.is_partitioned = True
            growth.batch[growth.batch_size] = node
            growth.batch_size += 1
            slots_promised += 1 + (record.slot == NONE)
        else:
            release_slot(growth, node)


@kernel
def _has_spare_leaves(growth: Growth) -> bool:
    return growth.nodes.count + 1 < 2 * growth.max_leaves


@kernel
def _make_children(growth: Growth, parent: int) -> None:
    nodes = growth.nodes
    sums, left = nodes.sums, nodes.count
    direction = growth.directions[nodes.splits.records[parent].feature]
    for output in range(len(growth.units)):
        for part in range(2):
            sums[left, output, part] = nodes.splits.left_sums[parent, output, part]
            sums[left + 1, output, part] = sums[parent, output, part] - sums[left, output, part]
        left_sums = to_real(growth, output, sums[left, output, 0], sums[left, output, 1])
        right_sums = to_real(growth, output, sums[left + 1, output, 0], sums[left + 1, output, 1])
        bounds = nodes.bounds[parent, output, 0], nodes.bounds[parent, output, 1]
        weights = child_weights(growth.rules, left_sums, right_sums, bounds, direction)
        narrowed = child_bounds(bounds, direction, weights[0], weights[1])
        for side in range(2):
            nodes.weights[left + side, output] = weights[side]
            nodes.bounds[left + side, output, 0] = narrowed[side][0]
            nodes.bounds[left + side, output, 1] = narrowed[side][1]
    record = nodes.records[parent]
    record.left = left
    for side in range(2):
        _add_node(growth, parent, record.depth + 1, derive(record.key, side))


@kernel
def _add_node(growth: Growth, parent: int, depth: int, key: int) -> None:
    """Complete the next node, whose sums and weights are in place."""
    nodes, node, n_outputs = growth.nodes, growth.nodes.count, len(growth.units)
    score = cover = 0.0
    for output in range(n_outputs):
        sums = to_real(growth, output, nodes.sums[node, output, 0], nodes.sums[node, output, 1])
        score += structure_score(growth.rules, sums[0], sums[1], nodes.weights[node, output])
        cover += sums[1]
    record = nodes.records[node]
    record.parent, record.left, record.depth, record.slot = parent, NONE, depth, NONE
    record.key, record.score, record.is_partitioned = key, to_single(score), False
    is_heavy = cover / n_outputs >= 2 * growth.rules.min_child_weight
    fewest = growth.rules.min_child_samples
    is_large = fewest <= 1 or rows_of_node(growth, node) >= 2 * fewest
    record.may_split = depth < growth.max_depth and is_heavy and is_large
    nodes.count += 1


# ---- From the nodes as they were grown to the model's `Tree` -------------------------------------

_NO_CATEGORIES = np.empty(0, np.int32)


def export_tree(growth: Growth) -> tuple[Tree, Longs]:
    """Return the tree, and which grown node each of its own is."""
    count, n_outputs = growth.nodes.count, len(growth.units)
    nodes, sources = np.zeros(count, NODE), np.empty(count, np.int64)
    values = np.empty((count, n_outputs), np.float32)
    base_weights = np.empty((count, n_outputs), np.float32)
    n_categories = _write_nodes(growth, sources, nodes, values, base_weights)
    if n_categories == 0:
        return Tree(nodes, values, base_weights, _NO_CATEGORIES), sources
    categories = np.empty(n_categories, np.int32)
    _write_categories(growth, sources, nodes, categories)
    return Tree(nodes, values, base_weights, categories), sources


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
