"""Choosing features by *trials*: quick fits of a few folds, judged on the rows that check them.

A change is kept if its trial beats the best so far by more than chance. Pairs of features are too
many to try one by one. So one trial is given them all, and only those whose splits helped the
checking rows go on to a trial of their own.
"""

import os
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from lumenboost._data.tables.features import ArrayFeatures, SparseFeatures
from lumenboost._inference.margins import leaf_indices
from lumenboost._model.tree import NO_CHILD, join_nodes
from lumenboost._types import Doubles
from lumenboost.auto._bagging import Bag, FoldModel
from lumenboost.auto._candidates import Candidates
from lumenboost.auto._features import Feature
from lumenboost.auto._problem import Problem
from lumenboost.auto._recipe import PILOT, Deadline, Recipe
from lumenboost.auto._ridge import PENALTIES, Ridge
from lumenboost.auto._table import Table
E_=lambda k,d: float(os.environ.get(k,d))
LOG={}
TRIAL=PILOT._replace(most_rounds=int(E_("TR",160)))

_MOST_ROWS = 20_000  # in a trial
_FEWEST_ROWS, _FEWEST_FOR_PAIRS = 50, 300
_N_BATCHES = 16  # of a fold's checking rows, whose spread gives a standard error
# In standard errors: a comparison goes on to another fold only between the first and the last.
_HOPELESS, _ENOUGH, _CERTAIN = E_("HOPELESS",0.5), E_("Z",2.3), 4.0


class Trial:
    """Each fold is fitted when it is first asked for."""

    def __init__(self, table: Table, recipe: Recipe, deadline: Deadline) -> None:
        self.table, self._recipe, self._deadline = table, recipe, deadline
        folds = table.problem.validation.trial_folds
        self.folds = [fold for fold in folds if all(rows[table.rows].any() for rows in fold)]
        self._bags: dict[int, Bag] = {}

    def bag(self, index: int) -> Bag:
        if index not in self._bags:
            bag = self._bags[index] = Bag(self.table, [self.folds[index]])
            if self.table.trend is not None:
                Ridge(bag).apply(PENALTIES[0])
            bag.boost(bag.members, self._recipe, self._deadline)
        return self._bags[index]

    def beats(self, other: "Trial", enough: float = _ENOUGH) -> bool:
        """Tell whether its loss is lower, on the same rows, by enough standard errors."""
        gains, lead = np.empty(0), 0.0
        for index in range(len(self.folds)):
            ours, theirs = (each.bag(index).losses_in_batches(_N_BATCHES) for each in (self, other))
            if not self._deadline.seconds_left:
                return False
            gains = np.append(gains, theirs - ours)
            lead = gains.sum() / (gains.std() * np.sqrt(len(gains)) or 1)
            # Periods differ more than their rows let on, so each has its say.
            if not (self.table.problem.blocks.is_ordered or _HOPELESS * (index - 1) < lead < _CERTAIN):
                break
        LOG.setdefault("t",[]).append((round(gains.mean()/theirs.mean(),3), round(lead,1), index+1))
        self.gain=gains.mean()/theirs.mean()
        return lead > enough

    def training_gains(self) -> Doubles:
        nodes = join_nodes(self.bag(0).members[0].trees)
        splits = nodes[nodes["left"] != NO_CHILD]
        return np.bincount(splits["feature"], splits["gain"], self.table.n_columns)

    def checking_gains(self) -> Doubles:
        """Return how far the splits on each column lowered the loss of the checking rows.

        It takes the last folds, and `beats` the first, so that no rows both choose and confirm.
        """
        last = len(self.folds) - 1
        is_enough = not last or len(self.bag(last).members[0].checked) >= E_("SROWS",1000)
        bags = [self.bag(last)] if is_enough else [self.bag(last), self.bag(last - 1)]
        return np.sum([_checking_gains(bag, *bag.members) for bag in bags], axis=0)


def _checking_gains(bag: Bag, member: FoldModel) -> Doubles:
    """A split moves its rows from the node's mean value to its children's, and that changes a loss
    by g·step + h·step²/2."""
    trees, targets = member.trees, bag.table.targets.take(member.checked)
    nodes, margins = join_nodes(trees), member.start[:, member.checked].copy()
    sizes = [len(tree.nodes) for tree in trees]
    roots = np.cumsum([0, *sizes])[:-1]
    rows = ArrayFeatures(member.columns.T[member.checked])
    leaves = (leaf_indices(trees, rows, 1) + roots).T.reshape(-1, *margins.shape)
    values = np.concatenate([np.empty(0), *(tree.values[:, 0] for tree in trees)])
    derivatives = np.empty((2, *leaves.shape), np.float32)
    for round, own in enumerate(leaves):
        bag.objective.gradients(margins, targets, round, *derivatives[:, round], 1)
        margins += values[own]
    by_leaf = (np.bincount(leaves.ravel(), each.ravel(), len(nodes)) for each in derivatives)
    sums = np.stack([*by_leaf, values * nodes["cover"]])
    splits = np.flatnonzero(nodes["left"] != NO_CHILD)
    left, right = ((nodes[side] + np.repeat(roots, sizes))[splits] for side in ("left", "right"))
    for _ in range(max(PILOT.depths)):  # each pass settles another level
        sums[:, splits] = sums[:, left] + sums[:, right]
    (gradients, hessians, _), means = sums, sums[2] / nodes["cover"].clip(1e-30)
    gains = np.zeros(len(splits))
    for child in left, right:
        step = means[child] - means[splits]
        gains -= gradients[child] * step + hessians[child] * step**2 / 2
    return np.bincount(nodes["feature"][splits], gains, bag.table.n_columns)


def choose_table(problem: Problem, deadline: Deadline) -> Table:
    LOG.clear()
    candidates, n_rows = Candidates(problem), problem.targets.n_rows
    features = candidates.required(deadline)
    is_dense = not isinstance(problem.features, SparseFeatures)
    if not (problem.options.derives and is_dense and features and n_rows >= _FEWEST_ROWS):
        return Table(problem, features)
    rows = None
    if n_rows > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(problem.params.seed % 2**64).permutation(n_rows)[:_MOST_ROWS])

    rows = np.arange(n_rows) if rows is None else rows
    def attempt(features, trend=None, recipe=TRIAL):
        return Trial(Table(problem, features, trend, rows), recipe, deadline)

    best, trend = attempt(features), None
    for index, more in enumerate(candidates.from_dates()):
        if more and (trial := attempt(features + more, trend)).beats(best, 1):
            best, features = trial, features + more
        if index == 0 and problem.clock is not None:
            if (trial := attempt(features, problem.clock)).beats(best, 1):
                best, trend = trial, problem.clock
    LOG["more"]=[]
    for _ in range(int(E_("PASSES",2))):
        if n_rows < _FEWEST_FOR_PAIRS: break
        pairs = candidates.from_pairs(dict(zip(features, best.training_gains().tolist())))
        names={f.name for f in features}
        pairs=[p for p in pairs if p.name not in names]
        if not pairs: break
        scout = attempt(features + pairs, trend, PILOT._replace(column_share=1, tree_share=min(max(E_("SHARE",0.25),20/len(pairs)),0.6), most_rounds=int(E_("SR",32)), patience=1))
        gains = scout.checking_gains()[len(features):]
        order = np.argsort(-gains, kind="stable")
        good = [pairs[i] for i in order if gains[i] > E_("REL",0.05)*max(gains.max(),0)]
        total=0
        for fixed in sorted((True,False), key=lambda f: not good or f!=good[0].is_fixed):
            more=[f for f in good if f.is_fixed==fixed][:int(E_("TOP",10))]
            if more and (trial := attempt(features + more, trend)).beats(best):
                best, features = trial, features + more
                total+=trial.gain; LOG["more"]+=[m.name for m in more]
        if total<0.05: break
    t=Table(problem, features, trend); t.options={}
    for name,o in dict(e={"extra_trees":True},v={"multi_strategy":"multi_output_tree"}).items():
        if name in os.environ.get("O","") and (name=="e" or problem.params.num_class):
            if attempt(features,trend,TRIAL._replace(options=o)).beats(best,E_("OZ",0)): t.options|=o; LOG["more"].insert(0,name)
    return t
