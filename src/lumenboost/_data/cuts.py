"""Quantile cuts: where each feature's bins begin. They depend on the values alone, in any order.

With at most `max_bin` distinct values, each has a bin. With more, bin i begins at the value of
weighted rank i / max_bin, or at the next distinct value if an earlier bin has taken that one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap

import numpy as np
from numpy.typing import NDArray

from lumenboost._data.features import DenseFeatures
from lumenboost._data.sparse import starts_from_counts
from lumenboost._data.transposing import SparseColumns
from lumenboost._runtime import kernel, loop_kernel
from lumenboost._runtime.communicator import Communicator
from lumenboost._runtime.intrinsics import sortable
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Flags, Floats, Ints, Longs

BYTE_CODES = 256

# A feature with missing values needs a code for them. Given this many distinct values, it gives up
# a bin if that lets its codes fit one byte; XGBoost's cuts are approximate by then as well.
_MANY_VALUES = 4 * BYTE_CODES
_WEIGHT_BITS = 30
_CROWDED_OUT = 1 / 32  # a share of all weight
_WORTH_A_THREAD = 1 << 13  # values in a column

_NO_WEIGHTS = np.empty(0, np.int32)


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


def whole_weights(weights: Floats, max_bin: int, workers: Communicator | None = None) -> Ints:
    """Return weights as integers, which sum alike in any order. Only zero becomes zero.

    A row can use one bin at most. If a few rows are due nearly all of them, which would crowd the
    edges around those rows' values, their weights are capped until the others are due half.
    """
    gather = (workers or Communicator()).allgather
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


class CutFinder:
    """Finds the cuts of a table in memory, by sorting each column."""

    def __init__(self, n_rows: int, max_bin: int, weights: Floats | None, n_threads: int) -> None:
        self._max_bin, self._n_threads = max_bin, n_threads
        self._weights = None if weights is None else whole_weights(weights, max_bin)
        self._n_counted = n_rows if self._weights is None else int(np.count_nonzero(self._weights))

    def of_dense(self, features: DenseFeatures, is_categorical: Flags) -> Cuts:
        found: list[tuple[Floats, float]] = []
        for _, block in features.column_blocks(fewest=self._n_threads):
            found += self._map([(column, self._weights) for column in block], features.n_rows)
        return Cuts.join(found, is_categorical, self._max_bin)

    def of_sparse(self, columns: SparseColumns, is_categorical: Flags) -> Cuts:
        starts, rows, values = columns.starts, columns.rows, columns.values
        least, largest = columns.reduced(np.minimum), columns.reduced(np.maximum)
        # One-hot data has very many columns of a single value, which need no sorting.
        found = list(zip((least + np.float32(0))[:, None], largest.tolist(), strict=True))
        varied = np.flatnonzero((least < largest) | (self._weights is not None))
        weights = None if self._weights is None else self._weights[rows]
        spans = map(slice, starts[varied].tolist(), starts[varied + 1].tolist())
        parts = [(values[span], None if weights is None else weights[span]) for span in spans]
        typical_length = len(values) // max(len(found), 1)
        for column, own in zip(varied.tolist(), self._map(parts, typical_length), strict=True):
            found[column] = own
        return Cuts.join(found, is_categorical, self._max_bin)

    def _map(
        self, columns: list[tuple[Floats, Ints | None]], typical_length: int
    ) -> list[tuple[Floats, float]]:
        if self._n_threads == 1 or typical_length < _WORTH_A_THREAD:
            return list(starmap(self._of_column, columns))
        with ThreadPool(self._n_threads) as pool:  # NumPy sorts without the GIL
            return list(pool.map(lambda column: self._of_column(*column), columns))

    def _of_column(self, values: Floats, weights: Ints | None) -> tuple[Floats, float]:
        values, weights = sort_values(values, weights)
        edges = np.zeros(max(min(len(values), self._max_bin), 1), np.float32)
        n_bins, largest = find_edges(values, weights, self._max_bin, self._n_counted, edges)
        return edges[:n_bins], largest


def sort_values(values: Floats, weights: Ints | None) -> tuple[Floats, Ints]:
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
def bins_allowed(max_bin: int, n_distinct: int, has_missing: bool) -> int:
    return max_bin - (max_bin == BYTE_CODES and has_missing and n_distinct > _MANY_VALUES)


@loop_kernel
def find_edges(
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
    allowed = bins_allowed(max_bin, n_distinct, n_present < n_rows)

    edge = edges_out[0] = values[0] + np.float32(0)  # −0 becomes 0
    n_bins, n_due, rank = 1, allowed if n_distinct <= allowed else 1, 0
    next_rank = n_due * float(total) / allowed
    i = 0
    while i < n_present and n_bins < allowed:
        if n_bins == n_due and len(weights) == 0:  # nothing happens until the next rank
            i = rank = max(i, min(int(next_rank), n_present - 1))
        rank += weights[i] if len(weights) else 1
        while rank > next_rank and n_due < allowed:
            n_due += 1
            next_rank = n_due * float(total) / allowed
        if n_bins < n_due and values[i] > edge:
            edge = edges_out[n_bins] = values[i] + np.float32(0)
            n_bins += 1
        i += 1
    return n_bins, float(values[n_present - 1])
