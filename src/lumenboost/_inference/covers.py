"""What a tree predicts when a feature is unknown: rows divide as the training cover did."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lumenboost._inference.packing import PackedTrees, Packing, join, value_index
from lumenboost._model.tree import Tree
from lumenboost._runtime import kernel
from lumenboost._types import Doubles, Floats, Ints


class Covers(NamedTuple):
    fractions: Doubles  # for each packed node, its part of its parent's cover
    means: Doubles  # the cover-weighted mean of the leaves below; laid out as PackedTrees.values
    expected: Doubles  # [n_outputs]: the sum of the roots' means


def weigh_nodes(trees: Sequence[Tree], packing: Packing) -> Covers:
    packed = packing.packed
    covers = Covers(
        np.ones(len(packed.nodes)), packed.values.astype(np.float64), np.zeros(packing.n_outputs)
    )
    # A negative cover, which a custom objective can cause, counts as none.
    sizes = np.nan_to_num(join([tree.nodes for tree in trees])["cover"]).clip(min=0)
    _weigh(packed, packing.node_ids, sizes, covers)
    return covers


@kernel
def _weigh(packed: PackedTrees, node_ids: Ints, sizes: Floats, covers_out: Covers) -> None:
    fractions, means, expected = covers_out
    for index in range(len(packed.trees)):
        tree = packed.trees[index]
        for position in range(tree.stop - 1, tree.root - 1, -1):
            left = packed.nodes[position].left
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
