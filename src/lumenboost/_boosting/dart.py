"""DART (Rashmi and Gilad-Bachrach, 2015): each round fits what some dropped trees had explained."""

from typing import NamedTuple

import numpy as np

from lumenboost._model.forest import Forest
from lumenboost._params import Params
from lumenboost._runtime import kernel
from lumenboost._runtime.random import derive, uniform
from lumenboost._types import Doubles, Flags, Floats

_STREAM = 0xDA27  # sets these draws apart from the growers' under the same seed


class Dropout(NamedTuple):
    """The trees that one round leaves out."""

    forest: Forest
    weights: Doubles  # of all trees
    is_dropped: Flags

    @property
    def remaining_weights(self) -> Floats:
        """Each tree's weight during the round: 0 if it is dropped."""
        return np.where(self.is_dropped, 0, self.weights).astype(np.float32)

    def rebalanced(self, params: Params) -> tuple[Forest, float]:
        """Return a forest with the dropped trees scaled down, and the weight of a new tree."""
        shares = int(self.is_dropped.sum()) if params.normalize_type == "tree" else 1
        total = shares + params.learning_rate
        scaled = self.weights.astype(np.float32)
        scaled[self.is_dropped] *= np.float32(shares / total)
        forest = self.forest.copy()
        forest.set_tree_weights(scaled.tolist())
        return forest, float(np.float32(1 / total))


def draw_dropout(forest: Forest, params: Params) -> Dropout | None:
    """Return what the forest's next round drops, if anything. Only the seed and round decide."""
    n_trees = len(forest.trees)
    if not (params.uses_dart and n_trees):
        return None
    draws = np.empty(n_trees + 2)
    _draw(params.seed, forest.n_rounds, draws)
    skip_draw, forced_draw, tree_draws = draws[0], draws[1], draws[2:]
    if skip_draw < params.skip_drop:
        return None
    weights = np.array(forest.tree_weights or np.ones(n_trees))
    by_weight = params.sample_type == "weighted" and weights.sum() > 0
    odds = weights / weights.mean() if by_weight else np.ones(n_trees)
    is_dropped = tree_draws < params.rate_drop * odds
    if params.one_drop and not is_dropped.any():
        is_dropped[np.searchsorted(np.cumsum(odds[:-1]), forced_draw * n_trees, "right")] = True
    return Dropout(forest, weights, is_dropped) if is_dropped.any() else None


@kernel
def _draw(seed: int, round: int, draws_out: Doubles) -> None:
    key = derive(derive(seed, _STREAM), round)
    for index in range(len(draws_out)):
        draws_out[index] = uniform(key, index)
