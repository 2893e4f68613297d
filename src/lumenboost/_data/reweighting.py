"""Cuts under new row weights, from columns that were sorted once. `approx` asks for every tree."""

import numpy as np

from lumenboost._data.cuts import Cuts, find_edges, whole_weights
from lumenboost._data.sorted_columns import SortedColumns, row_of, value_of
from lumenboost._data.sparse import starts_from_counts
from lumenboost._runtime import get_team, parallel
from lumenboost._runtime.arrays import per_thread
from lumenboost._types import Flags, Floats, Ints, Longs


def reweighted_cuts(
    columns: SortedColumns, weights: Floats, is_categorical: Flags, max_bin: int, n_threads: int
) -> Cuts:
    whole, lengths = whole_weights(weights, max_bin), np.diff(columns.starts)
    starts = starts_from_counts(np.clip(lengths, 1, max_bin))
    edges, n_bins = np.zeros(starts[-1], np.float32), np.empty(len(lengths), np.int64)
    largest = np.empty(len(lengths), np.float32)
    longest = int(lengths.max())
    scratch = per_thread(n_threads, longest, np.float32), per_thread(n_threads, longest, np.int32)
    limits = max_bin, int(np.count_nonzero(whole))
    results = starts, edges, n_bins, largest
    _cut_column(get_team(n_threads), len(lengths), columns, whole, limits, scratch, results)
    found = zip(starts.tolist(), n_bins.tolist(), largest.tolist(), strict=False)
    return Cuts.join([(edges[at : at + n], top) for at, n, top in found], is_categorical, max_bin)


@parallel
def _cut_column(
    column: int,
    thread: int,
    columns: SortedColumns,
    row_weights: Ints,
    limits: tuple[int, int],
    scratch: tuple[Floats, Ints],
    results: tuple[Longs, Floats, Longs, Floats],
) -> None:
    entries = columns.entries[columns.starts[column] : columns.starts[column + 1]]
    values, weights, count = scratch[0][thread], scratch[1][thread], 0
    for i in range(len(entries)):
        values[count], weights[count] = value_of(entries[i]), row_weights[row_of(entries[i])]
        count += weights[count] > 0
    (max_bin, n_counted), (starts, edges_out, n_bins_out, largest_out) = limits, results
    n_bins_out[column], largest_out[column] = find_edges(
        values[:count], weights[:count], max_bin, n_counted, edges_out[starts[column] :]
    )
