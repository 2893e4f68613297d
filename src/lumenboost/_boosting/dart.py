"""DART (Rashmi and Gilad-Bachrach, 2015): each round fits what some dropped trees had explained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.features import Features
from lumenboost._inference.margins import add_trees
from lumenboost._model.forest import Forest
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._runtime import get_team, kernel, parallel
from lumenboost._runtime.random import derive, uniform
from lumenboost._types import Doubles, Flags, Floats, Longs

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
        return self.forest.reweighted(scaled.tolist()), float(np.float32(1 / total))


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


# ---- Each tree's leaf value for each row, kept for DART ------------------------------------------
#
# DART reweights old trees in most rounds, and the margins must then be summed anew from the first
# tree to equal a fresh prediction. Summing stored values is far quicker than walking the trees.


# Trees that do not fit are walked. Neither limit changes any result.
_MAX_VALUES = 1 << 26
_MAX_TERMS = 1 << 14
_BLOCK = 2048  # rows per task, whose margins stay in the L1 cache


class LeafValues:
    """A term is one output of one tree, so a tree with vector leaves has several."""

    def __init__(self, features: Features) -> None:
        n_terms = min(_MAX_TERMS, _MAX_VALUES // max(features.n_rows, 1))
        self._features = features
        self._values = np.empty((n_terms, features.n_rows), np.float32)  # pages come when touched
        self._terms = np.empty((n_terms, 2), np.int64)  # its tree, and its output within the tree
        self._stored: list[tuple[Tree, int]] = []  # each tree, and the end of its terms

    def add(self, forest: Forest, weights: Floats, margins: Floats, n_threads: int) -> None:
        """Add the trees, with these weights, to [n_outputs, n_rows] margins."""
        n_stored = self._store(forest.trees, n_threads)
        trees, offsets = self._terms[: self._end].T
        outputs = np.array(forest.tree_outputs, np.int64)[trees] + offsets
        n_blocks = -(-margins.shape[1] // _BLOCK)
        _add_terms(get_team(n_threads), n_blocks, self._values, weights[trees], outputs, margins)
        rest = (n_stored + np.flatnonzero(weights[n_stored:])).tolist()
        unstored = [forest.trees[index] for index in rest]
        their_outputs = [forest.tree_outputs[index] for index in rest]
        add_trees(
            unstored, their_outputs, weights[rest].tolist(), self._features, margins, n_threads
        )

    @property
    def _end(self) -> int:
        return self._stored[-1][1] if self._stored else 0

    def _store(self, trees: Sequence[Tree], n_threads: int) -> int:
        """Hold the values of as many of the first trees as fit, and return how many that is."""
        stored = self._stored
        pairs = zip(stored, trees, strict=False)
        if len(stored) > len(trees) or any(old is not new for (old, _), new in pairs):
            stored.clear()
        for index in range(len(stored), len(trees)):
            start, leaf_size = self._end, trees[index].values.shape[1]
            if start + leaf_size > len(self._values):
                break
            terms = slice(start, start + leaf_size)
            self._values[terms] = 0
            add_trees([trees[index]], [0], None, self._features, self._values[terms], n_threads)
            self._terms[terms] = [(index, output) for output in range(leaf_size)]
            stored.append((trees[index], terms.stop))
        return len(stored)


@parallel
def _add_terms(
    block: int, thread: int, values: Floats, weights: Floats, outputs: Longs, margins_out: Floats
) -> None:
    start = block * _BLOCK
    stop = min(start + _BLOCK, margins_out.shape[1])
    for term in range(len(weights)):
        weight, output = weights[term], outputs[term]
        if weight != 0:
            for row in range(start, stop):
                margins_out[output, row] += weight * values[term, row]
