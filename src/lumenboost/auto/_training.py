"""The whole fit.

1. deal the rows into folds
2. choose the features: the user's columns, and those derived from them that pay
3. choose a ridge model for folds to start from
4. run a quick pilot, and choose the settings from it
5. grow the folds' trees in step, until their joint out-of-fold loss stops falling
6. for regression, calibrate the intervals
7. average the folds into one model, and compact it if asked
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._errors import warn
from lumenboost._model import files
from lumenboost._model.model import Calibration, Model, Summary
from lumenboost._model.tree import Tree
from lumenboost._params import Params
from lumenboost._types import Doubles, Floats
from lumenboost.auto._bagging import Bag, FoldModel
from lumenboost.auto._compact import compact_trees
from lumenboost.auto._criterion import Criterion
from lumenboost.auto._features import Original
from lumenboost.auto._folds import Fold
from lumenboost.auto._intervals import calibrate, quantile_shifts
from lumenboost.auto._problem import Options, read_problem
from lumenboost.auto._recipe import PILOT, Deadline, Findings, Recipe, choose
from lumenboost.auto._ridge import Ridge
from lumenboost.auto._search import choose_design
from lumenboost.auto._table import Table
from lumenboost.core import Booster


def train_automatically(
    dataset: Dataset, params: Params, deadline: Deadline, labels: np.ndarray, options: Options
) -> tuple[Booster, Floats | Doubles]:
    """Return the model, and [rows, outputs] out-of-fold margins in the dtype of its own.

    `params` holds the objective, the metric, the constraints, the seed and the number of threads.
    `labels` are the dataset's, with the digits that float32 lost.
    """
    problem, used_rows = read_problem(dataset, labels, params, options)
    design = choose_design(problem, deadline.part(0.3))
    table, scale = Table(problem, design.features, design.has_trend), problem.scale
    columns = _describe_columns(table)
    if problem.validation.folds:
        fit = _cross_validate(table, design.tree_options, columns, deadline)
    else:
        fit = _fit_one_row(table)
    model = _as_model(fit, deadline)
    if unused := columns["unused"]:
        warn(
            f"AutoBoost leaves out {len(unused)} column(s) that hold no values, or values that "
            f"show no link to the target, as with identifiers: {', '.join(map(repr, unused))}."
        )
    dtype = np.float32 if scale is None else np.float64
    margins = np.full((dataset.n_rows, len(fit.out_of_fold)), np.nan, dtype)
    margins[used_rows] = (fit.out_of_fold if scale is None else scale.margins(fit.out_of_fold)).T
    return Booster._holding(model), margins


class _Fit(NamedTuple):
    bag: Bag
    ridge: Ridge
    summary: Summary
    out_of_fold: Floats  # [outputs, rows]
    calibration: Calibration | None = None
    shifts: Sequence[Tree] = ()


def _fit_one_row(table: Table) -> _Fit:
    bag = Bag(table, [Fold.whole(table.targets.n_rows)])
    name = (Criterion.of(table.problem) or bag.metric).name
    return _Fit(bag, Ridge(bag), Summary(name, None, {}, {}), bag.out_of_fold())


def _cross_validate(
    table: Table, tree_options: Mapping[str, Any], columns: dict[str, Any], deadline: Deadline
) -> _Fit:
    problem, validation = table.problem, table.problem.validation
    folds = validation.few_folds if table.is_large else validation.folds
    ridge = Ridge(bag := Bag(table, folds))
    penalty = ridge.choose_penalty(deadline.part(0.15))
    needs_refit = not np.any([fold.training for fold in folds], axis=0).all()
    share = 0.35 if needs_refit else 0.85  # the rest is for the intervals, and for any second fit
    found = _run_pilot(bag, ridge, penalty, deadline.part(share))
    if len(folds) > len(validation.few_folds) and not found.has_time_for(len(folds)):
        folds = validation.few_folds
        ridge = Ridge(bag := Bag(table, folds))
    recipe = choose(found, table.targets.n_rows, len(folds))._replace(tree_options=tree_options)
    ridge.apply(penalty)
    criterion = Criterion.of(problem)
    rounds = bag.boost(bag.members, recipe, deadline.part(share), criterion)

    factor = table.unit if criterion is None else criterion.sign
    scores = {done: factor * score for done, score in bag.scores.items()}
    score, out_of_fold, calibration = scores[rounds], bag.out_of_fold(), None
    if bag.objective.task == "regression" and len(bag.start) == 1:
        calibration = calibrate(bag, deadline.part(share))
    shifts = quantile_shifts(bag) if bag.objective.levels else []
    if needs_refit:  # since some rows trained no fold
        ridge = Ridge(bag := Bag(table, [Fold.whole(table.targets.n_rows)] * len(folds)))
        ridge.apply(penalty)
        checks = bag.grow(bag.members, recipe._replace(most_rounds=rounds), deadline.part(0.9))
        rounds = max(checks, default=0)
    settings = {"validation": _describe_validation(problem.options), "folds": len(folds)}
    settings |= {"ridge_penalty": penalty} | _describe(recipe, rounds, bag)
    name = (criterion or bag.metric).name
    summary = Summary(name, score, settings | columns, scores)
    return _Fit(bag, ridge, summary, out_of_fold, calibration, shifts)


def _as_model(fit: _Fit, deadline: Deadline) -> Model:
    bag, table = fit.bag, fit.bag.table
    schema, derived = table.stored

    def holding(trees: Sequence[Tree]) -> Model:
        model = bag.model([*trees, *fit.shifts], table.positions, schema)
        return replace(model, derived=derived, calibration=fit.calibration, summary=fit.summary)

    trees = fit.ridge.trees() + bag.mean_trees()
    if table.problem.options.compact:
        trees = compact_trees(bag, fit.ridge, trees, len(files.to_bytes(holding([]))), deadline)
    return holding(trees)


def _describe_validation(options: Options) -> str:
    given = [name for name in ("time", "groups") if getattr(options, name) is not None]
    return " and ".join(given) or "rows" if isinstance(options.cv, int | None) else "cv"


def _describe_columns(table: Table) -> dict[str, Any]:
    """Say what was derived and from which of the user's columns, and which were of no use."""
    schema, everything = table.problem.schema, table.problem.all_rows
    names: Any = schema.names or range(schema.n_features)
    encoded = {index for each in table.derived for index in each.origins}
    used = encoded.union(
        each.index
        for each in table.features
        if isinstance(each, Original)
        and (table.is_sparse or not np.isnan(each.values(everything)).all())
    )
    return {
        "derived": [each.name for each in table.stored[1]],
        "encoded": [names[index] for index in sorted(encoded)],
        "unused": [name for index, name in enumerate(names) if index not in used],
        "trend": names[table.problem.clock] if table.has_trend else None,
    }


def _run_pilot(bag: Bag, ridge: Ridge, penalty: float | None, deadline: Deadline) -> Findings:
    """Grow one of a few folds, which has enough rows to be judged alone."""
    pilot = bag.new_model(bag.table.problem.validation.trial_folds[-1])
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


def _describe(recipe: Recipe, rounds: int, bag: Bag) -> dict[str, Any]:
    parameters = recipe.parameters(1, bag.row_hessian)
    rounded = {name: float(f"{value:.3g}") for name, value in parameters.items()}
    del rounded["colsample_bytree"]
    depths = recipe.depths[: len(bag.members)]
    return rounded | {"rounds": rounds, "max_depth": depths, **recipe.tree_options}
