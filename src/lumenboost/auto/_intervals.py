"""Conformal prediction intervals: out-of-fold errors, measured against their expected size."""

import numpy as np

from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._model.model import Calibration
from lumenboost._params import Params
from lumenboost._types import Doubles, Floats, Longs
from lumenboost.auto._bagging import Bag
from lumenboost.auto._folds import FEW_FOLDS, Blocks
from lumenboost.auto._recipe import SPREAD, Deadline
from lumenboost.auto._table import Table

_SPREAD_FOLDS = 3
_MOST_RATIOS = 1999
_LEAST_SHARE_LEFT = 0.85  # folds that all but memorise their rows overstate what averaging gains
_SMALLEST_ERROR = 0.01  # of the mean: the gamma loss cannot take zeros


def calibrate(bag: Bag, deadline: Deadline) -> Calibration:
    """Learn the size of the bag's errors from the rows that checked it."""
    table, members, n_threads = bag.table, bag.members, bag.table.params.nthread
    checked = np.concatenate([member.checked for member in members])
    margins = bag.out_of_fold()[:, checked]
    errors = np.abs(_errors(bag, margins, checked))[0]
    if table.scale is not None:  # the stored model's margins lack its intercept
        margins = (margins - bag.start[0, 0]) * np.float32(table.scale.unit)
    sizes = np.maximum(errors / (errors.mean() or 1), _SMALLEST_ERROR).astype(np.float32)

    columns = np.vstack([np.hstack([m.columns[:, m.checked] for m in members]), margins])
    found, block_of_row = np.unique(table.blocks.of_row[checked], return_inverse=True)
    blocks = Blocks(block_of_row % _SPREAD_FOLDS, min(len(found), _SPREAD_FOLDS), is_ordered=False)
    settings = {"objective": "reg:gamma", "max_delta_step": 1, "nthread": n_threads}
    params = Params.parse(settings | {"seed": table.params.seed})
    errors_table = Table(
        columns.T, Schema(len(columns)), Targets(len(sizes), sizes[None]), blocks, params
    )
    # The stored model reads the main booster's rows, with the margin after them.
    width = table.model_schema.n_features
    errors_table.positions = np.append(table.positions, width)
    errors_table.model_schema = Schema(width + 1)
    folds = blocks.folds()
    spread = Bag(errors_table, folds or [blocks.whole()])
    if folds:
        spread.boost(spread.members, SPREAD, deadline)
    expected = np.exp(spread.out_of_fold() if folds else spread.start)[0]
    ratios = np.sort(errors / expected) * _share_left_by_averaging(bag)
    return Calibration(spread.averaged(), _thinned(ratios))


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
    if table.blocks.is_ordered or len(members) < FEW_FOLDS:
        return 1.0
    together = alone = 0.0
    for member in members:
        margins = np.vstack([m.margins[:, member.checked] for m in members if m is not member])
        errors = _errors(bag, margins, member.checked)
        together += np.abs(errors.mean(axis=0)).sum()
        alone += np.abs(errors).mean(axis=0).sum()
    return max(together / alone, _LEAST_SHARE_LEFT) if alone else 1.0


def _thinned(ratios: Doubles) -> Doubles:
    """Keep evenly spaced ranks, rounded up so that no interval gets narrower."""
    count = min(len(ratios), _MOST_RATIOS)
    ranks = -(-np.arange(1, count + 1) * (len(ratios) + 1) // (count + 1))
    return ratios[ranks - 1]
