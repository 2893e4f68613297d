"""Quantile cuts: where each feature's bins begin. They depend on the values alone, in any order.

With at most `max_bin` distinct values, each has a bin. With more, bin i begins at the value of
weighted rank i / max_bin, or at the next distinct value if an earlier bin has taken that one.

`_find_edges` applies that rule to one sorted column. It is reached in three ways, with one result:

    a column in memory         `CutFinder` sorts it
    on workers, or on a GPU    `CutFinder` narrows down `Buckets`
    new weights for each tree  `reweighted_cuts` walks columns that were sorted once, for `approx`
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.bins.sorted_columns import (
    SortedColumns,
    SparseColumns,
    prefetch_row,
    row_of,
    value_of,
)
from lumenboost._data.tables.features import starts_from_counts
from lumenboost._runtime import get_team, inline_kernel, kernel, loop_kernel, parallel
from lumenboost._runtime.arrays import per_thread
from lumenboost._runtime.communicator import Communicator
from lumenboost._runtime.intrinsics import float_bits, sortable, sortable_bits
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Flags, Floats, Ints, Longs

BYTE_CODES = 256

# A feature with missing values needs a code for them. Given this many distinct values, it gives up
# a bin if that lets its codes fit one byte; XGBoost's cuts are approximate by then as well.
_MANY_VALUES = 4 * BYTE_CODES
_WEIGHT_BITS = 30
_CROWDED_OUT = 1 / 32  # a share of all weight
_RUN = 32  # weights that are summed at once
_ENTRIES_PER_CALL = 1 << 23  # for each thread; Python sees Ctrl-C only between calls
_WORTH_A_THREAD = 1 << 13  # values in a column

_NO_WEIGHTS = np.empty(0, np.int32)
_NO_RANKS = np.empty(0, np.int64)


PARTS = 16
LOWEST_KEY, HIGHEST_KEY = -(2**31) + 1, 2**31 - 1  # beyond the key of any number


# A column's values, and their rows unless it has them all.
ColumnValues: TypeAlias = tuple[Floats, Ints | None]
# Some columns' values, with their weights if there are any.
_Weighted: TypeAlias = list[tuple[Floats, Ints | None]]


@dataclass(frozen=True)
class Cuts:
    """Feature f has the bins edges[starts[f]:starts[f + 1]]. A category's bin is its code."""

    starts: Longs
    edges: Floats  # the least value of each bin; anything lower still falls in a feature's first
    largest: Floats  # each feature's greatest value
    is_categorical: Flags
    max_bin: int

    @classmethod
    def join(
        cls, columns: Sequence[tuple[Floats, float]], is_categorical: Flags, max_bin: int
    ) -> "Cuts":
        """Put together each column's edges and greatest value."""
        edges = [
            np.arange(largest + 1, dtype=np.float32) if categorical else own
            for (own, largest), categorical in zip(columns, is_categorical, strict=True)
        ]
        return cls(
            starts_from_counts(np.array([len(own) for own in edges], np.int64)),
            np.concatenate([np.empty(0, np.float32), *edges]),
            np.array([largest for _, largest in columns], np.float32),
            np.array(is_categorical),
            max_bin,
        )

    @property
    def n_bins(self) -> Longs:
        return np.diff(self.starts)

    def as_xgboost(self) -> tuple[NDArray[np.uint64], Floats]:
        """Return offsets and values: numerical features run from −inf to a bound above them all."""
        numerical = ~self.is_categorical
        values = self.edges.copy()
        values[self.starts[:-1][numerical]] = -np.inf
        with np.errstate(over="ignore"):
            above = self.largest + (abs(self.largest) + np.float32(1e-5))
        values = np.insert(values, self.starts[1:][numerical], above[numerical])
        return starts_from_counts(self.n_bins + numerical).astype(np.uint64), values


class CutFinder:
    """Finds the edges of the columns that are added to it, from the values of all workers."""

    def __init__(
        self,
        n_rows: int,
        max_bin: int,
        weights: Floats | None,
        n_threads: int,
        workers: Communicator,
    ) -> None:
        self._max_bin, self._n_threads, self._workers = max_bin, n_threads, workers
        if any(workers.allgather(weights is not None)) and weights is None:
            weights = np.ones(n_rows, np.float32)  # a worker with no rows is given none
        self.weights = None if weights is None else _whole_weights(weights, max_bin, workers)
        n_counted = n_rows if self.weights is None else int(np.count_nonzero(self.weights))
        self._n_counted = sum(workers.allgather(n_counted))
        self._found: list[tuple[Floats, float]] = []

    def add(self, block: Sequence[ColumnValues]) -> None:
        """Take the next columns. All workers must give the same ones."""
        weights = self.weights
        self._found += self._of_block(
            [
                (values, weights if weights is None or rows is None else weights[rows])
                for values, rows in block
            ]
        )

    def add_sparse(self, columns: SparseColumns) -> None:
        """Take all the columns of a lone worker."""
        least, largest = columns.reduced(np.minimum), columns.reduced(np.maximum)
        # One-hot data has very many columns of a single value, which need no sorting.
        self._found = list(zip((least + np.float32(0))[:, None], largest.tolist(), strict=True))
        varied = np.flatnonzero((least < largest) | (self.weights is not None))
        weights = None if self.weights is None else self.weights[columns.rows]
        spans = map(slice, columns.starts[varied].tolist(), columns.starts[varied + 1].tolist())
        block = [(columns.values[at], None if weights is None else weights[at]) for at in spans]
        for column, own in zip(varied.tolist(), self._of_block(block), strict=True):
            self._found[column] = own

    def add_buckets(self, column: "Buckets") -> tuple[Floats, float]:
        """Take a column that is sorted elsewhere, and return its edges and greatest value."""
        self._found += _agree_on_edges([column], self._max_bin, self._n_counted, self._workers)
        return self._found[-1]

    def cuts(self, is_categorical: Flags) -> Cuts:
        return Cuts.join(self._found, is_categorical, self._max_bin)

    def _of_block(self, block: _Weighted) -> list[tuple[Floats, float]]:
        if self._workers.size == 1:
            return self._map(self._of_column, block)
        shared = self._map(_SharedColumn, block)
        return _agree_on_edges(shared, self._max_bin, self._n_counted, self._workers)

    def _map(self, work: Callable[[Floats, Ints | None], Any], block: _Weighted) -> list:
        if self._n_threads == 1 or sum(len(own) for own, _ in block) <= _WORTH_A_THREAD * len(
            block
        ):
            return list(starmap(work, block))
        with ThreadPool(self._n_threads) as pool:  # NumPy sorts without the GIL
            return list(pool.map(work, *zip(*block, strict=True)))

    def _of_column(self, values: Floats, weights: Ints | None) -> tuple[Floats, float]:
        values, weights = _sort_values(values, weights)
        edges = np.zeros(max(min(len(values), self._max_bin), 1), np.float32)
        n_bins, largest = _find_edges(values, weights, self._max_bin, self._n_counted, edges)
        return edges[:n_bins], largest


def _whole_weights(weights: Floats, max_bin: int, workers: Communicator) -> Ints:
    """Return weights as integers, which sum alike in any order. Only zero becomes zero.

    A row can use one bin at most. If a few rows are due nearly all of them, which would crowd the
    edges around those rows' values, their weights are capped until the others are due half.
    """
    gather = workers.allgather
    n_counted, least_share = sum(gather(np.count_nonzero(weights))), _CROWDED_OUT
    while True:
        heaviest = max(gather(float(weights.max(initial=0))))
        scale = math.ldexp(1, _WEIGHT_BITS - math.frexp(heaviest)[1])
        whole = np.ceil(weights.astype(np.float64) * scale).astype(np.int32)
        total = sum(gather(int(whole.sum(dtype=np.int64))))
        if n_counted <= max_bin or total >= max_bin * heaviest * scale:
            return whole
        ordinary = sum(gather(int(whole.sum(dtype=np.int64, where=whole <= total / max_bin))))
        if ordinary >= least_share * total:
            return whole
        weights, least_share = np.minimum(weights, np.float32(heaviest / 4)), 1 / 2


def _sort_values(values: Floats, weights: Ints | None) -> tuple[Floats, Ints]:
    """Sort values, NaN last. Weights ride in the low half of an integer: faster than argsort."""
    if weights is None:
        return np.sort(values), _NO_WEIGHTS
    counted = (values == values) & (weights > 0)
    if not counted.all():
        values, weights = values[counted], weights[counted]
    pairs = sortable(values.view(np.int32)).astype(np.int64)
    pairs <<= 32
    pairs |= weights
    pairs.sort()
    return sortable((pairs >> 32).astype(np.int32)).view(np.float32), pairs.astype(np.int32)


@kernel
def _bins_allowed(max_bin: int, n_distinct: int, has_missing: bool) -> int:
    return max_bin - (max_bin == BYTE_CODES and has_missing and n_distinct > _MANY_VALUES)


@loop_kernel
def _find_edges(
    values: Floats, weights: Ints | Longs, max_bin: int, n_rows: int, edges_out: Floats
) -> tuple[int, float]:
    """Return the number of bins and the greatest value. An empty column has one bin, at zero."""
    n_present, n_distinct, total = 0, 1, 0
    for i in range(len(values)):
        n_present += values[i] == values[i]
        total += weights[i] if len(weights) else values[i] == values[i]
    if n_present == 0:
        return 1, 0.0
    for i in range(n_present - 1):
        n_distinct += values[i] != values[i + 1]
    allowed = _bins_allowed(max_bin, n_distinct, n_present < n_rows)

    edge = edges_out[0] = values[0] + np.float32(0)  # −0 becomes 0
    n_bins, n_due, rank = 1, allowed if n_distinct <= allowed else 1, 0
    next_rank = n_due * float(total) / allowed
    i = 0
    while i < n_present and n_bins < allowed:
        if n_bins == n_due and len(weights) == 0:  # nothing happens until the next rank
            i = rank = max(i, min(int(next_rank), n_present - 1))
        elif n_bins == n_due:
            i, rank = _skip_light_runs(weights[: n_present - 1], i, rank, next_rank)
        rank += weights[i] if len(weights) else 1
        while rank > next_rank and n_due < allowed:
            n_due += 1
            next_rank = n_due * float(total) / allowed
        if n_bins < n_due and values[i] > edge:
            edge = edges_out[n_bins] = values[i] + np.float32(0)
            n_bins += 1
        i += 1
    return n_bins, float(values[n_present - 1])


@inline_kernel
def _skip_light_runs(weights: Ints | Longs, i: int, rank: int, limit: float) -> tuple[int, int]:
    """Pass over as many weights as keep the rank within the limit: in runs, and then singly."""
    while i + _RUN <= len(weights):
        run = 0
        for k in range(_RUN):
            run += weights[i + k]
        if rank + run > limit:
            break
        i, rank = i + _RUN, rank + run
    while i < len(weights) and rank + weights[i] <= limit:
        i, rank = i + 1, rank + weights[i]
    return i, rank


class Buckets(ABC):
    """What is known of a column whose sorted values are elsewhere. Only counts travel.

    All share a list of *buckets*: ranges of floats, each with its total weight, shrunk to the least
    and greatest value that any worker has in it.

    1. Pretend that each bucket is a single value, and choose the edges as for a column in memory.
    2. If every chosen bucket does hold a single value, the pretence changed nothing: stop.
    3. Otherwise split those buckets by the next few bits, count again, and go back to 1.

    A float has 32 bits, so this ends after at most 32 / 4 rounds.
    """

    def __init__(self, n_values: int) -> None:
        self.n_values = n_values  # that this worker has, present and of some weight
        # Its rows are the buckets' lows, highs and weights.
        self.buckets = np.array([[LOWEST_KEY], [HIGHEST_KEY], [0]], np.int64)
        self.is_open: Flags = np.ones(1, np.bool_)  # the buckets to be split
        self.edges, self.largest = np.zeros(1, np.float32), 0.0

    @abstractmethod
    def count_parts(self) -> tuple[Longs, Ints]:
        """Split the open buckets. Return our weight in each part, and our (−least, greatest)."""

    def adopt_parts(self, weights: Longs, extremes: Ints) -> None:
        """Replace the open buckets by their parts, as counted over all workers."""
        n_buckets = np.count_nonzero(weights) + np.count_nonzero(~self.is_open)
        buckets = np.empty((3, n_buckets), np.int64)
        _merge_parts(self.buckets, self.is_open, weights, extremes, buckets)
        self.buckets = buckets

    def choose_edges(self, max_bin: int, has_missing: bool) -> None:
        """Take each bucket for one value, and open those for which that may be wrong."""
        weights, n_buckets = self.buckets[2], self.buckets.shape[1]
        lows, highs = sortable(self.buckets[:2].astype(np.int32)).view(np.float32)
        edges = np.zeros(max(min(n_buckets, max_bin), 1), np.float32)
        n_bins, _ = _find_edges(lows, weights, max_bin, n_buckets + has_missing, edges)
        self.edges, self.largest = edges[:n_bins], float(highs[-1]) if n_buckets else 0.0
        self.is_open = lows < highs
        # The number of bins itself may hang on how many distinct values there are.
        allowed = _bins_allowed(max_bin, n_buckets, has_missing)
        if allowed == _bins_allowed(max_bin, sys.maxsize, has_missing):
            is_edge = np.zeros(n_buckets + 1, np.bool_)
            is_edge[np.searchsorted(lows, self.edges)] = True
            self.is_open &= is_edge[:-1]


class _SharedColumn(Buckets):
    """This worker's part of a column, in memory."""

    def __init__(self, values: Floats, weights: Ints | None) -> None:
        values, sorted_weights = _sort_values(values, weights)
        self._values = values[: np.searchsorted(values, np.float32(np.nan))]
        self._ranks = _NO_RANKS if weights is None else starts_from_counts(sorted_weights)
        super().__init__(len(self._values))

    def count_parts(self) -> tuple[Longs, Ints]:
        n_parts = PARTS * np.count_nonzero(self.is_open)
        weights, extremes = np.empty(n_parts, np.int64), np.empty((n_parts, 2), np.int32)
        _count_parts(self._values, self._ranks, self.buckets, self.is_open, weights, extremes)
        return weights, extremes


@kernel
def _count_parts(
    values: Floats,
    ranks: Longs,
    buckets: Longs,
    is_open: Flags,
    weights_out: Longs,
    extremes_out: Ints,
) -> None:
    part = 0
    for bucket in range(len(is_open)):
        if not is_open[bucket]:
            continue
        low, high = buckets[0, bucket], buckets[1, bucket]
        first = _count_up_to(values, 0, len(values), low - 1)
        end = _count_up_to(values, first, len(values), high)
        for step in range(1, PARTS + 1):
            stop = _count_up_to(values, first, end, low - 1 + (high - low + 1) * step // PARTS)
            weights_out[part] = ranks[stop] - ranks[first] if len(ranks) else stop - first
            extremes_out[part, 0] = -_key(values[first]) if first < stop else LOWEST_KEY
            extremes_out[part, 1] = _key(values[stop - 1]) if first < stop else LOWEST_KEY
            first, part = stop, part + 1


@inline_kernel
def _key(value: np.float32) -> int:
    return int(sortable_bits(float_bits(value + np.float32(0))))  # −0 becomes 0


@kernel
def _count_up_to(values: Floats, fewest: int, most: int, key: int) -> int:
    while fewest < most:
        middle = (fewest + most) >> 1
        if _key(values[middle]) <= key:
            fewest = middle + 1
        else:
            most = middle
    return fewest


@kernel
def _merge_parts(
    buckets: Longs, is_open: Flags, weights: Longs, extremes: Ints, buckets_out: Longs
) -> None:
    first = count = 0
    for bucket in range(len(is_open)):
        if not is_open[bucket]:
            for row in range(3):
                buckets_out[row, count] = buckets[row, bucket]
            count += 1
            continue
        for part in range(first, first + PARTS):
            if weights[part]:
                buckets_out[0, count], buckets_out[1, count] = -extremes[part, 0], extremes[part, 1]
                buckets_out[2, count] = weights[part]
                count += 1
        first += PARTS


def _agree_on_edges(
    columns: Sequence[Buckets], max_bin: int, n_rows: int, workers: Communicator
) -> list[tuple[Floats, float]]:
    """Return each column's edges and greatest value. `n_rows` counts those of every worker."""
    n_present = np.array([column.n_values for column in columns], np.int64)
    workers.allreduce(n_present, "sum")
    unsettled = list(zip(columns, (n_present < n_rows).tolist(), strict=True))
    while unsettled:
        counts = [column.count_parts() for column, _ in unsettled]
        weights, extremes = map(np.concatenate, zip(*counts, strict=True))
        workers.allreduce(weights, "sum")
        workers.allreduce(extremes, "max")
        spans = pairwise(starts_from_counts(np.array([len(own) for own, _ in counts])))
        for (column, has_missing), (start, stop) in zip(unsettled, spans, strict=True):
            column.adopt_parts(weights[start:stop], extremes[start:stop])
            column.choose_edges(max_bin, has_missing)
        unsettled = [pair for pair in unsettled if pair[0].is_open.any()]
    return [(column.edges, column.largest) for column in columns]


def reweighted_cuts(
    columns: SortedColumns, weights: Floats, is_categorical: Flags, max_bin: int, n_threads: int
) -> Cuts:
    """Return the cuts under new row weights, without sorting again."""
    whole, lengths = _whole_weights(weights, max_bin, Communicator()), np.diff(columns.starts)
    starts = starts_from_counts(np.clip(lengths, 1, max_bin))
    edges, n_bins = np.zeros(starts[-1], np.float32), np.empty(len(lengths), np.int64)
    largest = np.empty(len(lengths), np.float32)
    longest = int(lengths.max())
    scratch = per_thread(n_threads, longest, np.float32), per_thread(n_threads, longest, np.int32)
    limits = max_bin, int(np.count_nonzero(whole))
    results = starts, edges, n_bins, largest
    team, per_call = get_team(n_threads), n_threads * (_ENTRIES_PER_CALL // (longest + 1) + 1)
    for first in range(0, len(lengths), per_call):
        n_tasks = min(per_call, len(lengths) - first)
        _cut_column(team, n_tasks, first, columns, whole, limits, scratch, results)
    found = zip(starts.tolist(), n_bins.tolist(), largest.tolist(), strict=False)
    return Cuts.join([(edges[at : at + n], top) for at, n, top in found], is_categorical, max_bin)


@parallel
def _cut_column(
    task: int,
    thread: int,
    first: int,
    columns: SortedColumns,
    row_weights: Ints,
    limits: tuple[int, int],
    scratch: tuple[Floats, Ints],
    results: tuple[Longs, Floats, Longs, Floats],
) -> None:
    column = first + task
    entries = columns.entries[columns.starts[column] : columns.starts[column + 1]]
    values, weights, count = scratch[0][thread], scratch[1][thread], 0
    for i in range(len(entries)):
        prefetch_row(row_weights, 1, entries, i)
        values[count], weights[count] = value_of(entries[i]), row_weights[row_of(entries[i])]
        count += weights[count] > 0
    (max_bin, n_counted), (starts, edges_out, n_bins_out, largest_out) = limits, results
    n_bins_out[column], largest_out[column] = _find_edges(
        values[:count], weights[:count], max_bin, n_counted, edges_out[starts[column] :]
    )
