"""A table by column: sparse rows transposed, and each column sorted once for every tree to reuse.

Transposing is a counting sort. Each thread takes a *part*, a run of rows, and has its own stretch
of every column to fill.

An *entry* is one present value, packed with its row so that sorting integers sorts the values:

    | key: 32 bits, ordered as the values are | row: 32 bits |
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.tables.features import (
    DenseFeatures,
    Features,
    SparseRows,
    compress,
    starts_from_counts,
)
from lumenboost._runtime import get_team, inline_kernel, kernel, parallel
from lumenboost._runtime.arrays import read_only
from lumenboost._runtime.intrinsics import bits_float, float_bits, prefetch, sortable_bits
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Floats, Ints, Longs

_LOOKAHEAD = 48  # sorted order is random by row; prefetching saves a third of a pass
_ENTRIES_PER_SORT_TASK = 1 << 17
_FEWEST_PART_ENTRIES = 1 << 16
_TRANSPOSE_LOOKAHEAD = 24  # entries


class SortedColumns(NamedTuple):
    """Column j is `entries[starts[j] : starts[j + 1]]`, ascending. Missing values are left out."""

    starts: Longs
    entries: Longs


@inline_kernel
def row_of(entry: int) -> int:
    return entry & (2**32 - 1)


@inline_kernel
def key_of(entry: int) -> int:
    return entry >> 32


@inline_kernel
def value_of(entry: int) -> float:
    return bits_float(sortable_bits(key_of(entry)))


@inline_kernel
def make_entry(value: float, row: int) -> int:
    # Adding zero turns -0.0 into 0.0, so that equal values have equal keys.
    return (sortable_bits(float_bits(value + np.float32(0))) << 32) | row


@inline_kernel
def prefetch_row(by_row: Ints | Floats, width: int, entries: Longs, i: int) -> None:
    """Start loading the `width` items of a row that a pass now at entry `i` will soon reach."""
    prefetch(by_row, width * row_of(entries[min(i + _LOOKAHEAD, len(entries) - 1)]))
    prefetch(entries, i + 8 * _LOOKAHEAD)  # the processor's own prefetching stops at each page


def sort_columns(features: Features, n_threads: int) -> SortedColumns:
    if isinstance(features, DenseFeatures):
        columns = _pack_dense(features, n_threads)
    else:
        sparse = SparseColumns(features, n_threads)
        columns = SortedColumns(sparse.starts, np.empty(len(sparse.values), np.int64))
        _pack_entries(sparse.rows, sparse.values, columns.entries)
    starts, entries = columns.starts.tolist(), columns.entries

    def sort(group: Longs) -> None:
        for column in group.tolist():
            entries[starts[column] : starts[column + 1]].sort()  # vectorised, and frees the GIL

    n_tasks = len(entries) // _ENTRIES_PER_SORT_TASK
    unsorted = np.flatnonzero(np.diff(columns.starts) > 1)
    if n_threads == 1 or n_tasks <= 1:
        sort(unsorted)
    else:
        with ThreadPool(n_threads) as pool:
            list(pool.map(sort, np.array_split(unsorted, n_tasks)))
    return columns


@kernel
def _pack_entries(rows: Ints, values: Floats, entries_out: Longs) -> None:
    for i in range(len(rows)):
        entries_out[i] = make_entry(values[i], rows[i])


def _pack_dense(features: DenseFeatures, n_threads: int) -> SortedColumns:
    starts, team = np.zeros(features.n_columns + 1, np.int64), get_team(n_threads)
    entries = np.empty(features.n_rows * features.n_columns, np.int64)  # unused pages cost nothing
    for first, block in features.column_blocks():
        own = starts[first : first + len(block) + 1]
        _count_present(team, len(block), read_only(block), own[1:])
        np.cumsum(own, out=own)
        _pack_column(team, len(block), read_only(block), own, entries)
    return SortedColumns(starts, entries[: starts[-1]])


@parallel
def _count_present(column: int, _: int, block: Floats, counts_out: Longs) -> None:
    count = 0
    for row in range(block.shape[1]):
        count += block[column, row] == block[column, row]
    counts_out[column] = count


@parallel
def _pack_column(column: int, _: int, block: Floats, starts: Longs, entries_out: Longs) -> None:
    end, stop, row = starts[column], starts[column + 1], 0
    while end < stop:  # a missing value's entry is overwritten by the next
        value = block[column, row]
        entries_out[end] = make_entry(value, row)
        end, row = end + (value == value), row + 1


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
    return places[columns[min(entry + _TRANSPOSE_LOOKAHEAD, len(columns) - 1)]]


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
