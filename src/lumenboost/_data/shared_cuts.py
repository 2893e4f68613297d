"""The exact quantile cuts of columns that are spread over workers. Only counts and bounds travel.

Each worker sorts its own values. All share a list of *buckets* for each column: ranges of floats,
each with its total weight, shrunk to the least and greatest value that any worker has in it.

1. Pretend that each bucket is a single value, and choose the edges as for a column in memory.
2. If every chosen bucket does hold a single value, the pretence changed nothing: stop.
3. Otherwise split those buckets by the next few bits, count again, and go back to 1.

A float has 32 bits, so this ends after at most 32 / 4 rounds.
"""

import sys
from itertools import pairwise

import numpy as np

from lumenboost._data.cuts import bins_allowed, find_edges, sort_values
from lumenboost._data.sparse import starts_from_counts
from lumenboost._runtime.communicator import Communicator
from lumenboost._runtime.intrinsics import sortable
from lumenboost._types import Flags, Floats, Ints, Longs

_PARTS = 16
_LOWEST, _HIGHEST = -(2**31) + 1, 2**31 - 1  # beyond the key of any number


class SpreadColumn:
    """This worker's values of one column, and the buckets that all workers agree on."""

    def __init__(self, values: Floats, weights: Ints | None) -> None:
        values, sorted_weights = sort_values(values, weights)
        values = values[: np.searchsorted(values, np.nan)]
        self.keys = sortable((values + np.float32(0)).view(np.int32))  # −0 becomes 0
        self._ranks = None if weights is None else starts_from_counts(sorted_weights)
        self._bounds = np.array([[_LOWEST, _HIGHEST]], np.int32)
        self._weights = np.zeros(1, np.int64)
        self.is_open: Flags = np.ones(1, np.bool_)  # the buckets to be split
        self.edges, self.largest = np.zeros(1, np.float32), 0.0

    def count_parts(self) -> tuple[Longs, Ints]:
        """Split the open buckets. Return our weight in each part, and our (−least, greatest)."""
        lows, highs = self._bounds[self.is_open].astype(np.int64).T[:, :, None]
        lasts = lows - 1 + (highs - lows + 1) * np.arange(_PARTS + 1) // _PARTS
        places = np.searchsorted(self.keys, lasts.astype(np.int32), "right")
        firsts, stops = places[:, :-1].ravel(), places[:, 1:].ravel()
        extremes = np.full((len(firsts), 2), _LOWEST, np.int32)
        filled = firsts < stops
        extremes[filled, 0] = -self.keys[firsts[filled]]
        extremes[filled, 1] = self.keys[stops[filled] - 1]
        ranks = places if self._ranks is None else self._ranks[places]
        return np.diff(ranks).ravel().astype(np.int64), extremes

    def adopt_parts(self, weights: Longs, extremes: Ints) -> None:
        """Replace the open buckets by their parts, as counted over all workers."""
        filled, kept = weights > 0, ~self.is_open
        bounds = np.concatenate(
            [self._bounds[kept], extremes[filled] * np.array([-1, 1], np.int32)]
        )
        order = np.argsort(bounds[:, 0])
        self._bounds = bounds[order]
        self._weights = np.concatenate([self._weights[kept], weights[filled]])[order]

    def choose_edges(self, max_bin: int, has_missing: bool) -> None:
        """Take each bucket for one value, and open those for which that may be wrong."""
        n_buckets = len(self._weights)
        lows, highs = sortable(np.ascontiguousarray(self._bounds.T)).view(np.float32)
        edges = np.zeros(max(min(n_buckets, max_bin), 1), np.float32)
        n_bins, _ = find_edges(lows, self._weights, max_bin, n_buckets + has_missing, edges)
        self.edges, self.largest = edges[:n_bins], float(highs[-1]) if n_buckets else 0.0
        self.is_open = lows < highs
        # The number of bins itself may hang on how many distinct values there are.
        allowed = bins_allowed(max_bin, n_buckets, has_missing)
        if allowed == bins_allowed(max_bin, sys.maxsize, has_missing):
            self.is_open &= np.isin(lows, self.edges)


def agree_on_edges(
    columns: list[SpreadColumn], max_bin: int, n_rows: int, communicator: Communicator
) -> list[tuple[Floats, float]]:
    """Return each column's edges and greatest value. `n_rows` counts those of every worker."""
    n_present = np.array([len(column.keys) for column in columns], np.int64)
    communicator.allreduce(n_present, "sum")
    unsettled = list(zip(columns, (n_present < n_rows).tolist(), strict=True))
    while unsettled:
        counts = [column.count_parts() for column, _ in unsettled]
        weights, extremes = map(np.concatenate, zip(*counts, strict=True))
        communicator.allreduce(weights, "sum")
        communicator.allreduce(extremes, "max")
        spans = pairwise(starts_from_counts(np.array([len(own) for own, _ in counts])))
        for (column, has_missing), (start, stop) in zip(unsettled, spans, strict=True):
            column.adopt_parts(weights[start:stop], extremes[start:stop])
            column.choose_edges(max_bin, has_missing)
        unsettled = [pair for pair in unsettled if pair[0].is_open.any()]
    return [(column.edges, column.largest) for column in columns]
