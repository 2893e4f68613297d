"""The second half of the decide step: which leaves are split next, and what their children are."""

import math

from lumenboost._runtime import kernel
from lumenboost._runtime.random import derive
from lumenboost._trees.column_sampling import ROOT_KEY
from lumenboost._trees.constraints import child_bounds, child_weights
from lumenboost._trees.heap import ITEM_MASK, pop, push, ranked
from lumenboost._trees.hist.histograms import add_job, release_slot
from lumenboost._trees.hist.search import job_member
from lumenboost._trees.hist.state import BEST_FIRST, DEPTH_FIRST, NONE, Growth, to_real
from lumenboost._trees.rules import is_worthwhile, leaf_weight, structure_score, to_single

_SLOTS_FOR_CHILDREN = 2


@kernel
def plant_root(growth: Growth) -> None:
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
def admit_searched_nodes(growth: Growth) -> None:
    """Put the nodes that have a worthwhile split on the frontier."""
    nodes = growth.nodes
    for member in range(2 * growth.histograms.n_jobs):
        node = job_member(growth, member)
        if node == NONE:
            continue
        gain = nodes.splits.records[node].gain
        is_admitted = is_worthwhile(growth.rules, gain)
        if is_admitted:
            # Of equal priorities, the lowest node comes first.
            priority = float(node) if growth.order == DEPTH_FIRST else 0.0
            entry = ranked(gain if growth.order == BEST_FIRST else priority, ITEM_MASK - node)
            push(nodes.frontier, nodes.frontier_size, entry)
            nodes.frontier_size += 1
        # When slots run low a node gives up its own, and both children are built from rows.
        if not is_admitted or growth.histograms.n_free < _SLOTS_FOR_CHILDREN:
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
    record.may_split = depth < growth.max_depth and is_heavy
    nodes.count += 1
