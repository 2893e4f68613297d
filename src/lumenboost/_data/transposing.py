"""From compressed rows to compressed columns, and back: a counting sort that threads share.

Each thread takes a *part*, a run of rows, and has its own stretch of every column to fill.
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.features import Features, SparseRows
from lumenboost._data.sparse import compress, starts_from_counts
from lumenboost._runtime import get_team, inline_kernel, parallel
from lumenboost._runtime.intrinsics import prefetch
from lumenboost._types import Floats, Ints, Longs

_FEWEST_PART_ENTRIES = 1 << 16
_LOOKAHEAD = 24  # entries


class SparseColumns:
    """Column j has `rows` and `values` from starts[j] to starts[j + 1]. Its rows ascend."""

    def __init__(self, features: Features, n_threads: int) -> None:
        table = compress(features)
        n_entries, n_columns = len(table.values), features.n_columns
        # A part has a counter for every column, so there must be more entries than those.
        n_parts = max(min(n_threads, n_entries // max(n_columns, _FEWEST_PART_ENTRIES)), 1)
        first_rows = np.searchsorted(table.row_starts, np.linspace(0, n_entries, n_parts + 1))
        counts = np.zeros((n_parts, n_columns), np.int64)
        self._parts, self._n_threads = _Parts(table, first_rows), n_threads
        _count(get_team(n_threads), n_parts, self._parts, counts)
        self.row_starts, self.starts = table.row_starts, starts_from_counts(counts.sum(axis=0))
        self._first_places = self.starts[:-1] + counts.cumsum(axis=0) - counts
        self.rows, self.values = np.empty(n_entries, np.int32), np.empty(n_entries, np.float32)
        places = self._first_places.copy()
        _scatter(get_team(n_threads), n_parts, self._parts, places, self.rows, self.values)

    def in_row_order(self, numbers: Ints, dtype: type[np.integer]) -> np.ndarray:
        """Take a number for each of `values`, and return them in the order of the original rows."""
        reordered, places = np.empty(len(numbers), dtype), self._first_places.copy()
        _gather(get_team(self._n_threads), len(places), self._parts, places, numbers, reordered)
        return reordered

    def reduced(self, operation: np.ufunc) -> Floats:
        """Return, say, the maximum of each column; 0 for an empty one."""
        results, is_filled = np.zeros(len(self.starts) - 1, np.float32), np.diff(self.starts) > 0
        results[is_filled] = operation.reduceat(self.values, self.starts[:-1][is_filled])
        return results


class _Parts(NamedTuple):
    table: SparseRows
    first_rows: Longs


@inline_kernel
def _entries_of(parts: _Parts, part: int) -> range:
    starts = parts.table.row_starts
    return range(starts[parts.first_rows[part]], starts[parts.first_rows[part + 1]])


@inline_kernel
def _place_ahead(columns: Ints, places: Longs, entry: int) -> int:
    return places[columns[min(entry + _LOOKAHEAD, len(columns) - 1)]]


@parallel
def _count(part: int, _: int, parts: _Parts, counts_out: Longs) -> None:
    for entry in _entries_of(parts, part):
        counts_out[part, parts.table.columns[entry]] += 1


@parallel
def _scatter(
    part: int, _: int, parts: _Parts, places_out: Longs, rows_out: Ints, values_out: Floats
) -> None:
    (row_starts, columns, values), places = parts.table, places_out[part]
    for row in range(parts.first_rows[part], parts.first_rows[part + 1]):
        for entry in range(row_starts[row], row_starts[row + 1]):
            ahead, place = _place_ahead(columns, places, entry), places[columns[entry]]
            prefetch(rows_out, ahead)
            prefetch(values_out, ahead)
            rows_out[place], values_out[place] = row, values[entry]
            places[columns[entry]] = place + 1


@parallel
def _gather(
    part: int, _: int, parts: _Parts, places_out: Longs, numbers: Ints, reordered_out: np.ndarray
) -> None:
    columns, places = parts.table.columns, places_out[part]
    for entry in _entries_of(parts, part):
        prefetch(numbers, _place_ahead(columns, places, entry))
        reordered_out[entry] = numbers[places[columns[entry]]]
        places[columns[entry]] += 1
