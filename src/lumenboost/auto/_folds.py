"""Which rows check the model that the other rows train."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lumenboost._boosting.folds import deal, shuffle_within
from lumenboost._data.tables.fields import as_array, first_missing
from lumenboost._errors import XGBoostError
from lumenboost._types import Flags, Longs

MANY_FOLDS, FEW_FOLDS = 15, 5  # many take a block each, and so leave out the fewest rows
_ORDERED_FOLDS = 3


@dataclass(frozen=True)
class Fold:
    """The blocks that train one model, and those that check it."""

    training: Flags
    checking: Flags


@dataclass(frozen=True)
class Blocks:
    """The rows in blocks. A fold takes whole blocks, and so does a target statistic."""

    of_row: Longs
    count: int
    is_ordered: bool  # in time, so that a block may learn only from those before it

    def folds(self, most: int = MANY_FOLDS) -> list[Fold]:
        """Return folds that check no block twice. A single block gives none."""
        blocks = np.arange(self.count)
        if self.is_ordered:
            # The first half only trains, so that no model is judged on a short history.
            parts = np.array_split(blocks[(self.count + 1) // 2 :], _ORDERED_FOLDS)
            return [Fold(blocks < part[0], np.isin(blocks, part)) for part in parts if len(part)]
        n_folds = min(most, self.count) if self.count > 1 else 0
        return [Fold(blocks % n_folds != k, blocks % n_folds == k) for k in range(n_folds)]

    def whole(self) -> Fold:
        return Fold(np.ones(self.count, np.bool_), np.zeros(self.count, np.bool_))

    def visible_to(self, fold: Fold) -> Flags:
        """Return [blocks, blocks]: whose labels the rows of each block may know of."""
        blocks = np.arange(self.count)
        allowed = blocks < blocks[:, None] if self.is_ordered else blocks != blocks[:, None]
        return allowed & fold.training


def divide(labels: np.ndarray, groups: Longs | None, times: Longs | None, seed: int) -> Blocks:
    """Divide the rows, keeping together those that share a group or a time."""
    most = MANY_FOLDS
    if times is not None:
        rows_before = np.searchsorted(np.sort(times), times)
        found, of_row = np.unique(rows_before * most // len(times), return_inverse=True)
        return Blocks(of_row, len(found), is_ordered=True)
    units = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(units)
    # Dealing like cards, in order of label, spreads each class and each range of values evenly.
    means = np.bincount(units, labels) / sizes
    order = shuffle_within(means, seed)
    if groups is None and len(np.unique(means)) > most:
        order = _shuffled_within_runs(order, most, seed)
    return Blocks(deal(order, most)[units], min(most, len(sizes)), is_ordered=False)


def _shuffled_within_runs(order: Longs, length: int, seed: int) -> Longs:
    """Distinct labels sort the same way under any seed, and would always be dealt alike."""
    runs = np.arange(len(order)) // length
    return order[np.argsort(runs + np.random.default_rng(seed).random(len(order)))]


def read_keys(value: Any, name: str, n_rows: int) -> Longs | None:
    """Return the rank of each row's group or time."""
    if value is None:
        return None
    keys = as_array(value, name)
    if keys.shape not in ((n_rows,), (n_rows, 1)):
        raise XGBoostError(f"{name} has shape {keys.shape}, but X has {n_rows} rows.")
    if (row := first_missing(keys.ravel())) is not None:
        raise XGBoostError(f"{name} is missing in row {row}.")
    try:
        return np.unique(keys.ravel(), return_inverse=True)[1]
    except TypeError:
        raise XGBoostError(f"{name} mixes values that cannot be put in order.") from None
