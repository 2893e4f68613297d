"""Choosing features and kinds of tree by *trials*: quick fits, judged on the rows that check them.

A change is kept if its trial beats the best so far by more than chance. Pairs of features are too
many to try one by one. So one trial, the *scout*, is given them all, and only those whose splits
helped the checking rows go on to a trial of their own.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.tables.features import ArrayFeatures, SparseFeatures
from lumenboost._inference.margins import leaf_indices
from lumenboost._model.reshaping import Splits
from lumenboost._model.tree import NO_CHILD, join_nodes
from lumenboost._types import Doubles, Longs
from lumenboost.auto._bagging import Bag, FoldModel
from lumenboost.auto._candidates import Candidates
from lumenboost.auto._features import Feature
from lumenboost.auto._problem import Problem
from lumenboost.auto._recipe import SCOUT, TRIAL, Deadline, Recipe
from lumenboost.auto._ridge import PENALTIES, Ridge
from lumenboost.auto._table import Table

_MOST_ROWS = 20_000  # in a trial
_FEWEST_ROWS, _FEWEST_FOR_PAIRS = 50, 300
_N_BATCHES = 16  # of a fold's checking rows, whose spread gives a standard error

# The lead, in standard errors, that a change needs. The more that were passed over, the larger.
_FOR_TREES, _FOR_DATES, _FOR_PAIRS = 0.0, 1.0, 2.3
_FOR_SLOPES = 2.3  # which flatter a single fold: averaging smooths constant leaves too
_NEGLIGIBLE = 0.001  # of the loss, however sure
_ROUNDS_OF_STRUCTURE = 20  # a trial that improves for fewer has no smooth function to follow

_ROWS_TO_SCOUT = 1000
_SCOUTED_AT_ONCE, _LEAST_SHARE, _MOST_SHARE = 20, 0.25, 0.6  # of the columns, in a scout's tree
_MOST_KEPT, _LEAST_GAIN = 10, 0.05  # of the pairs that it found, and as a share of the best's
_WORTH_A_SECOND_PASS = 0.95  # of the loss before the first


class Design(NamedTuple):
    features: Sequence[Feature]
    has_trend: bool = False
    tree_options: Mapping[str, Any] = {}


def choose_design(problem: Problem, deadline: Deadline) -> Design:
    candidates = Candidates(problem)
    design = Design(candidates.required(deadline))
    search = _Search(problem, design, deadline)
    if not (design.features and search.best.folds) or problem.targets.n_rows < _FEWEST_ROWS:
        return design
    if problem.options.derives and not isinstance(problem.features, SparseFeatures):
        short_cycles, long_cycles = candidates.from_dates()
        share_left = search.try_adding(short_cycles, _FOR_DATES)
        if problem.clock is not None and not problem.is_monotone[problem.clock]:
            search.try_design(search.design._replace(has_trend=True), _FOR_DATES)
        if search.design.has_trend and share_left == 1:  # the trend may have drowned them
            search.try_adding(short_cycles, _FOR_DATES)
        search.try_adding(long_cycles, _FOR_DATES)
        has_rows = problem.targets.n_rows >= _FEWEST_FOR_PAIRS
        if has_rows and search.try_pairs(candidates) <= _WORTH_A_SECOND_PASS:
            search.try_pairs(candidates)
    if problem.params.num_class and not problem.is_monotone.any():
        search.try_trees(_FOR_TREES, multi_strategy="multi_output_tree")
    if search.best.n_rounds >= _ROUNDS_OF_STRUCTURE:
        search.try_trees(_FOR_TREES, extra_trees=True)
    if problem.options.linear_leaves:
        search.try_trees(_FOR_SLOPES, linear_tree=True)
    return search.design


class _Search:
    """Each `try_` keeps a change if it pays, and returns the share of the loss that is left."""

    def __init__(self, problem: Problem, design: Design, deadline: Deadline) -> None:
        self._problem, self._deadline = problem, deadline
        rng = np.random.default_rng(problem.params.seed % 2**64)
        self._rows = np.sort(rng.permutation(problem.targets.n_rows)[:_MOST_ROWS])
        self.design, self.best = design, self._trial(design, TRIAL)

    def _trial(self, design: Design, recipe: Recipe) -> "_Trial":
        return _Trial(self._problem, design, self._rows, recipe, self._deadline)

    def try_design(self, design: Design, lead_needed: float) -> float:
        trial = self._trial(design, TRIAL)
        share_left = trial.share_of_loss(self.best, lead_needed)
        if share_left < 1:
            self.design, self.best = design, trial
        return share_left

    def try_adding(self, features: Sequence[Feature], lead_needed: float) -> float:
        return self.try_design(self._with(features), lead_needed) if features else 1.0

    def try_trees(self, lead_needed: float, **options: Any) -> float:
        options = {**self.design.tree_options, **options}
        return self.try_design(self.design._replace(tree_options=options), lead_needed)

    def try_pairs(self, candidates: Candidates) -> float:
        if not self._deadline.seconds_left:
            return 1.0
        features, gains = self.design.features, self.best.training_gains().tolist()
        found = self._scout(candidates.from_pairs(dict(zip(features, gains, strict=True))))
        share_left = 1.0
        # Group means are noisy, and are judged apart from arithmetic. The likelier kind goes first.
        for is_fixed in dict.fromkeys(each.is_fixed for each in found):
            alike = [each for each in found if each.is_fixed == is_fixed]
            share_left *= self.try_adding(alike[:_MOST_KEPT], _FOR_PAIRS)
        return share_left

    def _scout(self, pairs: Sequence[Feature]) -> list[Feature]:
        """Return those that helped, from the best."""
        if not pairs:
            return []
        share = min(max(_SCOUTED_AT_ONCE / len(pairs), _LEAST_SHARE), _MOST_SHARE)
        scout = self._trial(self._with(pairs), SCOUT._replace(tree_share=share))
        gains = scout.checking_gains()[-len(pairs) :]
        least = _LEAST_GAIN * max(gains.max(), 0)
        return [pairs[index] for index in np.argsort(-gains, kind="stable") if gains[index] > least]

    def _with(self, features: Sequence[Feature]) -> Design:
        return self.design._replace(features=[*self.design.features, *features])


class _Trial:
    """Each fold is fitted when it is first asked for."""

    def __init__(
        self, problem: Problem, design: Design, rows: Longs, recipe: Recipe, deadline: Deadline
    ) -> None:
        self._table = Table(problem, design.features, design.has_trend, rows)
        self._recipe, self._deadline = recipe._replace(tree_options=design.tree_options), deadline
        folds = problem.validation.trial_folds
        self.folds = [fold for fold in folds if all(flags[rows].any() for flags in fold)]
        self._bags: dict[int, Bag] = {}
        self._batches: dict[int, Doubles] = {}

    def _bag(self, index: int) -> Bag:
        if index not in self._bags:
            bag = self._bags[index] = Bag(self._table, [self.folds[index]])
            if self._table.has_trend:
                Ridge(bag).apply(PENALTIES[0])
            bag.boost(bag.members, self._recipe, self._deadline)
        return self._bags[index]

    def _losses(self, index: int) -> Doubles:
        if index not in self._batches:
            self._batches[index] = self._bag(index).losses_in_batches(_N_BATCHES)
        return self._batches[index]

    def share_of_loss(self, other: "_Trial", lead_needed: float) -> float:
        """Return its loss as a share of the other's, if it leads by enough; and otherwise 1."""
        gains, total = np.empty(0), 0.0
        for index in range(len(self.folds)):
            if self._deadline.seconds_left:
                gains = np.append(gains, other._losses(index) - self._losses(index))
                total += other._losses(index).sum()
            if not self._deadline.seconds_left:
                return 1.0
            lead = gains.sum() / (gains.std() * np.sqrt(len(gains)) or 1)
            done = (index + 1) / len(self.folds)
            doubt = np.sqrt((1 - done) / done) / 2  # of how the other folds would change the lead
            is_open = lead_needed * np.sqrt(done) - doubt < lead < lead_needed + 1.5 * doubt
            # Periods differ more than their rows let on, so each has its say.
            if not (is_open or self._table.problem.blocks.is_ordered):
                break
        saved = gains.sum() / (abs(total) or 1)
        return 1 - saved if lead > lead_needed and saved > _NEGLIGIBLE else 1.0

    @property
    def n_rounds(self) -> int:
        return len(self._bag(0).members[0].rounds)

    def training_gains(self) -> Doubles:
        nodes = join_nodes(self._bag(0).members[0].trees)
        splits = nodes[nodes["left"] != NO_CHILD]
        return np.bincount(splits["feature"], splits["gain"], self._table.n_columns)

    def checking_gains(self) -> Doubles:
        """Return how far the splits on each column lowered the loss of the checking rows.

        It takes the last folds, and comparisons the first, so few rows both choose and confirm.
        """
        bags = [self._bag(len(self.folds) - 1)]
        if len(self.folds) > 1 and len(bags[0].members[0].checked) < _ROWS_TO_SCOUT:
            bags.append(self._bag(len(self.folds) - 2))
        return np.sum([_checking_gains(bag, *bag.members) for bag in bags], axis=0)


def _checking_gains(bag: Bag, member: FoldModel) -> Doubles:
    """A split steps from a node's mean to its children's, and the loss by g·step + h·step²/2."""
    trees, targets = member.trees, bag.table.targets.take(member.checked)
    if not trees:
        return np.zeros(bag.table.n_columns)
    splits, margins = Splits(trees), member.start[:, member.checked].copy()
    rows = ArrayFeatures(member.columns.T[member.checked])
    leaves = (leaf_indices(trees, rows, 1) + splits.roots).T.reshape(-1, *margins.shape)
    gradients, hessians = np.empty((2, *leaves.shape), np.float32)
    for round, own in enumerate(leaves):
        bag.objective.gradients(margins, targets, round, gradients[round], hessians[round], 1)
        margins += splits.values[own]
    slopes, curvatures = (
        splits.totals(np.bincount(leaves.ravel(), each.ravel(), len(splits.values)))
        for each in (gradients, hessians)
    )
    gains = np.zeros(len(splits.at))
    for child in splits.left, splits.right:
        step = splits.means[child] - splits.means[splits.at]
        gains -= slopes[child] * step + curvatures[child] * step**2 / 2
    return np.bincount(splits.features, gains, bag.table.n_columns)
