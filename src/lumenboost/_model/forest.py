"""The trees of a model, in the order in which their leaves are added."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumenboost._model.tree import Tree


@dataclass(eq=False, slots=True)
class Forest:
    """Read the lists freely, but change them only through the methods, which empty `cache`."""

    trees: list[Tree] = field(default_factory=list)
    # The output that each tree adds to. A tree with vector leaves adds to all, and has 0 here.
    tree_outputs: list[int] = field(default_factory=list)
    # The first tree of each round, then the number of trees.
    round_starts: list[int] = field(default_factory=lambda: [0])
    # DART's factor on each tree's leaves. None when every factor is 1.
    tree_weights: list[float] | None = None
    num_parallel_tree: int = 1
    # Forms derived from the trees, such as the packed ones that prediction walks.
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def n_rounds(self) -> int:
        return len(self.round_starts) - 1

    @property
    def has_vector_leaves(self) -> bool:
        return any(tree.values.shape[1] > 1 for tree in self.trees)

    def tree_range(self, rounds: range) -> range:
        """Return the ids of the trees in consecutive `rounds`."""
        return range(self.round_starts[rounds.start], self.round_starts[rounds.stop])

    def add_round(
        self, trees: Sequence[Tree], outputs: Sequence[int], weights: Sequence[float] | None = None
    ) -> None:
        if weights is not None and self.tree_weights is None:
            self.tree_weights = [1.0] * len(self.trees)
        if self.tree_weights is not None:
            self.tree_weights += [1.0] * len(trees) if weights is None else _as_stored(weights)
        self.trees += trees
        self.tree_outputs += outputs
        self.round_starts.append(len(self.trees))
        self._forget()

    def set_tree_weights(self, weights: Iterable[float] | None) -> None:
        self.tree_weights = None if weights is None else _as_stored(weights)
        self._forget()

    def sliced(self, rounds: Iterable[int]) -> Forest:
        """Return a forest of the given rounds. It shares their trees, which never change."""
        forest = Forest(num_parallel_tree=self.num_parallel_tree)
        for index in rounds:
            ids = slice(self.round_starts[index], self.round_starts[index + 1])
            weights = None if self.tree_weights is None else self.tree_weights[ids]
            forest.add_round(self.trees[ids], self.tree_outputs[ids], weights)
        return forest

    def copy(self) -> Forest:
        weights = None if self.tree_weights is None else self.tree_weights.copy()
        lists = self.trees.copy(), self.tree_outputs.copy(), self.round_starts.copy()
        return Forest(*lists, weights, self.num_parallel_tree)

    def _forget(self) -> None:
        # A new dict, so that a thread still packing the old trees stores its result in the old one.
        self.cache = {}


def _as_stored(weights: Iterable[float]) -> list[float]:
    """Round as a file does, so that training goes on alike whether or not the model was saved."""
    return np.fromiter(weights, np.float32).tolist()
