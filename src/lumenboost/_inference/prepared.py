"""The forms that a run of rounds takes for prediction: each made when first needed, then kept."""

from __future__ import annotations

from functools import cached_property

from lumenboost._inference.packing import pack_trees
from lumenboost._inference.row_sets import SetIndex, SplitSets, index_splits
from lumenboost._inference.shap_plan import (
    Covers,
    Pairs,
    ShapPlan,
    plan_pairs,
    plan_shap,
    weigh_nodes,
)
from lumenboost._inference.slicing import SlicedTrees, slice_trees
from lumenboost._model.forest import Forest

_RANGES_KEPT = 6  # so that predicting after each round in turn does not keep them all


class PreparedTrees:
    """At least one tree. Threads may share this: at worst, two of them make the same form."""

    def __init__(self, forest: Forest, ids: range) -> None:
        run = slice(ids.start, ids.stop)
        weights = None if forest.tree_weights is None else forest.tree_weights[run]
        self._trees = forest.trees[run]
        self.packed = pack_trees(self._trees, forest.tree_outputs[run], weights)
        self.cycles_walked = 0  # by batches that slicing might have served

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
