"""The whole fit.

1. deal the rows into folds, and encode the categories within each
2. choose a ridge model for folds to start from
3. run a quick pilot, and choose the settings from it
4. grow the folds' trees in step, until their joint out-of-fold loss stops falling
5. average the folds into one model; for regression, calibrate its intervals
"""

from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError
from lumenboost._model.derived import dense_rows
from lumenboost._model.model import Summary
from lumenboost._objectives import make_objective
from lumenboost._params import Params
from lumenboost._types import Doubles, Floats, Longs
from lumenboost.auto._bagging import Bag, FoldModel
from lumenboost.auto._folds import FEW_FOLDS, divide, read_keys
from lumenboost.auto._intervals import calibrate
from lumenboost.auto._recipe import PILOT, Deadline, Findings, Recipe, choose
from lumenboost.auto._ridge import Ridge
from lumenboost.auto._scale import choose_scale
from lumenboost.auto._table import Table
from lumenboost.core import Booster


def train_automatically(
    dataset: Dataset,
    params: Params,
    deadline: Deadline,
    labels: np.ndarray,
    groups: Any = None,
    time: Any = None,
) -> tuple[Booster, Floats | Doubles]:
    """Return the model, and [rows, outputs] out-of-fold margins in the dtype of its own.

    `params` holds the objective, the constraints, the seed and the number of threads. `labels` are
    the dataset's, with the digits that float32 lost.
    """
    table, used_rows = _make_table(dataset, params, groups, time, labels)
    folds, is_ordered, scale = table.folds(), table.blocks.is_ordered, table.scale
    bag = Bag(table, folds or [table.blocks.whole()])
    ridge, summary, calibration = Ridge(bag), Summary(bag.metric.name, None, {}, {}), None
    margins = np.full((dataset.n_rows, len(bag.start)), np.nan, np.float64 if scale else np.float32)
    if folds:
        penalty = ridge.choose_penalty(deadline.part(0.15))
        # What is left over is for the intervals and, with time-ordered rows, for a second fit.
        share = 0.35 if is_ordered else 0.85
        found = _run_pilot(bag, ridge, penalty, deadline.part(share))
        if len(folds) > FEW_FOLDS and not found.has_time_for(len(folds)):
            folds = table.blocks.folds(FEW_FOLDS)
            bag = Bag(table, folds)
            ridge = Ridge(bag)
        recipe = choose(found, table.targets.n_rows, len(folds))
        ridge.apply(penalty)
        rounds = bag.boost(bag.members, recipe, deadline.part(share))
        losses = {done: table.unit * loss for done, loss in bag.losses.items()}
        score, out_of_fold = losses[rounds], bag.out_of_fold().T
        margins[used_rows] = out_of_fold if scale is None else scale.margins(out_of_fold)
        if bag.objective.task == "regression":
            calibration = calibrate(bag, deadline.part(share))
        if is_ordered:
            bag, ridge, rounds = _refit(table, recipe, rounds, penalty, deadline.part(0.9))
        validation = "time" if is_ordered else "rows" if groups is None else "groups"
        settings = {"validation": validation, "folds": len(folds), "ridge_penalty": penalty}
        settings |= _describe(recipe, rounds, bag) | table.describe()
        summary = Summary(summary.metric, score, settings, losses)
    model = bag.averaged(ridge.trees())
    model = replace(model, derived=table.encodings(), calibration=calibration, summary=summary)
    return Booster._holding(model), margins


def _make_table(
    dataset: Dataset, params: Params, groups: Any, time: Any, labels: np.ndarray
) -> tuple[Table, Longs]:
    """Check the data. Return the table of the rows that have weight, and their numbers."""
    if groups is not None and time is not None:
        raise XGBoostError("Give either groups or time, not both.")
    rows, schema = dense_rows(dataset.features), dataset.schema
    if not dataset.n_rows or not schema.n_features:
        raise XGBoostError(
            f"X has {dataset.n_rows} sample(s) and {schema.n_features} feature(s) "
            f"(shape=({dataset.n_rows}, {schema.n_features})) while a minimum of 1 is required."
        )
    targets, used = _counted_targets(dataset, params)
    keys = {"groups": groups, "time": time}
    for name, value in keys.items():
        if (ranks := read_keys(value, name, dataset.n_rows)) is not None:
            keys[name] = ranks[used]
    if (scale := choose_scale(labels.ravel()[used].astype(np.float64), params)) is not None:
        targets = scale.applied_to(targets)
    assert targets.labels is not None
    blocks = divide(targets.labels[0], keys["groups"], keys["time"], params.seed % 2**64)
    for name, value in keys.items():
        if value is not None and blocks.count < 2:
            raise XGBoostError(f"{name} leaves no rows to hold out: it needs more distinct values.")
    rows = rows if len(used) == len(rows) else rows[used]
    resolved = params.for_features(schema.names, schema.n_features)
    return Table(rows, schema, targets, blocks, resolved, scale), used


def _counted_targets(dataset: Dataset, params: Params) -> tuple[Targets, Longs]:
    """Return the targets of the rows that have weight, with a mean weight of 1, and those rows."""
    targets, used = dataset.targets, np.arange(dataset.n_rows)
    if targets.labels is None or len(targets.labels) != 1:
        raise XGBoostError("y must be one column. For several, use MultiOutputRegressor.")
    make_objective(params).check_labels(targets)
    if targets.weights is None:
        return targets, used
    if not targets.weights.any():
        raise XGBoostError("sample_weight is zero in every row.")
    used = np.flatnonzero(targets.weights)
    weights = targets.weights[used].astype(np.float64)
    return replace(targets.take(used), weights=(weights / weights.mean()).astype(np.float32)), used


def _run_pilot(bag: Bag, ridge: Ridge, penalty: float | None, deadline: Deadline) -> Findings:
    """Grow one of a few folds, which has enough rows to be judged alone."""
    pilot = bag.new_model(bag.table.blocks.folds(FEW_FOLDS)[-1])
    pilot.start, started = ridge.margins(pilot, penalty), monotonic()
    rounds = bag.boost([pilot], PILOT, deadline.part(0.2))
    seconds = (monotonic() - started) / (rounds + PILOT.patience * PILOT.rounds_per_check)
    constant, reached = (_error(bag, pilot, m) for m in (bag.start, pilot.margins))
    noise = reached / constant if reached < constant else 1.0
    return Findings(rounds, noise, deadline.seconds_left / max(seconds, 1e-6))


def _error(bag: Bag, member: FoldModel, margins: Floats) -> float:
    """Return a loss that is zero at best, on the rows that check the member."""
    if bag.objective.task != "regression":
        return bag.loss_for([member])([margins])
    labels: Any = bag.table.targets.labels
    predictions = bag.objective.scores(margins.take(member.checked, axis=1), 1)
    return float(np.square(predictions - labels[:, member.checked], dtype=np.float64).mean())


def _refit(
    table: Table, recipe: Recipe, rounds: int, penalty: float | None, deadline: Deadline
) -> tuple[Bag, Ridge, int]:
    """Fit all rows, since no fold trained on the latest. Return the rounds that time allowed."""
    bag = Bag(table, [table.blocks.whole()] * len(table.blocks.folds()))
    ridge = Ridge(bag)
    ridge.apply(penalty)
    checks = bag.grow(bag.members, recipe._replace(most_rounds=rounds), deadline)
    return bag, ridge, max(checks, default=0)


def _describe(recipe: Recipe, rounds: int, bag: Bag) -> dict[str, Any]:
    parameters = recipe.parameters(0, bag.row_hessian)
    rounded = {name: float(f"{value:.3g}") for name, value in parameters.items()}
    return rounded | {"rounds": rounds, "max_depth": recipe.depths[: len(bag.members)]}
