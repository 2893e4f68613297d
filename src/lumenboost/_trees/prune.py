"""Post-pruning: undoing, from the leaves up, the splits that did not earn their γ."""

import numpy as np

from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._params import Params
from lumenboost._runtime import kernel
from lumenboost._trees.node_sums import top_down
from lumenboost._trees.rules import Rules, leaf_value, make_rules
from lumenboost._types import Ints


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
