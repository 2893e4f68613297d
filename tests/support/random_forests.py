"""Forests of arbitrary shape, tables that probe their thresholds, and a plain way to predict."""

import numpy as np
import scipy.sparse

from lumenboost._data.tables.adapters import adapt
from lumenboost._model.forest import Forest, Round
from lumenboost._model.tree import NO_CHILD, NODE, Tree

AWKWARD_NUMBERS = np.float32([0.0, -0.0, np.inf, -np.inf, 3e38, -3e38, 1e-45, 1, -1])
CODES = [*range(40), 255, 256, 1023, 1024, 1025, 70_000, 2**24 - 2, 2**24 - 1]
NOT_CODES = [-1, -0.5, -1e30, 2.5, 1023.5, 41, 2048, 2**24, 2**24 + 1024, 2**32, 1e30, np.inf]


def random_numbers(rng, size, decimals=1):
    numbers = rng.normal(size=size).round(decimals).astype(np.float32)
    return np.where(rng.random(size) < 0.05, rng.choice(AWKWARD_NUMBERS, size), numbers)


def random_tree(
    rng, n_leaves, n_features, *, categorical=(), leaf_size=1, decimals=1, empty=0.0, chain=False
):
    """Split leaves at random (the newest, for a chain). A share `empty` of leaves has no cover."""
    nodes = np.zeros(2 * n_leaves - 1, NODE)
    nodes["left"] = nodes["right"] = NO_CHILD
    nodes["feature"] = rng.integers(n_features, size=len(nodes))
    nodes["threshold"] = random_numbers(rng, len(nodes), decimals)
    nodes["default_left"] = rng.random(len(nodes)) < 0.5
    leaves, categories = [0], []
    for child in range(1, len(nodes), 2):
        node = nodes[leaves.pop(-1 if chain else rng.integers(len(leaves)))]
        node["left"], node["right"] = (child, child + 1)[:: rng.choice([1, -1])]
        leaves += [child, child + 1]
        if node["feature"] in categorical:
            codes = np.sort(rng.choice(CODES, rng.integers(1, 30), replace=False))
            node["category_start"], node["category_count"] = len(categories), len(codes)
            categories += list(codes)
    nodes["cover"][leaves] = rng.exponential(size=n_leaves) * (rng.random(n_leaves) >= empty)
    nodes["cover"][leaves[0]] += 1
    for node in nodes[::-1]:
        if node["left"] != NO_CHILD:
            node["cover"] = nodes["cover"][[node["left"], node["right"]]].sum()
    values = np.zeros((len(nodes), leaf_size), np.float32)
    values[leaves] = rng.normal(size=(n_leaves, leaf_size))
    return Tree(nodes, values, values, np.array(categories, np.int32))


def forest_of(trees, outputs=None, weights=None):
    """Return a forest with one tree in each round."""
    outputs = [0] * len(trees) if outputs is None else outputs
    return Forest((Round([t], [k]) for t, k in zip(trees, outputs, strict=True)), weights)


def random_table(rng, n_rows, n_features, *, categorical=(), missing=0.15, decimals=1):
    table = random_numbers(rng, (n_rows, n_features), decimals)
    for column in categorical:
        table[:, column] = rng.choice(CODES + NOT_CODES, n_rows)
    table[rng.random(table.shape) < missing] = np.nan
    return table


def as_features(table, layout="rows"):
    if layout == "sparse":
        rows, columns = np.nonzero(~np.isnan(table))
        table = scipy.sparse.csr_array((table[rows, columns], (rows, columns)), shape=table.shape)
    return adapt(np.asfortranarray(table) if layout == "columns" else table)[0]


def goes_left(tree, node, values):
    start, count = node["category_start"], node["category_count"]
    if count:
        left = ~np.isin(np.floor(values), tree.categories[start : start + count])
    else:
        left = values < node["threshold"]
    return np.where(np.isnan(values), node["default_left"], left)


def naive_leaves(tree, table):
    leaves = np.zeros(len(table), np.int32)
    for index, node in enumerate(tree.nodes):  # a child's id is above its parent's
        if node["left"] != NO_CHILD and len(here := np.flatnonzero(leaves == index)):
            left = goes_left(tree, node, table[here, node["feature"]])
            leaves[here] = np.where(left, node["left"], node["right"])
    return leaves


def naive_margins(forest, table, base):
    margins = base.copy()
    for index, (tree, output) in enumerate(zip(forest.trees, forest.tree_outputs, strict=True)):
        weight = np.float32(1 if forest.tree_weights is None else forest.tree_weights[index])
        values = weight * tree.values[naive_leaves(tree, table)]
        margins[:, output : output + values.shape[1]] += values
    return margins
