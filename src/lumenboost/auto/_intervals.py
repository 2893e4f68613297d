"""Conformal prediction intervals: out-of-fold errors, measured against their expected size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lumenboost._data.tables.features import ArrayFeatures
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._model.model import Calibration
from lumenboost._model.reshaping import constant_tree
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._types import Doubles, Floats, Longs
from lumenboost.auto._bagging import Bag, FoldModel, checked_margins, checked_rows
from lumenboost.auto._features import Original
from lumenboost.auto._folds import FEW_FOLDS, Blocks, Fold, Validation
from lumenboost.auto._problem import Problem
from lumenboost.auto._recipe import SPREAD, Deadline
from lumenboost.auto._table import Table

_SPREAD_FOLDS = 3
_MOST_RATIOS, _FEW_RATIOS = 1999, 199
_LEAST_SHARE_LEFT = 0.85  # folds that all but memorise their rows overstate what averaging gains
_SMALLEST_ERROR = 0.01  # of the mean: the gamma loss cannot take zeros


def calibrate(bag: Bag, deadline: Deadline) -> Calibration:
    """Learn the size of the bag's errors from the rows that checked it."""
    table, members, problem = bag.table, bag.members, bag.table.problem
    checked, margins = checked_rows(members), checked_margins(members)
    errors = np.abs(_errors(bag, margins, checked))[0]
    if table.scale is not None:  # the stored model's margins lack its intercept
        margins = (margins - bag.constants[0]) * np.float32(table.scale.unit)
    sizes = np.maximum(errors / (errors.mean() or 1), _SMALLEST_ERROR).astype(np.float32)

    columns = np.vstack([np.hstack([m.columns[:, m.checked] for m in members]), margins])
    spread = _spread_bag(problem, columns, sizes, checked)
    is_checked = bool(spread.table.problem.validation.folds)
    if is_checked:
        spread.boost(spread.members, SPREAD, deadline)
    expected = np.exp(spread.out_of_fold() if is_checked else spread.start)[0]
    ratios = errors / expected * _share_left_by_averaging(bag)
    is_compact, n_features = problem.options.compact, table.stored[0].n_features
    ratios = _thinned(np.sort(ratios), _FEW_RATIOS if is_compact else _MOST_RATIOS)
    # The stored model reads the main booster's rows, with the margin after them.
    positions = np.append(table.positions[: len(columns) - 1], n_features)
    trees = spread.mean_trees(1 if is_compact else None)
    return Calibration(
        spread.model(trees, positions, Schema(n_features + 1)), ratios, _floor(problem)
    )


def quantile_shifts(bag: Bag) -> list[Tree]:
    """Return a round that brings each quantile to its level out of fold.

    Trees follow their own rows too closely, which draws the quantiles together.
    """
    targets: Any = bag.table.targets.take(checked_rows(bag.members))
    residuals = targets.labels - bag.objective.scores(checked_margins(bag.members), 1)
    fits = (
        bag.objective.estimate_base_score(replace(targets, labels=r[None]), 1) for r in residuals
    )
    return [constant_tree(fit[output], bag.row_hessian) for output, fit in enumerate(fits)]


def _spread_bag(problem: Problem, columns: Floats, sizes: Floats, rows: Longs) -> Bag:
    block_of_row = np.unique(problem.blocks.of_row[rows], return_inverse=True)[1]
    blocks = Blocks(np.zeros_like(block_of_row), block_of_row % _SPREAD_FOLDS)
    folds, params = blocks.dealt(_SPREAD_FOLDS), problem.params
    settings = {"objective": "reg:gamma", "max_delta_step": 1}
    errors = Problem(
        ArrayFeatures(columns.T),
        Schema(len(columns)),
        Targets(len(sizes), sizes[None]),
        Validation(blocks, folds, folds, folds),
        Params.parse(settings | {"nthread": params.nthread, "seed": params.seed}),
    )
    features = [Original(errors, index) for index in range(len(columns))]
    return Bag(Table(errors, features), folds or [Fold.whole(len(sizes))])


def _floor(problem: Problem) -> float | None:
    """Half the smallest label, unless it is negative. Few new rows lie below even that label."""
    labels: Any = problem.targets.labels if problem.scale is None else problem.scale.labels
    return float(labels.min()) / 2 if labels.min() >= 0 else None


def _errors(bag: Bag, margins: Floats, rows: Longs) -> Doubles:
    """Return the errors of [any number, rows] margins, in the user's units."""
    table = bag.table
    if table.scale is not None:
        return table.scale.predictions(margins) - table.scale.labels[rows]
    assert table.targets.labels is not None
    predictions = bag.objective.transform(margins.reshape(-1, 1).copy(), 1)
    return predictions.reshape(margins.shape).astype(np.float64) - table.targets.labels[0, rows]


def _share_left_by_averaging(bag: Bag) -> float:
    """Return how large the errors of the members' mean are, as a share of a single member's.

    Only one member is checked on each row, so this is measured on those that trained on it. Their
    errors are too small, but the mean's are too small by about the same factor.
    """
    table, members = bag.table, bag.members
    if not _are_dealt(table.problem, members):
        return 1.0
    together = alone = 0.0
    for member in members:
        margins = np.vstack([m.margins[:, member.checked] for m in members if m is not member])
        errors = _errors(bag, margins, member.checked)
        together += np.abs(errors.mean(axis=0)).sum()
        alone += np.abs(errors).mean(axis=0).sum()
    return max(together / alone, _LEAST_SHARE_LEFT) if alone else 1.0


def _are_dealt(problem: Problem, members: Sequence[FoldModel]) -> bool:
    """Tell whether the members are several, and each trained on all rows that check the others."""
    sizes = [np.count_nonzero(member.fold.training | member.fold.checking) for member in members]
    is_once = len(checked_rows(members)) == problem.targets.n_rows
    return len(members) >= FEW_FOLDS and is_once and min(sizes) == problem.targets.n_rows


def _thinned(ratios: Doubles, most: int = _MOST_RATIOS) -> Doubles:
    """Keep evenly spaced ranks, rounded up so that no interval gets narrower."""
    count = min(len(ratios), most)
    ranks = -(-np.arange(1, count + 1) * (len(ratios) + 1) // (count + 1))
    return ratios[ranks - 1]
