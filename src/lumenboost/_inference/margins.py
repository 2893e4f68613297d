"""Margins and leaf ids.

A margin is its base plus one float32 leaf from each tree, added in order. Walking and slicing both
keep to that, so the choice between them, the threads and the size of a batch change no bit.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lumenboost._data.tables.features import Features
from lumenboost._inference.linear import add_linear_margins
from lumenboost._inference.linear_leaves import LinearTrees
from lumenboost._inference.packing import pack_trees
from lumenboost._inference.row_sets import BLOCK_ROWS, SetIndex, SplitSets, index_splits
from lumenboost._inference.rows import check_shapes
from lumenboost._inference.shap_plan import (
    Covers,
    Pairs,
    ShapPlan,
    plan_pairs,
    plan_shap,
    weigh_nodes,
)
from lumenboost._inference.single_row import SingleRows
from lumenboost._inference.slicing import (
    MAX_LEAVES,
    SlicedTrees,
    add_sliced,
    slice_trees,
    slicing_cycles,
)
from lumenboost._inference.walk import (
    add_walked,
    walking_cycles,
    write_leaf_ids,
)
from lumenboost._model.forest import Forest
from lumenboost._model.model import LinearModel
from lumenboost._model.tree import Tree, has_terms
from lumenboost._types import Floats, Ints

_FEWEST_ROWS_TO_SLICE = 32
_CYCLES_TO_INDEX = 250  # for each node, and each end of a run of category codes
_CYCLES_TO_START_SLICING = 30_000_000  # so that small jobs never compile or load its kernels
_RANGES_KEPT = 6  # so that predicting after each round in turn does not keep them all


class PreparedTrees:
    """The forms that some trees take for prediction: each made when first needed, then kept.

    Threads may share this: at worst, two of them make the same form.
    """

    def __init__(self, forest: Forest, ids: range) -> None:
        run = slice(ids.start, ids.stop)
        weights = None if forest.tree_weights is None else forest.tree_weights[run]
        self._trees = forest.trees[run]
        arguments = self._trees, forest.tree_outputs[run], weights
        # With linear leaves, only walking serves, and none of the forms below.
        self.linear = LinearTrees(*arguments) if has_terms(self._trees) else None
        self.packed = pack_trees(*arguments) if self.linear is None else self.linear.packed
        self.cycles_walked = 0  # by batches that slicing might have served

    @cached_property
    def single_rows(self) -> SingleRows | None:
        return SingleRows(self.packed) if self.linear is None else None

    @cached_property
    def sets(self) -> tuple[SetIndex, SplitSets]:
        return index_splits(self.packed)

    @cached_property
    def sliced(self) -> SlicedTrees:
        return slice_trees(self.packed, *self.sets)

    @cached_property
    def covers(self) -> Covers:
        return weigh_nodes(self._trees, self.packed)

    @cached_property
    def shap_plan(self) -> ShapPlan:
        return plan_shap(self.packed, *self.sets, self.covers)

    @cached_property
    def interaction_plan(self) -> tuple[ShapPlan, Pairs]:
        return plan_pairs(self.shap_plan)


def prepare(forest: Forest, rounds: range) -> PreparedTrees | None:
    """Return the trees of consecutive rounds, or None if there are none."""
    cache = forest.cache
    prepared = cache.get(rounds)
    if prepared is None and (ids := forest.tree_range(rounds)):
        if len(cache) >= _RANGES_KEPT:
            cache.clear()
        prepared = cache[rounds] = PreparedTrees(forest, ids)
    return prepared


def add_margins(
    booster: Forest | LinearModel,
    features: Features,
    margins: Floats,
    rounds: range,
    n_threads: int,
) -> None:
    """Add some rounds to margins of shape [n_rows, n_outputs]. A linear model is added whole."""
    if isinstance(booster, LinearModel):
        add_linear_margins(booster, features, margins, n_threads)
    elif (trees := prepare(booster, rounds)) is None:
        return
    elif trees.linear is not None:
        trees.linear.add(features, margins, n_threads)
    else:
        packed = trees.packed
        check_shapes(features, packed.n_features, margins, packed.n_outputs)
        if features.n_rows >= _FEWEST_ROWS_TO_SLICE and (cycles := _price_slicing(trees, features)):
            add_sliced(trees.sliced, features, margins, cycles, n_threads)
        else:
            add_walked(packed, features, margins, n_threads)


def add_trees(
    trees: Sequence[Tree],
    outputs: Sequence[int],
    weights: Sequence[float] | None,
    features: Features,
    margins: Floats,
    n_threads: int,
) -> None:
    """Add a few trees to margins of shape [n_outputs, n_rows], as training keeps them."""
    if has_terms(trees):
        LinearTrees(trees, outputs, weights).add(features, margins.T, n_threads)
    elif len(trees):
        packed, by_row = pack_trees(trees, outputs, weights), margins.T
        check_shapes(features, packed.n_features, by_row, packed.n_outputs)
        add_walked(packed, features, by_row, n_threads)


def leaf_indices(trees: Sequence[Tree], features: Features, n_threads: int) -> Ints:
    """Return the id of the leaf that each row reaches in each tree: [n_rows, n_trees]."""
    ids = np.empty((features.n_rows, len(trees)), np.int32)
    if len(trees):
        packed = pack_trees(trees, [0] * len(trees), None)
        check_shapes(features, packed.n_features, ids, len(trees))
        write_leaf_ids(packed, features, ids, n_threads)
    return ids


def _price_slicing(trees: PreparedTrees, features: Features) -> float | None:
    """Return the cycles that slicing takes for a row, or None where walking is better."""
    packed = trees.packed
    walking = walking_cycles(packed, features) * features.n_rows
    # Rent or buy: walk until that has cost as much as preparing to slice would.
    trees.cycles_walked += walking
    indexing = _CYCLES_TO_INDEX * (len(packed.nodes) + len(packed.run_ends))
    if trees.cycles_walked < max(_CYCLES_TO_START_SLICING, indexing):
        return None
    n_splits = packed.splits_per_tree
    if n_splits.max() >= MAX_LEAVES:
        return None
    cycles = slicing_cycles(trees.sets[0], len(packed.trees), int(n_splits.sum()), features)
    return cycles if cycles * max(features.n_rows, BLOCK_ROWS) < walking else None
