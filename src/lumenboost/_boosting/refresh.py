"""Revising a finished tree on new data: its structure stays, or is only cut back."""

from lumenboost._data.tables.features import Features
from lumenboost._inference.margins import leaf_indices
from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._params import Params
from lumenboost._runtime import kernel
from lumenboost._trees.prune import node_sums, prune
from lumenboost._trees.rules import (
    LARGEST_FLOAT,
    Rules,
    clip,
    leaf_value,
    leaf_weight,
    make_rules,
    structure_score,
)
from lumenboost._types import Doubles, Floats


def update_tree(
    tree: Tree,
    features: Features,
    gradients: Floats,
    hessians: Floats,
    params: Params,
    n_threads: int,
    unit: Floats | float = 1.0,
) -> Tree:
    """Apply each `refresh` and `prune` that params.updater names, in order."""
    for step in params.updater:
        if step == "refresh":
            leaves = leaf_indices([tree], features, n_threads).ravel()
            sums = node_sums(tree, leaves, gradients, hessians, n_threads)
            tree = Tree._make(array.copy() for array in tree)
            _refresh(make_rules(params), sums, params.refresh_leaf, tree)
            tree.base_weights[:] *= unit
            tree.values[:] *= unit if params.refresh_leaf else 1.0
        elif step == "prune":
            tree, _ = prune(tree, params)
    return tree


@kernel
def _refresh(rules: Rules, sums: Doubles, refresh_leaf: bool, tree: Tree) -> None:
    for i in range(len(tree.nodes)):
        node, cover = tree.nodes[i], 0.0
        if node.pruned:
            continue
        for output in range(sums.shape[1]):
            weight = leaf_weight(rules, sums[i, output, 0], sums[i, output, 1])
            tree.base_weights[i, output] = weight
            cover += sums[i, output, 1]
            if refresh_leaf and node.left == NO_CHILD:
                tree.values[i, output] = leaf_value(rules, weight)
        node.cover = min(cover, LARGEST_FLOAT)
        if node.left != NO_CHILD:
            children = _score(rules, sums[node.left]) + _score(rules, sums[node.right])
            node.gain = clip(children - _score(rules, sums[i]), -LARGEST_FLOAT, LARGEST_FLOAT)


@kernel
def _score(rules: Rules, sums: Doubles) -> float:
    score = 0.0
    for output in range(len(sums)):
        g, h = sums[output, 0], sums[output, 1]
        score += structure_score(rules, g, h, leaf_weight(rules, g, h))
    return score
