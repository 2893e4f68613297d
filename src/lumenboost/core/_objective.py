"""Objectives and metrics that users compute: how they are called, and the checks on results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from lumenboost._boosting.trainer import Derivatives, Differentiate
from lumenboost._data.tables.from_cuda import is_on_device, to_host
from lumenboost._errors import XGBoostError, warn
from lumenboost._runtime.communicator import current_communicator
from lumenboost._types import Floats
from lumenboost.core._matrix import DMatrix


class Objective(ABC):
    """A loss that is told which round it is in. Pass an instance as `obj` to `train`."""

    @abstractmethod
    def __call__(self, iteration: int, y_pred: Any, dtrain: DMatrix) -> tuple[Any, Any]:
        """Return the loss's first and second derivatives at the margins `y_pred`, in its shape."""


class TreeObjective(Objective):
    """A loss with many outputs that offers a summary of its derivatives to the split search."""

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """Return derivatives with fewer columns from which to choose the splits, or None.

        Leaf values still come from `grad` and `hess`. Returning a summary needs
        `multi_strategy="multi_output_tree"`.
        """
        return None


def differentiate_with(
    objective: Callable[..., Any], dtrain: DMatrix, iteration: int
) -> Differentiate:
    """Adapt a user's objective to the boosting loop."""
    if not callable(objective):
        raise TypeError(
            f"A custom objective must be a function, not {objective!r}. "
            "Name a built-in one in the objective parameter."
        )

    def differentiate(margins: Floats) -> Derivatives:
        arguments = (iteration,) if isinstance(objective, Objective) else ()
        shown = margins[0].copy() if len(margins) == 1 else np.array(margins.T, order="C")
        pair = objective(*arguments, shown, dtrain)
        derivatives = _from_user(pair, len(margins), margins.shape[1])
        if not isinstance(objective, TreeObjective):
            return derivatives
        summary = objective.split_grad(iteration, *pair)
        if summary is None:
            return derivatives
        return derivatives._replace(summary=_from_user(summary, None, margins.shape[1]))

    return differentiate


def _from_user(pair: Any, n_outputs: int | None, n_rows: int) -> Derivatives:
    """Check what a custom objective returned, and copy it. None allows any number of outputs."""
    try:
        gradients, hessians = pair
    except (TypeError, ValueError):
        raise TypeError(
            f"A custom objective must return (grad, hess), not {type(pair).__name__}."
        ) from None
    gradients = _checked(gradients, "grad", n_outputs, n_rows)
    return Derivatives(gradients, _checked(hessians, "hess", len(gradients), n_rows))


def _checked(values: Any, name: str, n_outputs: int | None, n_rows: int) -> Floats:
    given = to_host(values) if is_on_device(values) else np.asarray(values)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"The custom objective's {name} must hold real numbers, not {given.dtype}.")
    n_outputs = n_outputs or (given.shape[1] if given.ndim == 2 and given.shape[1] else 1)
    shape = (n_rows, n_outputs)
    if given.shape != shape:
        if given.shape not in ((n_rows * n_outputs,), (n_rows * n_outputs, 1)):
            raise XGBoostError(
                f"The custom objective's {name} has shape {given.shape}, but must have shape "
                f"{shape if n_outputs > 1 else (n_rows,)}: one value for each margin."
            )
        if n_outputs > 1:
            warn(f"Return {name} with shape {shape}, not flattened.", FutureWarning)
    with np.errstate(over="ignore"):
        converted = np.array(given.reshape(shape).T, np.float32, order="C")
    if not np.isfinite(converted).all():
        row, output = np.argwhere(~np.isfinite(converted.T))[0]
        raise XGBoostError(
            f"The custom objective's {name} must be finite in float32, "
            f"but is {given.reshape(shape)[row, output]} at row {row}."
        )
    return converted


def custom_scores(
    metric: Callable[..., Any], predictions: Floats, data: DMatrix
) -> list[tuple[str, float]]:
    """Each worker that has rows scores its own, and all take the mean, weighted by rows."""
    communicator, n_rows = current_communicator(), data.num_row()
    if communicator.size == 1:
        return _named_scores(metric(predictions, data))
    own = _named_scores(metric(predictions, data)) if n_rows else []
    reports = communicator.allgather((n_rows, own))
    all_rows = sum(count for count, _ in reports)
    means: dict[str, float] = {}
    for count, scores in reports:
        for name, score in scores:
            means[name] = means.get(name, 0.0) + score * count / all_rows
    return list(means.items())


def _named_scores(result: Any) -> list[tuple[str, float]]:
    try:
        pairs = [result] if len(result) and isinstance(result[0], str) else result
        return [(str(name), float(score)) for name, score in pairs]
    except (TypeError, ValueError, IndexError, KeyError):
        raise TypeError(
            f"A custom metric must return (name, score) or a list of such pairs, not {result!r}."
        ) from None
