"""Each column sorted once, into a block that every tree reuses.

An *entry* is one present value, packed with its row so that sorting integers sorts the values:

    | key: 32 bits, ordered as the values are | row: 32 bits |
"""

from typing import NamedTuple

import numpy as np

from lumenboost._data.features import DenseFeatures, Features
from lumenboost._data.transposing import SparseColumns
from lumenboost._runtime import inline_kernel, kernel
from lumenboost._runtime.arrays import read_only
from lumenboost._runtime.intrinsics import bits_float, float_bits, prefetch, sortable_bits
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Floats, Ints, Longs

_LOOKAHEAD = 48  # sorted order is random by row; prefetching saves a third of a pass
_ENTRIES_PER_SORT_TASK = 1 << 17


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
        columns = _pack_dense(features)
    else:
        columns = _pack(SparseColumns(features, n_threads))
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


def _pack(columns: SparseColumns) -> SortedColumns:
    entries = np.empty(len(columns.values), np.int64)
    _pack_entries(columns.rows, columns.values, entries)
    return SortedColumns(columns.starts, entries)


@kernel
def _pack_entries(rows: Ints, values: Floats, entries_out: Longs) -> None:
    for i in range(len(rows)):
        entries_out[i] = make_entry(values[i], rows[i])


def _pack_dense(features: DenseFeatures) -> SortedColumns:
    starts = np.zeros(features.n_columns + 1, np.int64)
    entries = np.empty(features.n_rows * features.n_columns, np.int64)  # unused pages cost nothing
    for first, block in features.column_blocks():
        _pack_block(read_only(block), starts[first:], entries)
    return SortedColumns(starts, entries[: starts[-1]])


@kernel
def _pack_block(block: Floats, starts_out: Longs, entries_out: Longs) -> None:
    end = starts_out[0]
    for column in range(block.shape[0]):
        for row in range(block.shape[1]):
            value = block[column, row]
            entries_out[end] = make_entry(value, row)
            end += value == value
        starts_out[column + 1] = end
