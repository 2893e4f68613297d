"""Rows with known answers, and their division into parts to learn from and to score on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from lumenboost._boosting.folds import cut_in_time, deal, hold_out, shuffle_within
from lumenboost._types import Doubles, Flags, Longs
from lumenboost.cli._console import counted, note
from lumenboost.cli._failures import DataError
from lumenboost.cli._options import Task
from lumenboost.cli._tables.table import Batch, Table
from lumenboost.core import DMatrix


@dataclass(frozen=True)
class Examples:
    task: Task
    features: Any
    """A Polars frame, a `PagedFrame`, or a SciPy CSR array."""
    labels: Doubles
    """Numbers, or positions among the classes."""
    lines: Longs
    weights: Doubles | None = None
    groups: Longs | None = None
    """Ascending in ranking, where a query's rows stand together."""
    times: np.ndarray | None = None
    """Dates or numbers. If there are any, rows are held out only from rows before them."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Longs) -> "Examples":
        names = ("labels", "lines", "weights", "groups", "times")
        arrays = {name: getattr(self, name) for name in names}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, features=self.features[rows], **taken)

    def matrix(self, n_threads: int) -> DMatrix:
        if self.task != "ranking":
            return DMatrix(self.features, self.labels, weight=self.weights, nthread=n_threads)
        assert self.groups is not None
        _, starts, sizes = np.unique(self.groups, return_index=True, return_counts=True)
        weights = None if self.weights is None else self.weights[starts]
        return DMatrix(self.features, self.labels, weight=weights, group=sizes, nthread=n_threads)

    def count_units(self) -> int:
        """Count what can be held out: groups if there are any, else rows."""
        return len(self) if self.groups is None else len(np.unique(self.groups))

    def count_times(self) -> int:
        assert self.times is not None
        return len(np.unique(self.times))

    def count_classes(self, n_classes: int) -> list[int]:
        return np.bincount(self.strata(), minlength=n_classes).tolist()

    def strata(self) -> Longs:
        """Return each row's class, or 0."""
        has_classes = self.task == "classification"
        return self.labels.astype(np.int64) if has_classes else np.zeros(len(self), np.int64)

    def hold_out(self, share: float, seed: int) -> tuple["Examples", "Examples"]:
        """Return (kept, held out): the latest rows, or a share of each class, never all of it."""
        if self.times is None:
            units, strata = self._units()
            held = hold_out(strata, shuffle_within(strata, seed), share)[units]
            return self._parts(~held, held)
        if self.count_times() > 1:
            is_late = cut_in_time(self.times, [1 - share]) == 1
            kept, held = self._without_shared_groups(~is_late, is_late, share, seed)
            if kept.any():
                return self._parts(kept, held)
        return self, self.take(np.arange(0))

    def folds(self, count: int, seed: int) -> Iterator[tuple["Examples", "Examples"]]:
        """Yield (kept, held out) for each fold.

        Each class is dealt round the folds like cards. In time, there is one period more than there
        are folds, and each after the first is held out from all those before it.
        """
        if self.times is None:
            units, strata = self._units()
            fold_of_row = deal(shuffle_within(strata, seed), count)[units]
            for fold in range(count):
                yield self._parts(fold_of_row != fold, fold_of_row == fold)
            return
        periods = cut_in_time(self.times, [cut / (count + 1) for cut in range(1, count + 1)])
        for period in range(1, count + 1):
            sides = periods < period, periods == period
            yield self._parts(*self._without_shared_groups(*sides, 1 / count, seed + period))

    def _units(self) -> tuple[Longs, Longs]:
        """Return each row's unit, and each unit's stratum."""
        if self.groups is None:
            return np.arange(len(self)), self.strata()
        units = np.unique(self.groups, return_inverse=True)[1]
        return units, np.zeros(units.max() + 1, np.int64)

    def _without_shared_groups(
        self, earlier: Flags, later: Flags, share: float, seed: int
    ) -> tuple[Flags, Flags]:
        """Of the groups on both sides, `share` lose their earlier rows and the rest their later."""
        if self.groups is None:
            return earlier, later
        shared = np.intersect1d(self.groups[earlier], self.groups[later])
        shared = shared[shuffle_within(np.zeros(len(shared)), seed)]
        held, kept = np.split(shared, [math.ceil(share * len(shared))])
        return earlier & ~np.isin(self.groups, held), later & ~np.isin(self.groups, kept)

    def _parts(self, kept: Flags, held: Flags) -> tuple["Examples", "Examples"]:
        return self.take(np.flatnonzero(kept)), self.take(np.flatnonzero(held))


@dataclass(frozen=True)
class Answers:
    """The columns that are not features, as read. Labels are numbers, and null where unknown."""

    target: str
    labels: pl.Series
    weights: pl.Series | None
    groups: pl.Series | None
    times: pl.Series | None = None


def check_answers(task: Task | None, table: Table, batch: Batch, answers: Answers) -> None:
    """Add the faults of the weights, the groups and the times to the table's."""
    known, weights, groups = answers.labels.is_not_null(), answers.weights, answers.groups
    if weights is not None:
        check_weights(table, batch, weights, known)
    if groups is not None:
        _refuse_any(table, batch, groups.name, known & groups.is_null(), "the group is missing")
    # A cell that was refused is null too.
    if (times := answers.times) is not None and not table.faults.has(times.name):
        _refuse_any(table, batch, times.name, known & times.is_null(), "the time is missing")
    if task == "ranking" and weights is not None and groups is not None:
        differs = pl.select(weights != pl.lit(weights).first().over(groups)).to_series()
        _refuse_any(table, batch, weights.name, differs, "a query's rows must share one weight")


def check_weights(
    table: Table, batch: Batch, weights: pl.Series, used: pl.Series | bool = True
) -> None:
    # A cell that was refused is null too.
    is_absent = weights.is_null() & (not table.faults.has(weights.name))
    is_bad = (is_absent | (weights < 0)) & used
    _refuse_any(table, batch, weights.name, is_bad, "a weight must be a number, 0 or more")


def gather(task: Task, table: Table, batch: Batch, features: Any, answers: Answers) -> Examples:
    """Leave out the rows that have no answer."""
    known = answers.labels.is_not_null()
    if not known.any():
        raise DataError(f"{table.name}: column {answers.target!r} has no values.")
    weights, groups = answers.weights, answers.groups
    examples = Examples(
        task,
        features,
        answers.labels.cast(pl.Float64).to_numpy(),
        batch.lines.to_numpy(),
        None if weights is None else weights.cast(pl.Float64).to_numpy(),
        None if groups is None else groups.to_physical().fill_null(0).cast(pl.Int64).to_numpy(),
        None if answers.times is None else _as_array(answers.times),
    )
    if not known.all():
        place = table.place(batch.lines.filter(~known)[0])
        count = counted(answers.labels.null_count(), "row")
        note(f"Left out {count} with no {answers.target!r}; the first is {place}.")
    # Rows of weight zero have no effect, so they must not sway which rows are held out.
    used = known if weights is None else known & (weights > 0)
    if not used.any():
        raise DataError(f"{table.name}: every weight is zero.")
    if not used.all():
        examples = examples.take(used.arg_true().to_numpy().astype(np.int64))
    if task == "ranking" and examples.groups is not None:
        examples = examples.take(np.argsort(examples.groups, kind="stable"))
    return examples


def _as_array(times: pl.Series) -> np.ndarray:
    """Return datetime64 or numbers. Nulls, whose rows have no answer, would make floats of them."""
    if times.dtype in (pl.Time, pl.Duration):
        times = times.to_physical()
    elif times.dtype == pl.Decimal:
        times = times.cast(pl.Float64)
    return times.fill_null(times.min()).to_numpy()


def _refuse_any(table: Table, batch: Batch, column: str, is_bad: pl.Series, rule: str) -> None:
    if is_bad.any():
        lines = batch.lines.filter(is_bad)
        advice = "" if table.files else f", or leave the row out with {table.how_to_skip(lines)}"
        table.add_fault(lines, column, f": {rule}", f"Correct it{advice}.")
