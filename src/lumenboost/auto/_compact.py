"""A compact model: a few folds' trees, pruned, with leaves refitted to the whole bag's margins.

The refit needs no labels, so it is given many more rows than the table has: its own, each with
some of its cells taken from other rows.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from lumenboost._data.tables.columns import take_rows
from lumenboost._data.tables.features import ArrayFeatures, Features, dense_rows
from lumenboost._inference.margins import add_margins, leaf_indices
from lumenboost._model.derived import raw_inputs, with_derived_columns
from lumenboost._model.reshaping import Splits, as_forest
from lumenboost._model.tree import NO_CHILD, Tree
from lumenboost._types import Doubles, Flags, Floats, Longs
from lumenboost.auto._bagging import Bag
from lumenboost.auto._recipe import Deadline
from lumenboost.auto._ridge import Ridge
from lumenboost.auto._table import Table

_SHARE_OF_BYTES = 0.19  # of the full model's file
_SHARE_OF_FOLDS = 1 / 3
_NODE_BYTES, _TREE_BYTES = 34, 560  # in UBJSON
_LEAST_SHARE = 0.15  # of the trees' bytes that they keep, however much else the file holds

_COPIES, _FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 16, 100_000, 200_000, 30_000_000
_MOST_MIXED = 0.3  # of a row's cells
_PASSES, _RESTRAINT, _TREES_AT_ONCE = 4, 20.0, 32
_LEAST_WEIGHT = 0.1  # of the mean, for a row whose class is beyond doubt


def compact_trees(
    bag: Bag, ridge: Ridge, full: Sequence[Tree], other_bytes: int, deadline: Deadline
) -> list[Tree]:
    """Return trees in place of the `full` ones, for a file that holds `other_bytes` besides."""
    table, n_outputs = bag.table, len(bag.start)
    room = _SHARE_OF_BYTES * (_bytes(full) + other_bytes) - other_bytes
    n_members = max(round(len(bag.members) * _SHARE_OF_FOLDS), 2)
    n_exact = n_outputs if table.has_trend else 0  # most of a trend lies where there are no rows
    exact, full = list(full[:n_exact]), full[n_exact:]
    few = ridge.trees(n_members)[n_exact:] + bag.mean_trees(n_members)
    room = max(room - _bytes(exact), _LEAST_SHARE * _bytes(full))
    kept = _pruned(few, n_outputs, room) if few else []
    if not kept or table.problem.is_monotone.any():  # a refit would not keep to the constraints
        return exact + kept
    rows = table.problem.features if table.is_sparse else _mixed_rows(table)
    aims, reached = (_margins(each, rows, bag) for each in (full, kept))
    weights = np.ones(rows.n_rows)
    if bag.objective.task == "classification":
        chances = bag.objective.scores(aims + bag.constants[:, None], table.params.nthread)
        doubts = (chances * (1 - chances)).sum(axis=0, dtype=np.float64)
        weights = doubts / (doubts.mean() or 1) + _LEAST_WEIGHT
    residuals = aims.astype(np.float64) - reached
    for _ in range(_PASSES):
        if deadline.seconds_left:
            kept = list(_refitted(kept, rows, weights, residuals, table.params.nthread))
    return exact + kept


def _bytes(trees: Sequence[Tree]) -> int:
    return sum(_TREE_BYTES + _NODE_BYTES * len(tree.nodes) for tree in trees)


def _pruned(trees: Sequence[Tree], n_outputs: int, room: float) -> list[Tree]:
    """Keep the splits that move the margins most, and the rounds that have any of them."""
    splits = Splits(trees)
    at, left, right = splits.at, splits.left, splits.right
    covers, means = splits.covers, splits.means
    worth = np.zeros(len(means))
    worth[at] = covers[left] * covers[right] / covers[at] * (means[left] - means[right]) ** 2
    for _ in range(splits.depth):  # a split is worth as much as any that it leads to
        worth[at] = np.max([worth[at], worth[left], worth[right]], axis=0)
    of_rounds = worth[splits.roots].reshape(-1, n_outputs).max(axis=1)
    items = np.append(worth[at], of_rounds)
    sizes = 2 * _NODE_BYTES, n_outputs * (_TREE_BYTES + _NODE_BYTES)
    order = np.argsort(-items, kind="stable")
    costs = np.repeat(sizes, (len(at), len(of_rounds)))[order]
    least = items[order][costs.cumsum() > room].max(initial=0)
    parts = (np.split(each, splits.roots[1:]) for each in (worth > least, means))
    return [
        _with_splits(tree, is_split, own_means)
        for index, (tree, is_split, own_means) in enumerate(zip(trees, *parts, strict=True))
        if of_rounds[index // n_outputs] > least
    ]


def _with_splits(tree: Tree, is_split: Flags, means: Doubles) -> Tree:
    is_kept = np.arange(len(is_split)) == 0
    is_kept[tree.nodes["left"][is_split]] = is_kept[tree.nodes["right"][is_split]] = True
    nodes, is_leaf, new_ids = tree.nodes[is_kept], ~is_split[is_kept], is_kept.cumsum() - 1
    for side in "left", "right":
        nodes[side] = np.where(is_leaf, NO_CHILD, new_ids[nodes[side]])
    for field in "feature", "threshold", "gain", "category_count", "default_left":
        nodes[field][is_leaf] = 0
    values = np.where(is_leaf, means[is_kept], 0).astype(np.float32)[:, None]
    return Tree(nodes, values, tree.base_weights[is_kept], tree.categories)


def _mixed_rows(table: Table) -> Features:
    problem, (_, derived) = table.problem, table.stored
    own, rng = dense_rows(problem.features), np.random.default_rng(table.params.seed % 2**64)
    count = min(max(_COPIES * len(own), _FEWEST_ROWS), _MOST_ROWS)
    count = min(count, _MOST_CELLS // (own.shape[1] + len(derived)))
    bases, shares = np.resize(rng.permutation(len(own)), count), _MOST_MIXED * rng.random(count)
    rows, raw = np.empty((count, own.shape[1]), np.float32, order="F"), {}
    needed = raw_inputs(derived)
    for index in range(own.shape[1]):
        donors = np.where(rng.random(count) < shares, rng.integers(len(own), size=count), bases)
        rows[:, index] = own[donors, index]
        if index in needed:
            raw[index] = take_rows(problem.raw[index], donors)
    features = with_derived_columns(rows, raw, problem.schema, derived)
    return ArrayFeatures(np.ascontiguousarray(features[:, table.positions]))


def _margins(trees: Sequence[Tree], rows: Features, bag: Bag) -> Floats:
    forest = as_forest(trees, len(bag.start))
    margins = np.zeros((rows.n_rows, len(bag.start)), np.float32)
    add_margins(forest, rows, margins, range(forest.n_rounds), bag.table.params.nthread)
    return np.ascontiguousarray(margins.T)


def _refitted(
    trees: Sequence[Tree], rows: Features, weights: Doubles, residuals: Doubles, n_threads: int
) -> Iterator[Tree]:
    """Move each tree's leaves in turn to the mean of the [outputs, rows] residuals, less these."""
    for first in range(0, len(trees), _TREES_AT_ONCE):
        reached = leaf_indices(trees[first : first + _TREES_AT_ONCE], rows, n_threads)
        for index, column in enumerate(reached.T, first):
            tree, own = trees[index], residuals[index % len(residuals)]
            leaves: Longs = column.astype(np.int64)
            sums, sizes = (
                np.bincount(leaves, w, len(tree.nodes)) for w in (own * weights, weights)
            )
            steps = sums / (sizes + _RESTRAINT)
            own -= steps[leaves]
            yield tree._replace(values=(tree.values + steps[:, None]).astype(np.float32))
