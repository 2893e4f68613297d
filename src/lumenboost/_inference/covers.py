"""What a tree predicts when a feature is unknown: rows divide as the training cover did."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._inference.packing import PackedTrees, join, value_index
from lumenboost._model.tree import Tree
from lumenboost._runtime import kernel
from lumenboost._types import Doubles, Floats, Ints, Records


class Covers(NamedTuple):
    fractions: Doubles  # for each packed node, its part of its parent's cover
    means: Doubles  # the cover-weighted mean of the leaves below; laid out as PackedTrees.values
    expected: Doubles  # [n_outputs]: the sum of the roots' means


def weigh_nodes(trees: Sequence[Tree], packed: PackedTrees) -> Covers:
    covers = Covers(
        np.ones(len(packed.nodes)), packed.values.astype(np.float64), np.zeros(packed.n_outputs)
    )
    # A negative cover, which a custom objective can cause, counts as none.
    sizes = np.nan_to_num(join([tree.nodes for tree in trees])["cover"]).clip(min=0)
    if np.any((sizes[packed.trees["root"]] == 0) & (packed.trees["depth"] > 0)):
        raise XGBoostError(
            "Contributions need the cover (sum_hessian) of each node, and this model has trees "
            "without any. XGBoost before 3.2 saved none for vector leaves: train the model again."
        )
    _weigh(packed.trees, packed.nodes, packed.node_ids, sizes, covers)
    return covers


@kernel
def _weigh(
    trees: Records, nodes: Records, node_ids: Ints, sizes: Floats, covers_out: Covers
) -> None:
    fractions, means, expected = covers_out
    for index in range(len(trees)):
        tree = trees[index]
        for position in range(tree.stop - 1, tree.root - 1, -1):
            left = nodes[position].left
            if left < position:
                continue
            left_size = np.float64(sizes[tree.root + node_ids[left]])
            total = left_size + sizes[tree.root + node_ids[left + 1]]
            fractions[left] = left_size / total if total > 0 else 0.5
            fractions[left + 1] = 1 - fractions[left]
            for column in range(tree.leaf_size):
                means[value_index(tree, position) + column] = (
                    fractions[left] * means[value_index(tree, left) + column]
                    + fractions[left + 1] * means[value_index(tree, left + 1) + column]
                )
        for column in range(tree.leaf_size):
            expected[tree.output + column] += means[tree.value_start + column]
