"""Passes over a finished tree: pruning it, and summing G and H in its nodes on any data."""

import numpy as np

from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._params import Params
from lumenboost._runtime import kernel
from lumenboost._runtime.communicator import current_communicator
from lumenboost._trees.fixed_point import Quantizer
from lumenboost._trees.rules import Rules, leaf_value, make_rules
from lumenboost._trees.sampling import RowSample
from lumenboost._types import Doubles, Floats, Ints, Longs, Records


def prune(tree: Tree, params: Params) -> tuple[Tree, Ints]:
    """Return the pruned tree, and each node's *heir*: the node that has taken over its rows.

    A split above two leaves goes if its gain is below gamma or it lies deeper than max_depth
    allows. So a weak split stays if it leads to a strong one. Removed nodes keep their ids.
    """
    pruned = tree._replace(nodes=tree.nodes.copy(), values=tree.values.copy())
    order, depths = top_down(tree.nodes)
    heirs = np.arange(len(tree.nodes), dtype=np.int32)
    _collapse(make_rules(params), params.max_depth or len(order), order, depths, pruned, heirs)
    return pruned, heirs


@kernel
def _collapse(
    rules: Rules, max_depth: int, order: Ints, depths: Ints, tree: Tree, heirs_out: Ints
) -> None:
    nodes = tree.nodes
    for position in range(len(order) - 1, -1, -1):
        parent = order[position]
        node = nodes[parent]
        if node.left == NO_CHILD or max(nodes[node.left].left, nodes[node.right].left) != NO_CHILD:
            continue
        if node.gain < rules.min_split_loss or depths[parent] >= max_depth:
            nodes[node.left].pruned = nodes[node.right].pruned = True
            heirs_out[node.left] = heirs_out[node.right] = parent
            for output in range(tree.values.shape[1]):
                tree.values[parent, output] = leaf_value(rules, tree.base_weights[parent, output])
            node.left = node.right = NO_CHILD
            node.category_count = 0
    for descendant in order:
        heirs_out[descendant] = heirs_out[heirs_out[descendant]]


def node_sums(
    tree: Tree, leaves: Ints, gradients: Floats, hessians: Floats, n_threads: int
) -> Doubles:
    """Return [n_nodes, leaf_size, 2] over all workers' rows, given the leaf of each row."""
    every_row = RowSample(gradients, hessians, np.empty(0, np.bool_))
    fixed = Quantizer(len(leaves), len(gradients), n_threads).quantize(every_row)
    sums = np.zeros((len(tree.nodes), len(gradients), 2), np.int64)
    _add_up(tree.nodes, top_down(tree.nodes)[0], leaves, fixed.wide, sums)
    current_communicator().allreduce(sums, "sum")
    return sums * fixed.units


@kernel
def _add_up(nodes: Records, order: Ints, leaves: Ints, cells: Longs, sums_out: Longs) -> None:
    for output in range(len(cells)):
        for row in range(len(leaves)):
            sums_out[leaves[row], output, 0] += cells[output, row, 0]
            sums_out[leaves[row], output, 1] += cells[output, row, 1]
        for position in range(len(order) - 1, -1, -1):
            parent = order[position]
            left, right = nodes[parent].left, nodes[parent].right
            if left != NO_CHILD:
                for part in range(2):
                    total = sums_out[left, output, part] + sums_out[right, output, part]
                    sums_out[parent, output, part] = total


def top_down(nodes: Records) -> tuple[Ints, Ints]:
    """Return the reachable nodes, parents before children, and every node's depth."""
    order, depths = np.zeros((2, len(nodes)), np.int32)
    return order[: _list_by_level(nodes, order, depths)], depths


@kernel
def _list_by_level(nodes: Records, order_out: Ints, depths_out: Ints) -> int:
    n_visited, n_listed = 0, 1
    while n_visited < n_listed:
        parent = order_out[n_visited]
        left, right = nodes[parent].left, nodes[parent].right
        if left != NO_CHILD:
            order_out[n_listed], order_out[n_listed + 1] = left, right
            depths_out[left] = depths_out[right] = depths_out[parent] + 1
            n_listed += 2
        n_visited += 1
    return n_listed
