"""Reshaping grown trees, many at a time."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from lumenboost._model.forest import Forest, Round
from lumenboost._model.tree import NO_CHILD, NODE, Tree, join_nodes
from lumenboost._types import Doubles, Longs


def as_forest(trees: Sequence[Tree], n_outputs: int) -> Forest:
    firsts = range(0, len(trees), n_outputs)
    return Forest(Round(trees[first : first + n_outputs], range(n_outputs)) for first in firsts)


class Splits:
    """The nodes of some scalar trees, numbered straight through."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        nodes, sizes = join_nodes(trees), [len(tree.nodes) for tree in trees]
        self.roots = np.cumsum([0, *sizes[:-1]])
        self.at = np.flatnonzero(nodes["left"] != NO_CHILD)
        self.features = nodes["feature"][self.at]
        offsets = np.repeat(self.roots, sizes)
        self.left, self.right = ((nodes[side] + offsets)[self.at] for side in ("left", "right"))
        self.values = np.concatenate([tree.values[:, 0] for tree in trees])
        self.covers = nodes["cover"].astype(np.float64).clip(1e-30)

    @cached_property
    def depth(self) -> int:
        depths = np.zeros(len(self.values), np.int64)
        while (depths[self.left] <= depths[self.at]).any():
            depths[self.left] = depths[self.right] = depths[self.at] + 1
        return int(depths.max())

    @cached_property
    def means(self) -> Doubles:
        """Of the leaves below each node."""
        return self.totals(self.values * self.covers) / self.covers

    def totals(self, by_leaf: Doubles) -> Doubles:
        """Give each split the sum of its leaves' numbers, in place."""
        for _ in range(self.depth):
            by_leaf[self.at] = by_leaf[self.left] + by_leaf[self.right]
        return by_leaf


def constant_tree(value: float, cover: float) -> Tree:
    """Return a tree that adds the same to every row."""
    nodes, values = np.zeros(1, NODE), np.full((1, 1), value, np.float32)
    nodes["left"] = nodes["right"] = NO_CHILD
    nodes["cover"] = cover
    return Tree(nodes, values, values, np.empty(0, np.int32))


def scalar_trees(tree: Tree) -> list[Tree]:
    """Return a tree for each output, which is the form that every tool reads."""
    n_outputs = tree.values.shape[1]
    if n_outputs == 1:
        return [tree]
    nodes = tree.nodes.copy()
    nodes["gain"] /= n_outputs
    nodes["cover"] /= n_outputs
    trees = []
    for output in range(n_outputs):
        terms = tree.terms[tree.terms["output"] == output]
        terms["output"] = 0
        values, weights = (each[:, [output]] for each in (tree.values, tree.base_weights))
        trees.append(Tree(nodes, values, weights, tree.categories, terms))
    return trees


def moved_trees(
    trees: Sequence[Tree], positions: Longs, share: float, gain_share: float
) -> list[Tree]:
    """Return the trees with features moved to `positions`, and leaves and gains scaled."""
    if not trees:
        return []
    nodes = join_nodes(trees).copy()
    is_split = nodes["left"] != NO_CHILD
    nodes["feature"][is_split] = positions[nodes["feature"][is_split]]
    nodes["gain"] *= gain_share
    values = np.concatenate([tree.values for tree in trees]) * np.float32(share)
    ends = np.cumsum([0, *(len(tree.nodes) for tree in trees)]).tolist()
    moved = []
    for tree, (start, stop) in zip(trees, pairwise(ends), strict=True):
        if len(terms := tree.terms):
            terms = terms.copy()
            terms["feature"], terms["slope"] = positions[terms["feature"]], share * terms["slope"]
        moved.append(tree._replace(nodes=nodes[start:stop], values=values[start:stop], terms=terms))
    return moved
