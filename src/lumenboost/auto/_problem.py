"""From what the user passed to a `Problem`: checked rows of some weight, and their folds."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lumenboost._data.dataset import Dataset
from lumenboost._data.tables.adapters import frame_reader
from lumenboost._data.tables.columns import Column, Levels, take_rows
from lumenboost._data.tables.encoding import with_dates_read
from lumenboost._data.tables.features import (
    ArrayFeatures,
    Features,
    SparseFeatures,
    dense_rows,
    select_rows,
)
from lumenboost._data.tables.fields import as_array, first_missing, values_of
from lumenboost._data.tables.schema import Schema
from lumenboost._data.tables.targets import Targets
from lumenboost._data.tables.times import times_from_text
from lumenboost._errors import XGBoostError, did_you_mean
from lumenboost._objectives import make_objective
from lumenboost._params import Params
from lumenboost._types import Flags, Floats, Longs
from lumenboost.auto._folds import Blocks, Fold, Validation, plan_validation, read_folds
from lumenboost.auto._scale import Scale, choose_scale


class Options(NamedTuple):
    """What a fit is asked for, besides the parameters that any booster has."""

    groups: Any = None  # a value for each row, or a column's name
    time: Any = None  # likewise
    cv: int | Iterable[Any] | None = None  # a number of folds, or their (training, checking) rows
    metric: Callable[..., float] | None = None  # of the user's own, in place of `eval_metric`
    derives: bool = True
    linear_leaves: bool = False
    compact: bool = False
    classes: Sequence[Any] | None = None  # the labels, to name features by


@dataclass(frozen=True)
class Problem:
    features: Features  # dense or sparse, and in memory
    schema: Schema
    targets: Targets  # with a mean weight of 1
    validation: Validation
    params: Params
    options: Options = field(default_factory=Options)
    raw: Mapping[int, Column] = field(
        default_factory=dict
    )  # the categories and dates, as they came
    declared: frozenset[int] = (
        frozenset()
    )  # the columns that the user made categorical, if they repeat
    scale: Scale | None = None  # that `targets` are on
    clock: int | None = None  # the column that tells each row's `time`, if there is one

    @property
    def blocks(self) -> Blocks:
        return self.validation.blocks

    @cached_property
    def weights(self) -> Floats:
        weights = self.targets.weights
        return np.ones(self.targets.n_rows, np.float32) if weights is None else weights

    @cached_property
    def all_rows(self) -> Flags:
        """In place of a fold's training rows, for what may know every label."""
        return np.ones(self.targets.n_rows, np.bool_)

    @cached_property
    def is_monotone(self) -> Flags:
        """Which of the user's columns have a monotone constraint."""
        return np.array(self.params.monotone_constraints or [0] * self.schema.n_features) != 0

    def name(self, index: int) -> str:
        return self.schema.names[index] if self.schema.names else f"x{index}"


def opened(X: Any) -> Any:
    """Return X as a `DMatrix` should read it. Only a dataframe can hold dates as text."""
    kind: type = type(X)
    if (read_frame := frame_reader(kind)) is None:
        return X
    frame = read_frame(X)
    return frame._replace(read=lambda index: with_dates_read(frame.read(index)))


def read_problem(
    dataset: Dataset, labels: np.ndarray, params: Params, options: Options
) -> tuple[Problem, Longs]:
    """Return the problem, and the numbers of its rows: those of the dataset that have weight."""
    schema, n_rows = dataset.schema, dataset.n_rows
    if not n_rows or not schema.n_features:
        raise XGBoostError(
            f"X has {n_rows} sample(s) and {schema.n_features} feature(s) "
            f"(shape=({n_rows}, {schema.n_features})) while a minimum of 1 is required."
        )
    targets, used = _counted_targets(dataset, params)
    scale = None
    if targets.base_margin is None:
        scale = choose_scale(labels.ravel()[used].astype(np.float64), params)
    if scale is not None:
        targets = scale.applied_to(targets)
    groups, times = (
        _ranks(dataset, getattr(options, name), name, used) for name in ("groups", "time")
    )
    cv: int | list[Fold] | None = (
        read_folds(options.cv, n_rows, used) if isinstance(options.cv, Iterable) else options.cv
    )
    assert targets.labels is not None
    validation = plan_validation(targets.labels[0], groups, times, cv, params.seed % 2**64)
    if not validation.folds and (groups is not None or times is not None):
        name = "groups" if times is None else "time" if groups is None else "time with groups"
        raise XGBoostError(f"{name} leaves no rows to hold out: it needs more distinct values.")
    features = _rows_of(dataset.features, used)
    coded = {i: len(values) for i, values in enumerate(schema.categories) if values is not None}
    raw = {
        index: take_rows(dataset.source_column(index), used) for index in (*coded, *schema.dates)
    }
    repeating = (index for index in coded if coded[index] <= len(used) / 2)
    declared = frozenset(repeating) - dataset.provenance.inferred
    params = params.for_features(schema.names, schema.n_features)
    clock = None if times is None else _clock_of(features, schema, times)
    problem = Problem(
        features, schema, targets, validation, params, options, raw, declared, scale, clock
    )
    _check_constraints(problem)
    return problem, used


def _check_constraints(problem: Problem) -> None:
    if (is_bad := problem.schema.is_categorical & problem.is_monotone).any():
        column = problem.schema.describe(int(is_bad.argmax()))
        raise XGBoostError(
            f"monotone_constraints cannot apply to {column}: categories have no order."
        )
    if problem.options.linear_leaves and problem.is_monotone.any():
        raise XGBoostError("linear_leaves cannot keep to monotone_constraints.")
    if problem.options.linear_leaves and problem.options.compact:
        raise XGBoostError("compact refits constant leaves, so it does not go with linear_leaves.")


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


def _rows_of(features: Features, used: Longs) -> Features:
    if isinstance(features, SparseFeatures):
        return select_rows(features, used)
    rows = dense_rows(features)
    return ArrayFeatures(np.asfortranarray(rows if len(used) == len(rows) else rows[used]))


def _ranks(dataset: Dataset, value: Any, argument: str, used: Longs) -> Longs | None:
    """Return the rank of each used row's group or time."""
    if value is None:
        return None
    if isinstance(value, str):
        keys = column_named(dataset, value, argument)
    else:
        keys = as_array(value, argument)
    if keys.shape not in ((dataset.n_rows,), (dataset.n_rows, 1)):
        raise XGBoostError(f"{argument} has shape {keys.shape}, but X has {dataset.n_rows} rows.")
    if (row := first_missing(keys.ravel())) is not None:
        raise XGBoostError(f"{argument} is missing in row {row}.")
    try:
        distinct, ranks = np.unique(keys.ravel(), return_inverse=True)
    except TypeError:
        raise XGBoostError(f"{argument} mixes values that cannot be put in order.") from None
    if argument == "time" and isinstance(distinct[0], str):
        if (times := times_from_text(distinct.tolist(), "datetime")) is not None:
            ranks = np.unique(times.values, return_inverse=True)[1][ranks]
        elif not _sorts_as_text(distinct):
            raise XGBoostError(
                f"time is text such as {distinct[0]!r}, whose alphabetical order is not that of "
                "time. Convert it to dates or numbers."
            )
    return ranks[used]


def _sorts_as_text(texts: Iterable[str]) -> bool:
    """Tell whether times have one layout, with the year first or with a single padded number."""
    layouts = {re.sub(r"\d", "0", text) for text in texts}
    return len(layouts) == 1 and bool(
        re.fullmatch(r"[^0]*(0000.*|0+[^0]*|00(:00)+)", layouts.pop())
    )


def column_named(dataset: Dataset, name: str, argument: str) -> np.ndarray:
    names = dataset.schema.names or ()
    if name not in names:
        advice = did_you_mean(name, names) if names else " X has no column names."
        raise XGBoostError(f"{argument}={name!r} is not a column of X.{advice}")
    column = dataset.source_column(names.index(name))
    if isinstance(column, Levels) and column.declared:  # in the order that the user gave
        return dataset.column(names.index(name))
    return values_of(column)


def _clock_of(features: Features, schema: Schema, times: Longs) -> int | None:
    """Return the column that best follows the times, of those that never fall as they rise."""
    if isinstance(features, SparseFeatures):
        return None
    rows, order = dense_rows(features), np.argsort(times, kind="stable")
    is_later, found = np.diff(times[order]) > 0, {}
    for index in np.flatnonzero(~schema.is_categorical).tolist():
        steps = np.diff(rows[order, index].astype(np.float64))
        if (
            (steps >= 0).all()
            and not steps[~is_later].any()
            and (steps > 0).sum() > is_later.sum() / 2
        ):
            found[index] = index in schema.dates
    return max(found, key=found.__getitem__, default=None)
