"""Tells from the target what is to be learned, and chooses the objective for it."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from lumenboost.cli._console import listed, note
from lumenboost.cli._failures import DataError, UsageError
from lumenboost.cli._options import Task

# Whole numbers that count up from 0 or 1 are taken for classes, up to this many.
MOST_CODES = 10
_MOST_CLASSES = 1000


def task_of(objective: str) -> Task:
    family = objective.partition(":")[0]
    if family in ("binary", "multi"):
        return "classification"
    return "ranking" if family == "rank" else "regression"


def stated_task(task: Task | None, parameters: Mapping[str, Any]) -> Task | None:
    """Return the task that the flags ask for, if they do."""
    objective = parameters.get("objective")
    if objective == "survival:aft":
        raise UsageError(
            "survival:aft needs two bounds for each row, which only Python can give. "
            "survival:cox takes one column of times, negative where censored."
        )
    if objective is None:
        return task or ("classification" if parameters.get("num_class", 0) > 1 else None)
    if task not in (None, task_of(objective)):
        raise UsageError(f"--task {task} does not go with --objective {objective}.")
    return task_of(objective)


def infer_task(target: pl.Series) -> Task:
    if not target.dtype.is_numeric():
        return "classification"
    values = target.drop_nulls().unique().sort().head(MOST_CODES + 1).to_list()
    if not target.dtype.is_integer() or not 2 <= len(values) <= MOST_CODES:
        return "regression"
    if len(values) == 2:
        return "classification"
    are_codes = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if not are_codes or target.count() < 2 * len(values):
        return "regression"
    note(
        f"{target.name!r} holds only {values[0]} to {values[-1]}, which are taken for classes. "
        "If they are counts or ratings, give --task regression."
    )
    return "classification"


def classes_in(target: pl.Series) -> list[Any]:
    present = target.drop_nulls()
    classes = sorted(present.unique().to_list())
    if len(classes) == 1:
        raise DataError(
            f"{target.name!r} is {classes[0]!r} in every row: there is nothing to learn."
        )
    if target.dtype.is_float():
        raise DataError(
            f"{target.name!r} holds fractions such as {next(c for c in classes if c % 1)}, not "
            "classes. Give --task regression, or --objective reg:logistic for probabilities."
        )
    if len(classes) > _MOST_CLASSES or len(classes) > max(MOST_CODES, len(present) / 2):
        raise DataError(
            f"{target.name!r} has {len(classes):,} different values in {len(present):,} rows "
            f"({listed(classes, 3)}): too many to be classes. Is it the right --target?"
        )
    return classes


def with_objective(
    parameters: Mapping[str, Any], task: Task, classes: list[Any] | None
) -> dict[str, Any]:
    if classes is None:
        default = "rank:ndcg" if task == "ranking" else "reg:squarederror"
        return {"objective": default, **parameters}
    is_multi = len(classes) > 2 or parameters.get("num_class", 0) > 1
    objective = parameters.get("objective", "multi:softprob" if is_multi else "binary:logistic")
    found = f"the target has {len(classes)} classes: {listed(classes)}"
    if objective.startswith("binary:"):
        if len(classes) > 2:
            raise UsageError(f"--objective {objective} tells two classes apart, but {found}.")
        return {**parameters, "objective": objective}
    if parameters.get("num_class", len(classes)) != len(classes):
        raise UsageError(f"--num-class is {parameters['num_class']}, but {found}.")
    return {**parameters, "objective": objective, "num_class": len(classes)}
