"""What losses and metrics need of labels and weights: checks, sums over workers, and a cache."""

import math
import weakref
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.tables.targets import Targets
from lumenboost._errors import XGBoostError, warn
from lumenboost._runtime.communicator import current_communicator
from lumenboost._runtime.sums import exact_sum
from lumenboost._types import Doubles, Flags, Floats, Longs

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


# ---- Statistics of the rows of all workers, which no order or division of the rows can change ----


_MAGNITUDE = 2**31 - 1  # the bits of a float32 other than its sign


def total(values: NDArray[Any]) -> float:
    return exact_sum(values, current_communicator())


def count(local: int) -> int:
    return sum(current_communicator().allgather(local))


def largest(values: NDArray[Any]) -> float:
    """Return the largest value, or 0 if none is positive."""
    return max(current_communicator().allgather(float(values.max(initial=0))))


def require_one_worker(user: str, reason: str) -> None:
    if current_communicator().size > 1:
        raise XGBoostError(f"{user} cannot be computed across workers: {reason}.")


@once_per_targets
def count_rows(targets: Targets) -> int:
    """Return the number of rows that have weight."""
    weights = row_weights(targets)
    return count(int(np.count_nonzero(weights)) if len(weights) else targets.n_rows)


@once_per_targets
def weight_sum(targets: Targets) -> float:
    weights = row_weights(targets)
    return total(weights) + count(targets.n_rows - len(weights))


def total_weight(targets: Targets) -> float:
    """Return the weight of a training set, which must have some."""
    if weight_sum(targets) == 0:
        raise XGBoostError("Every weight is zero, so there is nothing to learn from.")
    return weight_sum(targets)


def counted(values: NDArray[Any], targets: Targets) -> NDArray[Any]:
    """Return the values, rows last, of the rows whose weight is not zero."""
    weights = row_weights(targets)
    return values[..., weights > 0] if len(weights) else values


def weighted_mean(values: NDArray[Any], targets: Targets) -> float:
    weights = row_weights(targets)
    if len(weights):
        values = counted(values, targets) * counted(weights, targets).astype(np.float64)
    return total(values) / total_weight(targets)


def weighted_means(columns: NDArray[Any], targets: Targets) -> Floats:
    return np.array([weighted_mean(column, targets) for column in columns], np.float32)


def fixed_point_scale(values: NDArray[Any], n_terms: int) -> float:
    """Return a power of two that turns these values ≥ 0 into integers, `n_terms` to an int64."""
    return 2.0 ** min(min(62 - n_terms.bit_length(), 51) - math.frexp(largest(values))[1], 1023)


def to_fixed_point(values: NDArray[Any], n_terms: int) -> Longs:
    scaled = np.multiply(values, fixed_point_scale(values, n_terms), dtype=np.float64)
    return np.rint(scaled).astype(np.int64)


def quantiles(values: Floats, levels: Sequence[float], targets: Targets) -> Doubles:
    """Return quantiles by XGBoost's two rules.

    With weights: the first value whose cumulative weight reaches the level. Without: the value
    at rank level·(n + 1), interpolated (Weibull's rule).
    """
    total_weight(targets)
    shares = np.array(levels, np.float64)
    n_rows = count_rows(targets)
    if count(len(row_weights(targets))):
        order = np.argsort(values)
        masses = np.r_[0, np.cumsum(to_fixed_point(row_weights(targets), n_rows)[order])]
        wanted = np.maximum(np.ceil(shares * count(int(masses[-1]))), 1)
        return _select(values[order], masses, wanted)
    ranks = np.clip(shares * (n_rows + 1), 1, n_rows)
    wanted = np.r_[np.floor(ranks), np.ceil(ranks)]
    below, above = _select(np.sort(values), np.arange(len(values) + 1), wanted).reshape(2, -1)
    return below + (ranks - np.floor(ranks)) * (above - below)


def _select(ascending: Floats, masses: Longs, wanted: Doubles) -> Doubles:
    """Find the least values with the wanted mass at or below them; `masses` is cumulative.

    Bisecting on the floats' bits takes 32 exchanges of counts, and no row leaves its worker.
    """
    low = np.full(len(wanted), -0x7F800000)  # the lowest finite float32
    high = np.full(len(wanted), 0x7F7FFFFF)
    for _ in range(32):
        middle = (low + high) >> 1
        reached = masses[np.searchsorted(ascending, _nth_float(middle), "right")]
        current_communicator().allreduce(reached, "sum")
        is_enough = reached >= wanted
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    return _nth_float(high).astype(np.float64) + 0.0  # which turns −0 into 0


def _nth_float(positions: Longs) -> Floats:
    return np.where(positions < 0, positions ^ _MAGNITUDE, positions).astype(np.int32).view("f4")
