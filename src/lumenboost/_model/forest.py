"""The trees of a model, in the order in which their leaves are added."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from lumenboost._model.tree import Tree, has_terms


class Round(NamedTuple):
    trees: Sequence[Tree]
    # The output that each tree adds to. A tree with vector leaves adds to all, and has 0 here.
    outputs: Sequence[int]


class Forest:
    """A forest never changes, so whatever is made from one stays true of it.

    A forest and those grown from it share one list of rounds, of which each sees a prefix. So a
    new round costs the same however many came before.
    """

    def __init__(
        self,
        rounds: Iterable[Round] = (),
        tree_weights: Iterable[float] | None = None,
        num_parallel_tree: int = 1,
    ) -> None:
        self._shared = list(rounds)
        self.n_rounds = len(self._shared)
        # DART's factor on each tree's leaves; None when every factor is 1. They are rounded as in
        # a file, so that training goes on alike whether or not the model was saved.
        self.tree_weights: list[float] | None = (
            None if tree_weights is None else np.fromiter(tree_weights, np.float32).tolist()
        )
        self.num_parallel_tree = num_parallel_tree
        self.has_linear_leaves = any(has_terms(round.trees) for round in self._shared)
        self.cache: dict[Any, Any] = {}  # derived forms, such as those that prediction walks

    @property
    def rounds(self) -> list[Round]:
        return self._shared[: self.n_rounds]

    @cached_property
    def trees(self) -> list[Tree]:
        return [tree for round in self.rounds for tree in round.trees]

    @cached_property
    def tree_outputs(self) -> list[int]:
        return [output for round in self.rounds for output in round.outputs]

    @cached_property
    def round_starts(self) -> list[int]:
        """The first tree of each round, then the number of trees."""
        return list(accumulate((len(round.trees) for round in self.rounds), initial=0))

    @property
    def has_vector_leaves(self) -> bool:
        return any(tree.values.shape[1] > 1 for tree in self.trees)

    def tree_range(self, rounds: range) -> range:
        """Return the ids of the trees in consecutive `rounds`."""
        return range(self.round_starts[rounds.start], self.round_starts[rounds.stop])

    def with_round(
        self, round: Round, num_parallel_tree: int, weights: Sequence[float] | None = None
    ) -> Forest:
        all_weights = None
        if weights is not None or self.tree_weights is not None:
            earlier = self.tree_weights or [1.0] * len(self.trees)
            all_weights = [*earlier, *(weights or [1.0] * len(round.trees))]
        shared, index = self._shared, self.n_rounds
        if len(shared) == index:
            shared.append(round)
        if shared[index] is not round:  # another forest, perhaps in another thread, went on first
            shared = [*shared[:index], round]
        grown = Forest((), all_weights, num_parallel_tree)
        grown._shared, grown.n_rounds = shared, index + 1
        grown.has_linear_leaves = self.has_linear_leaves or has_terms(round.trees)
        return grown

    def rounds_since(self, earlier: Forest) -> list[Round] | None:
        """Return the rounds that `earlier` lacks, or None unless they are the only difference."""
        weights, theirs = self.tree_weights, earlier.tree_weights
        if self._shared is not earlier._shared or self.n_rounds < earlier.n_rounds:
            return None
        if weights != theirs and (not weights or not theirs or weights[: len(theirs)] != theirs):
            return None
        return self._shared[earlier.n_rounds : self.n_rounds]

    def reweighted(self, weights: Iterable[float] | None) -> Forest:
        return Forest(self.rounds, weights, self.num_parallel_tree)

    def sliced(self, indices: range) -> Forest:
        """Return a forest of the given rounds."""
        rounds, weights = self.rounds, None
        if (own := self.tree_weights) is not None and indices:
            starts = self.round_starts
            weights = [w for index in indices for w in own[starts[index] : starts[index + 1]]]
        return Forest([rounds[index] for index in indices], weights, self.num_parallel_tree)
