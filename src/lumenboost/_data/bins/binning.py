"""Binning: from a table of numbers to pages of codes, wherever its rows are.

1. Find the cuts, unless they are given, from a few whole columns at a time.
2. *Survey* each column: does any row lack a value, and which is the greatest?
3. From these, lay out the `Coding` that all pages of all workers share.
4. Code the rows: into one page in memory, or a page at a time on disk.

`Binner` takes these steps. Threads, pages and workers change no cut and no code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias, cast

import numpy as np

from lumenboost._data.bins.cuts import ColumnValues, CutFinder, Cuts
from lumenboost._data.bins.pages import (
    Coding,
    DensePage,
    Page,
    Paging,
    SparsePage,
    StoredPages,
    column_of,
    decode,
    empty_dense_page,
    locate_in_rows,
    make_coding,
)
from lumenboost._data.bins.sorted_columns import SparseColumns
from lumenboost._data.tables.features import (
    DenseFeatures,
    Features,
    SparseFeatures,
    SparseRows,
    chunked,
    slice_rows,
    starts_from_counts,
)
from lumenboost._runtime import get_team, kernel, loop_kernel, parallel
from lumenboost._runtime.arrays import per_thread, read_only
from lumenboost._runtime.communicator import Communicator
from lumenboost._runtime.intrinsics import fill_zero
from lumenboost._runtime.vectors import LANES, count_at_most, load, stack_array, transpose_eight
from lumenboost._types import Bytes, Flags, Floats, Ints, Longs, Record

_BLOCK = 256  # rows; their values, codes and slab stay in the first-level cache
_TILE_SIZE = 8 * _BLOCK
_CELLS_PER_THREAD = 1 << 19  # what a lazy table converts at a time
_COLUMNS_PER_TASK = 16
_TWO_LEVELS = LANES * LANES  # bins


# None of these changes a cut.
_MOST_COLUMNS_FROM_DISK = 4
_FEWEST_BLOCK_VALUES = 1 << 22
_MOST_BLOCK_COLUMNS = 512  # bounds the counts that workers exchange at a time


@dataclass(eq=False)
class Binned:
    """A table in one page, in memory."""

    cuts: Cuts
    page: Page
    n_present: int

    def decoded(self) -> Features:
        """Return the table with each value lowered to its bin's edge."""
        return decode(self.page)


@dataclass(frozen=True)
class PagedBins:
    """Like `Binned`, with the pages on disk."""

    cuts: Cuts
    pages: StoredPages
    n_present: int
    is_sparse: bool

    def decoded(self) -> Features:
        pages, n_columns = self.pages, len(self.cuts.largest)
        return chunked(pages.starts, n_columns, lambda i: decode(pages.read(i)), self.is_sparse)


Bins: TypeAlias = Binned | PagedBins


def bin_features(
    features: Features,
    is_categorical: Flags,
    max_bin: int,
    row_weights: Floats | None,
    n_threads: int,
    cuts: Cuts | None = None,
) -> Binned:
    """Bin a table in memory, without regard to other workers."""
    binner = Binner(n_threads, None, Communicator())
    binner.plan(features, is_categorical, max_bin, row_weights, cuts)
    return cast(Binned, binner.code(features))


class Binner:
    """Bins this worker's rows of one table: `plan`, then `code`. It holds no table from disk."""

    def __init__(self, n_threads: int, paging: Paging | None, workers: Communicator) -> None:
        self._n_threads, self._paging, self._workers = n_threads, paging, workers
        self._transposed: SparseColumns | None = None  # of a sparse table in memory

    def plan(
        self,
        features: Features,
        is_categorical: Flags,
        max_bin: int,
        row_weights: Floats | None,
        cuts: Cuts | None,
    ) -> None:
        """Lay out the pages for the cuts given, or else for those of all workers' rows."""
        workers, finder = self._workers, None
        if cuts is None:
            finder = CutFinder(features.n_rows, max_bin, row_weights, self._n_threads, workers)
        scan = self._scan_memory if self._paging is None else self._scan_disk
        n_present, largest = scan(features, finder)
        n_absent = (features.n_rows - n_present) * isinstance(features, DenseFeatures)
        workers.allreduce(n_absent, "max")
        workers.allreduce(largest, "max")
        self.cuts = cast(Cuts, cuts if finder is None else finder.cuts(is_categorical))
        self._coding = make_coding(self.cuts, n_absent > 0, largest)
        self._n_present = int(n_present.sum())

    def code(self, features: Features) -> Bins:
        """Return the bins of the planned rows, which may come from another source this time."""
        if self._paging is None:
            return Binned(self.cuts, self._page(features, 0, features.n_rows), self._n_present)
        starts, store = self._paging
        pages = store(starts, (self._page(features, *rows) for rows in pairwise(starts)))
        return PagedBins(self.cuts, pages, self._n_present, isinstance(features, SparseFeatures))

    def _scan_memory(self, features: Features, finder: CutFinder | None) -> tuple[Longs, Floats]:
        """Give `finder` the columns. Return each one's number of values, and the greatest."""
        if isinstance(features, SparseFeatures):
            self._transposed = SparseColumns(features, self._n_threads)
        columns = self._transposed
        if finder and columns and self._workers.size == 1:
            finder.add_sparse(columns)
        elif finder:
            for start, stop in pairwise(self._block_starts(features)):
                finder.add(self._columns(features, start, stop))
        if columns:
            return np.diff(columns.starts), columns.reduced(np.maximum)
        n_columns = features.n_columns
        n_present = per_thread(self._n_threads, n_columns, np.int64)
        largest = per_thread(self._n_threads, n_columns, np.float32)
        for _, n_blocks, values in self._runs(cast(DenseFeatures, features), 0, features.n_rows):
            _survey_block(get_team(self._n_threads), n_blocks, values, n_present, largest)
        return n_present.sum(axis=0)[:n_columns], largest.max(axis=0)[:n_columns]

    def _scan_disk(self, features: Features, finder: CutFinder | None) -> tuple[Longs, Floats]:
        """Do as `_scan_memory` does, reading each column only once."""
        n_present, largest = [], []
        for start, stop in pairwise(self._block_starts(features)):
            block = self._columns(features, start, stop)
            n_present += [np.count_nonzero(values == values) for values, _ in block]
            largest += [np.fmax.reduce(values, initial=0) for values, _ in block]
            if finder:
                finder.add(block)
            del block  # before the next is read
        return np.array(n_present, np.int64), np.array(largest, np.float32)

    def _block_starts(self, features: Features) -> list[int]:
        """Choose the columns to sort at a time, in less memory than training will need later."""
        if isinstance(features, DenseFeatures):
            lengths = np.full(features.n_columns, features.n_rows, np.int64)
        else:
            lengths = np.zeros(features.n_columns, np.int64)
            for page in self._sparse_pages(features):
                lengths += np.bincount(page.columns, minlength=features.n_columns)
        is_shared = self._workers.size > 1
        if self._paging is not None:
            room = min(self._n_threads, _MOST_COLUMNS_FROM_DISK) * features.n_rows
        elif is_shared:
            room = int(lengths.sum()) // 8  # their sorted copies are all held at once
        else:
            room = max(self._n_threads, features.n_columns // 4) * features.n_rows
        sizes = np.append(lengths, max(room, _FEWEST_BLOCK_VALUES))
        self._workers.allreduce(sizes, "max")  # all workers must cut the same blocks
        lengths = np.maximum(sizes[:-1], sizes[-1] // _MOST_BLOCK_COLUMNS * is_shared)
        blocks = starts_from_counts(lengths)[:-1] // sizes[-1]
        return [*np.flatnonzero(np.diff(blocks, prepend=-1)).tolist(), len(lengths)]

    def _columns(self, features: Features, start: int, stop: int) -> Sequence[ColumnValues]:
        if isinstance(features, DenseFeatures):
            return [(values, None) for values in features.columns(start, stop)]
        if columns := self._transposed:
            spans = pairwise(columns.starts[start : stop + 1].tolist())
            return [(columns.values[a:b], columns.rows[a:b]) for a, b in spans]
        from scipy.sparse import csr_array, vstack

        runs = [
            csr_array((values, indices, starts), (len(starts) - 1, features.n_columns))[
                :, start:stop
            ]
            for starts, indices, values in self._sparse_pages(features)
        ]
        block = vstack(runs, format="csr").tocsc()
        return [(block.data[a:b], block.indices[a:b]) for a, b in pairwise(block.indptr.tolist())]

    def _sparse_pages(self, features: Features) -> Iterator[SparseRows]:
        starts = (0, features.n_rows) if self._paging is None else self._paging.starts
        return (cast(SparseFeatures, features).rows(*rows) for rows in pairwise(starts))

    def _runs(
        self, features: DenseFeatures, start: int, stop: int
    ) -> Iterator[tuple[int, int, Floats]]:
        """Yield each run's first row (counted from `start`), number of blocks and values."""
        blocks_per_thread = max(_CELLS_PER_THREAD // max(features.n_columns, 1) // _BLOCK, 1)
        step = blocks_per_thread * _BLOCK * self._n_threads
        for first in range(start, stop, step):
            values = features.rows(first, min(first + step, stop))
            yield first - start, -(-len(values) // _BLOCK), read_only(values)

    def _page(self, features: Features, start: int, stop: int) -> Page:
        coding, n_threads = self._coding, self._n_threads
        if isinstance(features, DenseFeatures):
            page = empty_dense_page(coding, stop - start)
            for first_row, n_blocks, values in self._runs(features, start, stop):
                _code_block(get_team(n_threads), n_blocks, values, first_row, page)
            return page
        columns = self._transposed or SparseColumns(slice_rows(features, start, stop), n_threads)
        cells = np.empty(len(columns.values), np.int32)
        n_tasks = -(-len(coding.features) // _COLUMNS_PER_TASK)
        _code_columns(get_team(n_threads), n_tasks, coding, columns.starts, columns.values, cells)
        cell_type = np.uint16 if coding.n_cells <= 2**16 else np.int32
        return SparsePage(
            coding=coding,
            n_rows=stop - start,
            row_starts=columns.row_starts.copy(),
            row_cells=columns.in_row_order(cells, cell_type),
            column_starts=columns.starts,
            column_rows=columns.rows,
            column_cells=cells,
        )


@parallel
def _survey_block(
    block: int, thread: int, values: Floats, n_present_out: Longs, largest_out: Floats
) -> None:
    for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(values))):
        for column in range(values.shape[1]):
            value, largest = values[row, column], largest_out[thread, column]
            n_present_out[thread, column] += value == value
            largest_out[thread, column] = value if value > largest else largest


@loop_kernel
def _find_codes(coding: Coding, feature: Record, values: Floats, codes_out: Ints) -> None:
    edges = coding.edges[feature.first_edge : feature.first_edge + feature.n_bins]
    if feature.is_categorical:
        for i in range(len(values)):
            codes_out[i] = values[i] if values[i] == values[i] else np.float32(0)
    elif len(edges) <= _TWO_LEVELS:
        _search_two_levels(edges, values, codes_out)
    else:
        _search_by_halves(edges, values, codes_out)
    missing_code = np.int32(feature.missing_code)
    for i in range(len(values)):
        codes_out[i] = codes_out[i] if values[i] == values[i] else missing_code


@kernel
def _search_two_levels(edges: Floats, values: Floats, codes_out: Ints) -> None:
    """Count the edges at or below a value: every sixteenth in one vector, then those between."""
    fine, coarse = stack_array(_TWO_LEVELS, np.float32), stack_array(LANES, np.float32)
    for i in range(min(len(edges) + LANES, len(fine))):
        fine[i] = edges[i + 1] if i + 1 < len(edges) else np.nan  # NaN is never counted
    for group in range(LANES):
        last = (group + 1) * LANES
        coarse[group] = edges[last] if last < len(edges) else np.nan
    group_ends = load(coarse, 0)
    for i in range(len(values)):
        first = LANES * count_at_most(group_ends, values[i])
        codes_out[i] = first + count_at_most(load(fine, first), values[i])


@kernel
def _search_by_halves(edges: Floats, values: Floats, codes_out: Ints) -> None:
    """Search for all values in step, one halving at a time: no branch, and no load waits."""
    fill_zero(codes_out[: len(values)])
    remaining = len(edges)
    while remaining > 1:
        half = remaining >> 1
        for i in range(len(values)):
            codes_out[i] += half * (edges[codes_out[i] + half] <= values[i])
        remaining -= half


@parallel
def _code_block(block: int, _: int, values: Floats, first_row: int, page_out: DensePage) -> None:
    start = block * _BLOCK
    rows = values[start : start + _BLOCK]
    tile, codes = stack_array(_TILE_SIZE, np.float32), stack_array(_BLOCK, np.int32)
    for index in range(values.shape[1]):
        if index % 8 == 0:
            _copy_columns(rows, index, tile)
        feature, column = page_out.coding.features[index], tile[index % 8 * _BLOCK :][: len(rows)]
        _find_codes(page_out.coding, feature, column, codes)
        offset, stride = locate_in_rows(page_out, page_out.coding.lanes[feature.lane].position)
        by_row = page_out.by_row[offset + (first_row + start) * stride :]
        in_column = column_of(page_out, feature)[(first_row + start) * feature.width :]
        _add_digits(codes[: len(rows)], feature.width, feature.place_value, stride, by_row)
        if feature.width == 1:
            for i in range(len(rows)):
                in_column[i] = codes[i]
        else:
            _add_digits(codes[: len(rows)], feature.width, 1, feature.width, in_column)


@loop_kernel
def _copy_columns(rows: Floats, first: int, tile_out: Floats) -> None:
    """Copy eight columns, or those that are left."""
    n_columns = min(rows.shape[1] - first, 8)
    n_transposed = len(rows) & -8 if n_columns == 8 else 0
    for i in range(0, n_transposed, 8):
        transpose_eight(rows, i, first, tile_out[i:], _BLOCK)
    for column in range(n_columns):
        for i in range(n_transposed, len(rows)):
            tile_out[column * _BLOCK + i] = rows[i, first + column]


@loop_kernel
def _add_digits(codes: Ints, width: int, place_value: int, stride: int, bytes_out: Bytes) -> None:
    for byte in range(width):
        for i in range(len(codes)):
            bytes_out[i * stride + byte] += (codes[i] >> (8 * byte)) * place_value


@parallel
def _code_columns(
    task: int, _: int, coding: Coding, starts: Longs, values: Floats, cells_out: Ints
) -> None:
    first = task * _COLUMNS_PER_TASK
    for index in range(first, min(first + _COLUMNS_PER_TASK, len(coding.features))):
        feature = coding.features[index]
        cells = cells_out[starts[index] : starts[index + 1]]
        _find_codes(coding, feature, values[starts[index] : starts[index + 1]], cells)
        for i in range(len(cells)):
            cells[i] += feature.first_cell
