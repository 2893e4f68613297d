"""The whole fit.

1. deal the rows into folds
2. choose the features: the user's columns, and those derived from them that pay
3. choose a ridge model for folds to start from
4. run a quick pilot, and choose the settings from it
5. grow the folds' trees in step, until their joint out-of-fold loss stops falling
6. average the folds into one model; for regression, calibrate its intervals
"""

from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._errors import warn
from lumenboost._model.model import Summary
from lumenboost._params import Params
from lumenboost._types import Doubles, Floats
from lumenboost.auto._bagging import Bag, FoldModel
from lumenboost.auto._criterion import Criterion
from lumenboost.auto._features import Original
from lumenboost.auto._folds import Fold
from lumenboost.auto._intervals import calibrate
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
    criterion, validation, scale = Criterion.of(problem), problem.validation, problem.scale
    design = choose_design(problem, deadline.part(0.3))
    table = Table(problem, design.features, design.has_trend)
    schema, derived = table.stored()
    columns = _describe_columns(table, [each.name for each in derived])
    folds = validation.few_folds if table.is_large else validation.folds
    whole = Fold.whole(problem.targets.n_rows)
    bag = Bag(table, folds or [whole])
    name = bag.metric.name if criterion is None else criterion.name
    ridge, summary, calibration = Ridge(bag), Summary(name, None, {}, {}), None
    margins = np.full((dataset.n_rows, len(bag.start)), np.nan, np.float64 if scale else np.float32)
    if folds:
        penalty = ridge.choose_penalty(deadline.part(0.15))
        needs_refit = not np.any([fold.training for fold in folds], axis=0).all()
        # What is left over is for the intervals, and for any second fit.
        share = 0.35 if needs_refit else 0.85
        found = _run_pilot(bag, ridge, penalty, deadline.part(share))
        if len(folds) > len(validation.few_folds) and not found.has_time_for(len(folds)):
            folds = validation.few_folds
            bag = Bag(table, folds)
            ridge = Ridge(bag)
        recipe = choose(found, table.targets.n_rows, len(folds))
        recipe = recipe._replace(tree_options=design.tree_options)
        ridge.apply(penalty)
        rounds = bag.boost(bag.members, recipe, deadline.part(share), criterion)
        factor = table.unit if criterion is None else criterion.sign
        scores = {done: factor * score for done, score in bag.scores.items()}
        score, out_of_fold = scores[rounds], bag.out_of_fold().T
        margins[used_rows] = out_of_fold if scale is None else scale.margins(out_of_fold)
        if bag.objective.task == "regression" and len(bag.start) == 1:
            calibration = calibrate(bag, table.positions, schema.n_features, deadline.part(share))
        if needs_refit:
            bag, ridge, rounds = _refit(
                Bag(table, [whole] * len(folds)), recipe, rounds, penalty, deadline.part(0.9)
            )
        settings = {
            "validation": _describe_validation(options),
            "folds": len(folds),
            "ridge_penalty": penalty,
        }
        settings |= _describe(recipe, rounds, bag) | columns
        summary = Summary(name, score, settings, scores)
    model = bag.averaged(ridge.trees(), table.positions, schema)
    model = replace(model, derived=derived, calibration=calibration, summary=summary)
    if unused := columns["unused"]:
        warn(
            f"AutoBoost leaves out {len(unused)} column(s) that hold no values, or values that "
            f"say nothing of other rows, as identifiers do: {', '.join(map(repr, unused))}."
        )
    return Booster._holding(model), margins


def _describe_validation(options: Options) -> str:
    given = [name for name in ("time", "groups") if getattr(options, name) is not None]
    return " and ".join(given) or "rows" if isinstance(options.cv, int | None) else "cv"


def _describe_columns(table: Table, derived: list[str]) -> dict[str, Any]:
    """Say what was derived and from which of the user's columns, and which were of no use."""
    schema, everything = table.problem.schema, table.problem.weights > 0
    names: Any = schema.names or range(schema.n_features)
    encoded = {index for each in table.derived for index in each.origins}
    used = encoded.union(
        each.index
        for each in table.features
        if isinstance(each, Original)
        and (table.is_sparse or not np.isnan(each.values(everything)).all())
    )
    return {
        "derived": derived,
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


def _refit(
    bag: Bag, recipe: Recipe, rounds: int, penalty: float | None, deadline: Deadline
) -> tuple[Bag, Ridge, int]:
    """Fit all rows, since some trained no fold. Return the rounds that time allowed."""
    ridge = Ridge(bag)
    ridge.apply(penalty)
    checks = bag.grow(bag.members, recipe._replace(most_rounds=rounds), deadline)
    return bag, ridge, max(checks, default=0)


def _describe(recipe: Recipe, rounds: int, bag: Bag) -> dict[str, Any]:
    parameters = recipe.parameters(1, bag.row_hessian)
    rounded = {name: float(f"{value:.3g}") for name, value in parameters.items()}
    del rounded["colsample_bytree"]
    depths = recipe.depths[: len(bag.members)]
    return rounded | {"rounds": rounds, "max_depth": depths, **recipe.tree_options}
