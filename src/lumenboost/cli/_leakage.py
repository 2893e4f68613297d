"""Warns of a feature that gives the target away.

A sample's rows are sorted by one feature, and each is predicted by its neighbour. So no row
predicts itself, and a value that is seen once, as an identifier's is, cannot be memorised.
An error here is a share of the error of guessing: 0 is perfect, and 1 is chance.
"""

import shlex
from collections.abc import Iterator

import numpy as np
import polars as pl

from lumenboost._boosting.folds import shuffle_within
from lumenboost._types import Doubles, Longs
from lumenboost.cli._console import listed, warning
from lumenboost.cli._examples import Examples
from lumenboost.cli._tables.paged import PagedFrame

_MOST_ROWS, _MOST_CELLS, _ROWS_WHEN_WIDE, _ROWS_PER_CLASS = 4000, 1_000_000, 400, 50
# With fewer rows than these, in all or with a label, a perfect fit may be luck.
_FEWEST_ROWS, _FEWEST_TO_TELL = 50, 10
# A wrong class in one row of 130, or a rank correlation of 0.999.
_CLASS_ERROR, _RANK_ERROR = 0.03, 0.002
# The share of rows that must repeat a value, for a feature to be judged as categories.
_REPEATS = 0.9
_MISSING = np.inf  # which no cell can hold, and which equals itself


def warn_of_leakage(examples: Examples, target: str, time: str | None) -> None:
    """`time` is not a suspect: a target may follow it closely, and is checked on later rows."""
    names = [name for name in find_leaks(examples) if name != time]
    if not names:
        return
    if isinstance(examples.features, pl.DataFrame | PagedFrame):
        advice = f"give --drop {shlex.quote(','.join(names[:5]))}"
    else:
        advice = "take it out of the file"
    subject = f"Column {names[0]!r}" if len(names) == 1 else f"Each of {listed(names)}"
    warning(
        f"{subject} alone predicts {target!r} almost perfectly, so it may give the answer away. "
        f"If it is not known at the time of a prediction, the scores mislead: {advice}."
    )


def find_leaks(examples: Examples) -> list[str]:
    rows = _sample_rows(examples)
    if len(rows) < _FEWEST_ROWS:
        return []
    sample = examples.take(rows)
    judge = _Judge(sample)
    return [
        name
        for name, values, is_ordered in _columns(sample)
        if judge.is_told_by(values, is_ordered)
    ]


def _sample_rows(examples: Examples) -> Longs:
    """Take as many rows of a rare class as of a common one, and none of one too rare to judge."""
    size = np.clip(_MOST_CELLS // examples.features.shape[1], _ROWS_WHEN_WIDE, _MOST_ROWS)
    strata = examples.strata()
    sizes = np.bincount(strata)
    quota = max(size // len(sizes), _ROWS_PER_CLASS)
    parts = np.split(shuffle_within(strata, seed=0), np.cumsum(sizes)[:-1])
    rows = [part[: quota if len(part) >= _FEWEST_TO_TELL else 0] for part in parts]
    return np.sort(np.concatenate(rows))


def _columns(sample: Examples) -> Iterator[tuple[str, Doubles, bool]]:
    """Yield each suspect's name, its values as numbers, and whether their order means anything."""
    features = sample.features
    if isinstance(features, PagedFrame):
        features = pl.concat(features.chunks())
    if not isinstance(features, pl.DataFrame):
        yield from _sparse_columns(sample)
        return
    for column in features.iter_columns():
        numbers = column.rank("dense") if column.dtype == pl.String else column.to_physical()
        values = numbers.cast(pl.Float64).fill_null(_MISSING).to_numpy()
        # Row numbers follow the target in any file that is sorted by it.
        counts_rows = column.dtype.is_integer() and (values[1:] > values[:-1]).all()
        if not counts_rows or np.array_equal(values, sample.labels):
            yield column.name, values, column.dtype not in (pl.String, pl.Enum)


def _sparse_columns(sample: Examples) -> Iterator[tuple[str, Doubles, bool]]:
    by_column = sample.features.tocsc()
    # Absent entries all predict one label, so most of the rows with other labels need an entry.
    fewest = max(_count_uncommon(sample.labels) // 2, 1)
    for index in np.flatnonzero(np.diff(by_column.indptr) >= fewest):
        entries = slice(*by_column.indptr[index : index + 2])
        values = np.full(len(sample), _MISSING)
        values[by_column.indices[entries]] = np.nan_to_num(by_column.data[entries], nan=_MISSING)
        yield f"f{index}", values, True


class _Judge:
    """Tries one feature after another against a sample's labels."""

    def __init__(self, sample: Examples) -> None:
        self._labels, self._has_classes = sample.labels, sample.task == "classification"
        self._classes = np.unique(sample.labels, return_inverse=True)[1]
        # Ties are met in this order, since neighbours in a file may be alike for other reasons.
        self._shuffled = np.random.default_rng(0).permutation(len(sample))
        # A patient's rows may share a label for no general reason, which a query's rows do not.
        groups = None if sample.task == "ranking" else sample.groups
        self._units = np.arange(len(sample)) if groups is None else groups

    def is_told_by(self, values: Doubles, is_ordered: bool) -> bool:
        rows = self._shuffled[np.argsort(values[self._shuffled], kind="stable")]
        is_present = values != _MISSING
        if self._predicts(values, rows, is_ordered):
            return True
        if is_present.all():
            return False
        present = rows[is_present[rows]]
        if 2 * len(present) >= len(rows) and self._predicts(values, present, is_ordered):
            return True
        by_presence = self._shuffled[np.argsort(is_present[self._shuffled], kind="stable")]
        return self._predicts(is_present, by_presence, is_ordered=False)

    def _predicts(self, values: np.ndarray, rows: Longs, is_ordered: bool) -> bool:
        """Judge by `rows`, which are in order of their values."""
        pairs = np.array([rows[:-1], rows[1:]])
        is_apart = np.not_equal(*self._units[pairs])
        if len(rows) < _FEWEST_ROWS or is_apart.mean() < 0.5:
            return False
        is_tied = np.equal(*values[pairs])
        if is_tied.mean() >= _REPEATS and self._agree(pairs[:, is_apart & is_tied]):
            return True
        if not is_ordered:
            return False
        if self._has_classes:
            return self._agree(pairs[:, is_apart])
        # Neighbours would agree on any smooth curve, which is what an honest feature gives.
        return _is_monotone(values[rows], self._labels[rows])

    def _agree(self, pairs: Longs) -> bool:
        """Tell whether the two rows of nearly every pair have the same label."""
        labels = self._labels[pairs]
        if _count_uncommon(labels[0]) < _FEWEST_TO_TELL:
            return False
        if not self._has_classes:
            ranks = _ranks(labels.ravel()).reshape(2, -1)
            return np.square(ranks[0] - ranks[1]).mean() <= _RANK_ERROR * 2 * ranks.var()
        # Each class counts alike, or else naming the commonest would pass for a prediction.
        classes, n_classes = self._classes[pairs].ravel(), self._classes.max() + 1
        sizes = np.bincount(classes, minlength=n_classes)
        hits = np.bincount(classes, np.tile(labels[0] == labels[1], 2), n_classes)
        error = 1 - (hits / np.maximum(sizes, 1)).mean()
        return bool(error <= _CLASS_ERROR * (1 - 1 / n_classes))


def _is_monotone(values: Doubles, labels: Doubles) -> bool:
    if values.min() == values.max() or _count_uncommon(labels) < _FEWEST_TO_TELL:
        return False
    return 1 - np.corrcoef(_ranks(values), _ranks(labels))[0, 1] ** 2 <= _RANK_ERROR


def _ranks(values: Doubles) -> Doubles:
    """Equal values share the mean of their ranks."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[positions]


def _count_uncommon(labels: Doubles) -> int:
    """Count the rows that do not have the commonest label."""
    return len(labels) - int(np.unique(labels, return_counts=True)[1].max(initial=0))
