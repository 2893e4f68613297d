"""Each tree's leaf value for each row, kept for DART.

DART reweights old trees in most rounds, and the margins must then be summed anew from the first
tree to equal a fresh prediction. Summing stored values is far quicker than walking the trees again.
"""

from collections.abc import Sequence

import numpy as np

from lumenboost._data.features import Features
from lumenboost._inference.predict import add_trees
from lumenboost._model.forest import Forest
from lumenboost._model.tree import Tree
from lumenboost._runtime import get_team, parallel
from lumenboost._types import Floats, Longs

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
