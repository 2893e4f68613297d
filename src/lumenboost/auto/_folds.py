"""Which rows check the model that the other rows train."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lumenboost._boosting.folds import deal, shuffle_within
from lumenboost._errors import XGBoostError
from lumenboost._types import Doubles, Flags, Longs

_N_BLOCKS = 15
MANY_FOLDS, FEW_FOLDS = _N_BLOCKS, 5  # many take a block each, and so leave out the fewest rows
_ORDERED_FOLDS = 3


class Fold(NamedTuple):
    """The rows that train one model, and those that check it."""

    training: Flags
    checking: Flags

    @classmethod
    def whole(cls, n_rows: int) -> "Fold":
        return cls(np.ones(n_rows, np.bool_), np.zeros(n_rows, np.bool_))


@dataclass(frozen=True)
class Blocks:
    """The rows in a grid of consecutive *periods* and of *parts*, which keep groups whole.

    What a row is told of labels comes only from earlier periods, and from other parts. An axis of
    length one is no restriction.
    """

    periods: Longs
    parts: Longs

    @cached_property
    def shape(self) -> tuple[int, int]:
        return int(self.periods.max()) + 1, int(self.parts.max()) + 1

    @cached_property
    def of_row(self) -> Longs:
        return self.periods * self.shape[1] + self.parts

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def is_ordered(self) -> bool:
        return self.shape[0] > 1

    def visible(self, by_block: Doubles) -> Doubles:
        """Turn [blocks, any number] into each block's sums over the blocks that it may know."""
        sums = by_block.reshape(*self.shape, -1).swapaxes(0, 1)
        if self.shape[1] > 1 or not self.is_ordered:
            # Taking a block's own from the total would leave a trace of it in the last bits.
            sums = _sums_before(sums) + _sums_before(sums[::-1])[::-1]
        sums = sums.swapaxes(0, 1)
        return (_sums_before(sums) if self.is_ordered else sums).reshape(by_block.shape)

    def dealt(self, most: int) -> list[Fold]:
        """Return folds of whole parts, which check each row once. A single part gives none."""
        n_folds = min(most, self.shape[1]) if self.shape[1] > 1 else 0
        return [Fold(self.parts % n_folds != k, self.parts % n_folds == k) for k in range(n_folds)]

    def forward(self, most: int, groups: Longs | None) -> list[Fold]:
        """Return folds that train on the past, and check later rows of other groups."""
        folds, n_periods = [], self.shape[0]
        # The first half only trains, so that no model is judged on a short history.
        for index, span in enumerate(np.array_split(range((n_periods + 1) // 2, n_periods), most)):
            if not len(span):
                break
            training, checking = self.periods < span[0], np.isin(self.periods, span)
            if groups is not None:
                # Groups that go on from the past take turns to be checked, and are then unknown.
                is_new = ~np.isin(groups, groups[training])
                checking &= is_new | (self.parts == index % self.shape[1])
                training &= ~np.isin(groups, groups[checking])
            folds.append(Fold(training, checking))
        return [fold for fold in folds if fold.training.any() and fold.checking.any()]


def _sums_before(values: Doubles) -> Doubles:
    sums = np.zeros_like(values)
    for index in range(1, len(values)):
        np.add(sums[index - 1], values[index - 1], out=sums[index])
    return sums


class Validation(NamedTuple):
    """How a table is cross-validated. A table of one row has no folds."""

    blocks: Blocks
    folds: Sequence[Fold]
    few_folds: Sequence[Fold]  # in their place, if time or memory is short
    trial_folds: Sequence[Fold]  # for quick fits, each with enough rows to be judged alone


def plan_validation(
    labels: np.ndarray,
    groups: Longs | None,
    times: Longs | None,
    cv: int | Sequence[Fold] | None,
    seed: int,
) -> Validation:
    """Keep together the rows that share a group or a time. `cv` is the user's count, or folds."""
    count, one = cv if isinstance(cv, int) else None, np.zeros(len(labels), np.int64)
    if times is not None:
        n_periods = max(_N_BLOCKS, 2 * (count or 0))
        rows_before = np.searchsorted(np.sort(times), times)
        periods = np.unique(rows_before * n_periods // len(times), return_inverse=True)[1]
        parts = one if groups is None else _parts(labels, groups, _ORDERED_FOLDS, seed)
        blocks = Blocks(periods, parts)
        folds = few = blocks.forward(count or _ORDERED_FOLDS, groups)
    else:
        n_parts = _N_BLOCKS + -_N_BLOCKS % (count or 1)  # so that the folds are equal
        blocks = Blocks(one, _parts(labels, groups, n_parts, seed))
        folds, few = blocks.dealt(count or MANY_FOLDS), blocks.dealt(FEW_FOLDS)
    if cv is None:
        return Validation(blocks, folds, few, few)
    if isinstance(cv, int):
        if len(folds) < cv:
            raise XGBoostError(f"cv={cv}, but the rows, groups or times allow only {len(folds)}.")
        return Validation(blocks, folds, folds, few)
    checks = np.array([fold.checking for fold in cv])
    if times is None and len(cv) > 2 and (checks.sum(axis=0) == 1).all():
        blocks = Blocks(
            one, checks.argmax(axis=0)
        )  # they may keep groups whole that we know not of
    return Validation(blocks, cv, cv, cv[-FEW_FOLDS:])


def _parts(labels: np.ndarray, groups: Longs | None, most: int, seed: int) -> Longs:
    units = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    # Dealing like cards, in order of label, spreads each class and each range of values evenly.
    means = np.bincount(units, labels) / np.bincount(units)
    order = shuffle_within(means, seed)
    if groups is None and len(np.unique(means)) > most:
        order = _shuffled_within_runs(order, most, seed)
    return deal(order, most)[units]


def _shuffled_within_runs(order: Longs, length: int, seed: int) -> Longs:
    """Distinct labels sort the same way under any seed, and would always be dealt alike."""
    runs = np.arange(len(order)) // length
    return order[np.argsort(runs + np.random.default_rng(seed).random(len(order)))]


def read_folds(pairs: Iterable[Any], n_rows: int, used: Longs) -> list[Fold]:
    """Read the user's (training rows, checking rows), and keep of them the rows that are `used`."""
    folds = []
    for number, pair in enumerate(pairs):
        try:
            training, checking = (_flags(rows, n_rows) for rows in pair)
        except (IndexError, TypeError, ValueError):
            raise XGBoostError(
                f"Fold {number} of cv is not a pair of lists of rows, from 0 to {n_rows - 1}."
            ) from None
        if (is_shared := training & checking).any():
            raise XGBoostError(
                f"Fold {number} of cv trains on row {is_shared.argmax()} and checks it."
            )
        folds.append(Fold(training[used], checking[used]))
        if not all(rows.any() for rows in folds[-1]):
            raise XGBoostError(f"Fold {number} of cv needs rows of some weight on each side.")
    if not folds:
        raise XGBoostError("cv gives no folds. A generator serves only one fit: make it a list.")
    return folds


def _flags(rows: Any, n_rows: int) -> Flags:
    flags, rows = np.zeros(n_rows, np.bool_), np.asarray(rows)
    if rows.ndim != 1 or (rows < 0).any():
        raise IndexError
    if len(rows):
        flags[rows] = True
    return flags
