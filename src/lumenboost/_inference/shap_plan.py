"""What TreeSHAP needs to know of a forest before it sees a row. `shap_kernels` has the method.

1. Weigh the nodes. Where a feature is unknown, rows divide as the training cover did.
2. Trace each split's path from the root, and choose each tree's quadrature rule.
3. For interactions, list the other features on each split's path.

Nodes are numbered within their tree, breadth first, so the children of a tree's split i are its
nodes 2i + 1 and 2i + 2. A row's credits are gathered in *slots*: one for each feature that is split
on and, for interactions, one for each pair of features that meet on a path.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._inference.packing import PackedTrees, join, value_index
from lumenboost._inference.row_sets import SetIndex, SplitSets
from lumenboost._model.tree import Tree
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._types import Doubles, Floats, Ints, Longs, Records

_SPLIT = np.dtype(
    [
        ("node", np.uint32),
        # The node below the nearest ancestor that splits on the same feature; else the root.
        ("earlier", np.uint32),
        ("present", np.uint32),  # the sets of rows that go right
        ("missing", np.uint32),
        ("slot", np.uint32),
        ("n_others", np.uint32),  # the distinct other features on its path
        ("share", np.float64),  # the product of the fractions of those ancestors
        ("left_fraction", np.float64),
    ],
    align=True,
)
_TREE = np.dtype(
    [
        ("first_split", np.int64),
        ("n_splits", np.int64),
        ("first_point", np.int64),
        ("n_points", np.int64),
        ("value_start", np.int64),
        ("output", np.int64),
        ("leaf_size", np.int64),
    ]
)
_PAIR = np.dtype([("node", np.uint32), ("slot", np.uint32)])


class Covers(NamedTuple):
    fractions: Doubles  # for each packed node, its part of its parent's cover
    means: Doubles  # the cover-weighted mean of the leaves below; laid out as PackedTrees.values
    expected: Doubles  # [n_outputs]: the sum of the roots' means


class ShapPlan(NamedTuple):
    trees: Records  # _TREE[n_trees]
    splits: Records  # _SPLIT[n_splits]
    values: Floats  # PackedTrees.values, but 1 at a split
    points: Doubles  # [n, 2]: the points and weights of all the quadrature rules in use
    slot_features: Longs  # [n_slots, 2]; the two are equal in a single feature's slot


class Pairs(NamedTuple):
    """For each split, the last node on its path that each other feature led to."""

    starts: Longs  # [n_splits + 1], into `entries`
    entries: Records  # _PAIR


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


def plan_shap(packed: PackedTrees, index: SetIndex, sets: SplitSets, covers: Covers) -> ShapPlan:
    n_splits = packed.splits_per_tree
    trees = np.zeros(len(n_splits), _TREE)
    trees["first_split"], trees["n_splits"] = np.cumsum(n_splits) - n_splits, n_splits
    for name in ("value_start", "output", "leaf_size"):
        trees[name] = packed.trees[name]

    positions = packed.split_positions
    nodes = packed.nodes[positions]
    splits = np.zeros(len(positions), _SPLIT)
    splits["node"] = positions - np.repeat(packed.trees["root"], n_splits)
    splits["present"], splits["missing"] = sets
    splits["slot"] = index.slots[nodes["feature"]] - 1
    splits["left_fraction"] = covers.fractions[nodes["left"]]

    values, path_features = packed.values.copy(), np.zeros(len(trees), np.int64)
    _trace_paths(trees, splits, path_features, values)
    trees["n_points"] = count_points(path_features)
    sizes, rules = np.unique(trees["n_points"], return_inverse=True)
    trees["first_point"] = (np.cumsum(sizes) - sizes)[rules]
    points = np.concatenate([gauss_legendre(size) for size in sizes])
    return ShapPlan(trees, splits, values, points, np.stack([index.features["column"]] * 2, axis=1))


def count_points(n_features: Longs) -> Longs:
    """Return how many points integrate a path with so many distinct features.

    Half as many is exact. Past 64 features, 4√n is fewer, and errs by under 1e-12: the integrand is
    a product of n linear factors within [0, 1], whose Legendre series falls as exp(−k² / 2n).
    """
    return np.ceil(np.clip(n_features / 2, 1, 4 * np.sqrt(n_features + 1))).astype(np.int64)


def gauss_legendre(n_points: int) -> Doubles:
    """Return [n_points, 2]: the points and the weights of the rule for the interval [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.stack([(points + 1) / 2, weights / 2], axis=1)


@kernel
def _trace_paths(
    trees: Records, all_splits: Records, path_features_out: Longs, values_out: Floats
) -> None:
    """Complete the splits, and find the most distinct features on a path of each tree."""
    for index in range(len(trees)):
        tree = trees[index]
        splits = all_splits[tree.first_split : tree.first_split + tree.n_splits]
        for split_id in range(len(splits)):
            split = splits[split_id]
            node, split.share = split.node, 1.0
            split.n_others = splits[parent_split(node)].n_others + 1 if node else 0
            while node and splits[parent_split(node)].slot != split.slot:
                node = splits[parent_split(node)].node
            split.earlier = node
            if node:
                above = splits[parent_split(node)]
                fraction = above.left_fraction if node & 1 else 1 - above.left_fraction
                split.share = above.share * fraction
                split.n_others -= 1
            path_features_out[index] = max(path_features_out[index], split.n_others + 1)
            for column in range(tree.leaf_size):
                values_out[tree.value_start + split.node * tree.leaf_size + column] = 1


@inline_kernel
def parent_split(node: int) -> int:
    return (node - 1) >> 1


def plan_pairs(plan: ShapPlan) -> tuple[ShapPlan, Pairs]:
    """Return the plan with slots for pairs of features too, and which split credits which."""
    counts = plan.splits["n_others"].astype(np.int64)
    starts = np.concatenate([[0], np.cumsum(counts)])
    entries = np.empty(starts[-1], _PAIR)
    _list_others(plan.trees, plan.splits, starts, entries)
    own, others = np.repeat(plan.splits["slot"], counts), entries["slot"]
    keys = np.minimum(own, others).astype(np.int64) << 32 | np.maximum(own, others)
    keys, pair_ids = np.unique(keys, return_inverse=True)
    entries["slot"] = len(plan.slot_features) + pair_ids
    pair_features = plan.slot_features[np.stack([keys >> 32, keys & 0xFFFF_FFFF], axis=1), 0]
    slot_features = np.concatenate([plan.slot_features, pair_features])
    return plan._replace(slot_features=slot_features), Pairs(starts, entries)


@kernel
def _list_others(trees: Records, splits: Records, starts: Longs, entries_out: Records) -> None:
    """A split's list is its parent's list and its parent's feature, without its own feature."""
    for index in range(len(trees)):
        first = trees[index].first_split
        for split_id in range(first + 1, first + trees[index].n_splits):
            split, end = splits[split_id], starts[split_id]
            parent = first + parent_split(split.node)
            for entry in range(starts[parent], starts[parent + 1]):
                if entries_out[entry].slot != split.slot:
                    entries_out[end] = entries_out[entry]
                    end += 1
            if splits[parent].slot != split.slot:
                entries_out[end].node, entries_out[end].slot = split.node, splits[parent].slot
