"""Checks on labels, and a cache for what is derived from them."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from lumenboost._data.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._runtime.communicator import current_communicator
from lumenboost._types import Flags, Floats

Function = TypeVar("Function", bound=Callable[..., Any])

_derived: dict[int, dict[Any, Any]] = {}  # by the id of a Targets that is still alive


def once_per_targets(function: Function) -> Function:
    """Remember `function(targets, *hashables)` for as long as the targets live."""

    @wraps(function)
    def remembered(targets: Targets, *arguments: Any) -> Any:
        results = _derived.get(id(targets))
        if results is None:
            results = _derived[id(targets)] = {}
            weakref.finalize(targets, _derived.pop, id(targets), None)
        key = (function, arguments, current_communicator())
        if key not in results:
            results[key] = function(targets, *arguments)
        return results[key]

    return cast(Function, remembered)


class Domain(NamedTuple):
    """The labels that a loss or metric is defined for. `user` is its name, for messages."""

    description: str
    contains: Callable[[Floats], Flags]

    def complaint(self, labels: Floats, user: str) -> str:
        """Describe the first of labels [n_targets, n_rows] that lies outside; "" if none does."""
        is_inside = self.contains(labels)
        if is_inside.all():
            return ""
        row, column = np.argwhere(~is_inside.T)[0]
        place = f"row {row}" + (f", column {column}" if len(labels) > 1 else "")
        return (
            f"For {user}, each label must be {self.description}, "
            f"but the label of {place} is {labels[column, row]:.7g}."
        )

    def require(self, labels: Floats, user: str) -> None:
        if message := self.complaint(labels, user):
            raise XGBoostError(message)

    def expect(self, labels: Floats, user: str) -> None:
        """Only warn: for labels that XGBoost lets through, so that scripts written for it run."""
        if message := self.complaint(labels, user):
            warn(message)


def whole_numbers(low: int, high: int, reason: str = "") -> Domain:
    return Domain(
        f"a whole number from {low} to {high}{reason}",
        lambda labels: (labels >= low) & (labels <= high) & (labels == np.floor(labels)),
    )


def class_indices(n_classes: int) -> Domain:
    return whole_numbers(0, n_classes - 1, f" (num_class is {n_classes})")


ANY = Domain("finite", np.isfinite)
PROBABILITIES = Domain("in [0, 1]", lambda labels: (labels >= 0) & (labels <= 1))
BINARY = Domain("0 or 1", lambda labels: (labels == 0) | (labels == 1))
POSITIVE = Domain("above 0", lambda labels: labels > 0)
NOT_NEGATIVE = Domain("at least 0", lambda labels: labels >= 0)
ABOVE_MINUS_ONE = Domain("above -1", lambda labels: labels > -1)


def labels_of(targets: Targets, user: str) -> Floats:
    """Return the labels, [n_targets, n_rows]."""
    if targets.labels is None:
        raise XGBoostError(f"{user} needs labels, but the data has none: pass label=.")
    return targets.labels


def single_label(targets: Targets, user: str) -> Floats:
    """Return the only column of labels."""
    labels = labels_of(targets, user)
    if len(labels) != 1:
        raise XGBoostError(f"{user} takes one label for each row, but the data has {len(labels)}.")
    return labels[0]


@once_per_targets
def row_weights(targets: Targets) -> Floats:
    """Return each row's weight, or an empty array if all are 1."""
    weights = targets.row_weights()
    return np.empty(0, np.float32) if weights is None else weights


def weights_or_ones(targets: Targets) -> Floats:
    weights = row_weights(targets)
    return weights if len(weights) else np.ones(targets.n_rows, np.float32)
