"""Turns objectives and metrics of the form `f(y_true, y_pred)` into those that `train` takes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lumenboost._errors import XGBoostError
from lumenboost._types import Floats
from lumenboost.objective import Objective

if TYPE_CHECKING:
    from lumenboost.core import DMatrix

Function: TypeAlias = Callable[..., Any]
# Applies a user's metric to the predictions for a matrix.
Scorer: TypeAlias = Callable[[Function, Floats, "DMatrix"], Any]


def split_metrics(eval_metric: Any) -> tuple[list[Any], list[Function]]:
    """Separate the names of built-in metrics from the user's functions."""
    if eval_metric is None:
        return [], []
    metrics = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    return [each for each in metrics if not callable(each)], list(filter(callable, metrics))


def native_objective(objective: Any) -> Function | None:
    """Return the `obj` argument of `train`: None if the objective is a built-in one."""
    if not callable(objective):
        return None
    if isinstance(objective, Objective):
        return objective

    def gradients(margins: Floats, matrix: DMatrix) -> Any:
        return _call_on_rows(objective, margins, matrix, XGBoostError)

    return gradients


def native_metric(functions: Sequence[Function], scorer: Scorer) -> Function | None:
    """Return the `custom_metric` argument of `train`, which evaluates all the functions."""
    if not functions:
        return None
    named = list(zip(_distinct_names(functions), functions, strict=True))

    def evaluate(predictions: Floats, matrix: DMatrix) -> list[tuple[str, float]]:
        return [(name, _as_score(name, scorer(f, predictions, matrix))) for name, f in named]

    return evaluate


def score_rows(metric: Function, predictions: Floats, matrix: DMatrix) -> Any:
    """Call the metric once, on all rows."""
    return _call_on_rows(metric, predictions, matrix, TypeError)


def score_groups(metric: Function, predictions: Floats, matrix: DMatrix) -> float:
    """Call the metric on each query group, and average by the groups' weights."""
    targets, labels = matrix._dataset.targets, matrix.get_label()
    assert targets.group_starts is not None
    if targets.group_rows is not None:
        labels, predictions = labels[targets.group_rows], predictions[targets.group_rows]
    cuts = targets.group_starts[1:-1]
    groups = zip(np.split(labels, cuts), np.split(predictions, cuts), strict=True)
    scores = [_as_score(_name_of(metric), metric(*group)) for group in groups]
    return float(np.average(scores, weights=targets.weights))


def _call_on_rows(
    function: Function, predictions: Floats, matrix: DMatrix, refusal: type[Exception]
) -> Any:
    labels, weights = matrix.get_label(), matrix.get_weight()
    if labels.size > matrix.num_row():
        labels = labels.reshape(matrix.num_row(), -1)
    if weights.size == 0:
        return function(labels, predictions)
    try:
        return function(labels, predictions, sample_weight=weights)
    except TypeError:
        if _takes_weights(function):
            raise
        message = f"The rows have weights, so {_name_of(function)} needs a sample_weight argument."
        raise refusal(message) from None


def _takes_weights(function: Function) -> bool:
    arguments = inspect.signature(function).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in arguments)


def _as_score(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(
            f"The eval_metric {name} returned {value!r}. An estimator's metric takes "
            "(y_true, y_pred) and returns one number."
        ) from None


def _name_of(function: Function) -> str:
    if hasattr(function, "__name__"):
        return function.__name__
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    return type(function).__name__


def _distinct_names(functions: Sequence[Function]) -> list[str]:
    names = [_name_of(function) for function in functions]
    return [
        f"{name}_{names[:position].count(name) + 1}" if name in names[:position] else name
        for position, name in enumerate(names)
    ]
