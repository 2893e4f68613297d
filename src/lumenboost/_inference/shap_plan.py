"""What TreeSHAP needs to know of a forest before it sees a row. `shap_kernels` has the method.

Nodes are numbered within their tree, breadth first, so the children of a tree's split i are its
nodes 2i + 1 and 2i + 2. A row's credits are gathered in *slots*: one for each feature that is split
on and, for interactions, one for each pair of features that meet on a path.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._inference.covers import Covers
from lumenboost._inference.packing import PackedTrees
from lumenboost._inference.row_sets import SetIndex, SplitSets
from lumenboost._runtime import kernel
from lumenboost._types import Doubles, Floats, Ints, Longs, Records

_SPLIT = np.dtype(
    [
        ("node", np.uint32),
        # The node below the nearest ancestor that splits on the same feature; else the root.
        ("earlier", np.uint32),
        ("present", np.uint32),  # the sets of rows that go right
        ("missing", np.uint32),
        ("slot", np.uint32),
        ("share", np.float64),  # the product of the fractions of those ancestors
        ("left_fraction", np.float64),
    ],
    align=True,
)
_TREE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "first_split",
            "n_splits",
            "first_point",
            "n_points",
            "value_start",
            "output",
            "leaf_size",
        )
    ]
)
_PAIR = np.dtype([("node", np.uint32), ("slot", np.uint32)])


class ShapPlan(NamedTuple):
    trees: Records  # _TREE[n_trees]
    splits: Records  # _SPLIT[n_splits]
    values: Floats  # PackedTrees.values, but 1 at a split
    points: Doubles  # [n, 2]: the points and weights of all the quadrature rules in use
    slot_features: Longs  # [n_slots, 2]; the two are equal in a single feature's slot


class Pairs(NamedTuple):
    """For each split, the nodes above it (itself included) that another feature led to."""

    starts: Longs  # [n_splits + 1], into `entries`
    entries: Records  # _PAIR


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
    _trace_paths(trees, splits, np.empty(len(splits), np.int32), path_features, values)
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
    trees: Records, splits: Records, counts: Ints, path_features_out: Longs, values_out: Floats
) -> None:
    """Fill in `earlier` and `share`, and find the most distinct features on a path of each tree."""
    for index in range(len(trees)):
        tree = trees[index]
        first = tree.first_split
        for split_id in range(first, first + tree.n_splits):
            split = splits[split_id]
            node, split.share = np.int64(split.node), 1.0
            counts[split_id] = counts[first + (node - 1) // 2] if node else 0
            while node and splits[first + (node - 1) // 2].slot != split.slot:
                node = np.int64(splits[first + (node - 1) // 2].node)
            split.earlier = node
            if node:
                above = splits[first + (node - 1) // 2]
                fraction = above.left_fraction if node & 1 else 1 - above.left_fraction
                split.share = above.share * fraction
            else:
                counts[split_id] += 1
            path_features_out[index] = max(path_features_out[index], counts[split_id])
            for column in range(tree.leaf_size):
                values_out[tree.value_start + split.node * tree.leaf_size + column] = 1


def plan_pairs(plan: ShapPlan) -> tuple[ShapPlan, Pairs]:
    """Return the plan with slots for pairs of features too, and which split credits which."""
    slots, split_nodes = plan.splits["slot"].astype(np.int64), plan.splits["node"].astype(np.int64)
    first_splits = np.repeat(plan.trees["first_split"], plan.trees["n_splits"])
    found = [np.empty((3, 0), np.int64)]
    owners, nodes = np.flatnonzero(split_nodes), split_nodes[split_nodes > 0]
    while len(owners):  # every split climbs one level
        above = first_splits[owners] + (nodes - 1) // 2
        found.append(np.stack([owners, nodes, slots[above]])[:, slots[above] != slots[owners]])
        nodes = split_nodes[above]
        owners, nodes = owners[nodes > 0], nodes[nodes > 0]
    table = np.concatenate(found, axis=1)
    owners, nodes, others = table[:, np.argsort(table[0], kind="stable")]

    low, high = np.minimum(slots[owners], others), np.maximum(slots[owners], others)
    keys, pair_slots = np.unique(low << 32 | high, return_inverse=True)
    entries = np.empty(len(owners), _PAIR)
    entries["node"], entries["slot"] = nodes, len(plan.slot_features) + pair_slots
    pair_features = plan.slot_features[:, 0][np.stack([keys >> 32, keys & 0xFFFF_FFFF], axis=1)]
    pairs = Pairs(np.searchsorted(owners, np.arange(len(slots) + 1)), entries)
    return plan._replace(slot_features=np.concatenate([plan.slot_features, pair_features])), pairs
