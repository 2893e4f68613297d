"""Trees for a program: one table of nodes for all forms, and look-up tables made into trees."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from lumenboost._inference.packing import SET_SHIFT, pack_trees
from lumenboost._model.tree import NO_CHILD, NODE, Tree
from lumenboost._types import Floats, Longs


class Nodes:
    """Scalar trees, end to end. A right child follows its left sibling.

    A row goes right from `thresholds` up. At a categorical split it goes right if an odd number of
    the node's `run_ends` are at or below its code.
    """

    def __init__(self, trees: Sequence[Tree], places: Longs) -> None:
        """`places` has the position of each of the model's features among those that are read."""
        packed = pack_trees(trees, [0] * len(trees), None)
        nodes = packed.nodes
        self.roots, self.depths = packed.trees["root"], packed.trees["depth"]
        self.is_leaf = nodes["left"] <= np.arange(len(nodes))
        self.left, self.values, self.thresholds = nodes["left"], packed.values, nodes["threshold"]
        self.features = np.where(self.is_leaf, 0, places.take(nodes["feature"], mode="clip"))
        self.is_missing_right = ~self.is_leaf & (nodes["flags"] % 2 == 1)

        owners = np.flatnonzero(nodes["flags"] > 1).tolist()  # of sets 1, 2...
        self.run_ends = {
            owners[number - 1]: [end % 2**SET_SHIFT for end in ends]
            for number, ends in groupby(packed.run_ends.tolist(), lambda end: end >> SET_SHIFT)
        }
        # For each linear leaf, its (feature, centre, slope)s.
        self.terms: dict[int, list[tuple[int, float, float]]] = {}
        for tree, (root, stop) in zip(trees, packed.trees[["root", "stop"]].tolist(), strict=True):
            if len(tree.terms):
                at = {id: i for i, id in enumerate(packed.node_ids[root:stop].tolist(), root)}
                for leaf, _, feature, centre, slope in tree.terms.tolist():
                    term = int(places[feature]), centre, slope
                    self.terms.setdefault(at[leaf], []).append(term)


def features_of(trees: Sequence[Tree]) -> Longs:
    splits = (tree.nodes["feature"][tree.nodes["left"] != NO_CHILD] for tree in trees)
    terms = (tree.terms["feature"] for tree in trees)
    return np.unique(np.concatenate([np.empty(0, np.int64), *splits, *terms]))


# ---- A look-up is a binary search, and so a tree, which every form can already walk --------------


class _Split(NamedTuple):
    feature: int
    threshold: float
    left: "_Branch"  # where a missing value goes too
    right: "_Branch"


_Branch: TypeAlias = _Split | float


def staircase(edges: Sequence[float], values: Sequence[float], missing: float) -> Tree:
    """Return the tree that gives each value from its edge up, and the first below them all."""
    return _as_tree(_Split(0, -np.inf, missing, _search(0, edges, values)))


def look_up(keys: Floats, values: Floats, default: float) -> Tree:
    """Return the tree that gives the value of each of [values, features] keys. NaN is a key too."""

    def among(rows: Longs, feature: int) -> _Branch:
        if not len(rows) or feature == keys.shape[1]:
            return float(values[rows[0]]) if len(rows) else default
        own = keys[rows, feature]
        present = rows[np.argsort(own)[: np.count_nonzero(~np.isnan(own))]]
        distinct, starts = np.unique(keys[present, feature], return_index=True)
        branches: list[_Branch] = [default]
        for alike in np.split(present, starts)[1:]:
            branches += among(alike, feature + 1), default
        edges = np.column_stack([distinct, np.nextafter(distinct, np.float32(np.inf))]).ravel()
        absent = among(rows[np.isnan(own)], feature + 1)
        return _Split(feature, -np.inf, absent, _search(feature, edges.tolist(), branches))

    return _as_tree(among(np.arange(len(keys)), 0))


def _search(feature: int, edges: Sequence[float], branches: Sequence[_Branch]) -> _Branch:
    if not edges:
        return branches[0]
    half = len(edges) // 2
    left = _search(feature, edges[:half], branches[: half + 1])
    right = _search(feature, edges[half + 1 :], branches[half + 1 :])
    return _Split(feature, edges[half], left, right)


def _as_tree(root: _Branch) -> Tree:
    branches = [root]
    for branch in branches:  # breadth first: the list grows as it is read
        if isinstance(branch, _Split):
            branches += branch.left, branch.right
    nodes, is_split = np.zeros(len(branches), NODE), [isinstance(b, _Split) for b in branches]
    splits = [branch for branch in branches if isinstance(branch, _Split)]
    nodes["left"] = nodes["right"] = NO_CHILD
    nodes["left"][is_split] = np.arange(1, len(branches), 2)
    nodes["right"][is_split] = np.arange(2, len(branches), 2)
    nodes["feature"][is_split] = [split.feature for split in splits]
    nodes["threshold"][is_split] = [split.threshold for split in splits]
    nodes["default_left"] = True
    values = np.array([[0 if isinstance(b, _Split) else b] for b in branches], np.float32)
    return Tree(nodes, values, values, np.empty(0, np.int32))
