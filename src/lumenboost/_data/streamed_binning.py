"""Binning a table that is on disk or spread over workers, with the cuts it would have in memory.

Cuts are found from a few whole columns at a time, and rows are then coded a page at a time.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from lumenboost._data.binning import Binned, code_dense, code_sparse
from lumenboost._data.cuts import CutFinder, Cuts, whole_weights
from lumenboost._data.features import DenseFeatures, Features, SparseFeatures
from lumenboost._data.page_store import PagedBins, PageStore, Paging
from lumenboost._data.pages import Coding, Page, make_coding
from lumenboost._data.pieces import read_run
from lumenboost._data.shared_cuts import SpreadColumn, agree_on_edges
from lumenboost._data.sparse import starts_from_counts
from lumenboost._data.transposing import SparseColumns
from lumenboost._runtime.communicator import Communicator
from lumenboost._runtime.threads import ThreadPool
from lumenboost._types import Flags, Floats, Ints, Longs

# A column's values, and their rows unless it has them all.
_Column: TypeAlias = tuple[Floats, Ints | None]

# None of these changes a cut.
_MOST_COLUMNS_FROM_DISK = 4  # sorting these takes the memory that training will need later
_FEWEST_BLOCK_VALUES = 1 << 22
_MOST_BLOCK_COLUMNS = 512  # bounds the counts that workers exchange at a time


class Table(NamedTuple):
    """This worker's rows."""

    features: Features
    is_categorical: Flags
    paging: Paging | None
    n_threads: int

    @property
    def starts(self) -> Sequence[int]:
        return (0, self.features.n_rows) if self.paging is None else self.paging.starts


class Plan(NamedTuple):
    """What every page of every worker shares."""

    cuts: Cuts
    coding: Coding
    n_present: int  # on this worker


def plan_bins(
    table: Table,
    max_bin: int,
    row_weights: Floats | None,
    cuts: Cuts | None,
    communicator: Communicator,
) -> Plan:
    """Look at every column once, to lay out the pages and, unless they are given, find the cuts."""
    features = table.features
    finder = _Finder(features.n_rows, max_bin, row_weights, table.n_threads, communicator)
    found: list[tuple[Floats, float]] = []
    counts, maxima = [], []
    for block in _column_blocks(table, communicator):
        counts += [np.count_nonzero(values == values) for values, _ in block]
        maxima += [np.fmax.reduce(values, initial=0) for values, _ in block]
        if cuts is None:
            found += finder.of_block(block)
        del block  # before the next is read
    cuts = cuts or Cuts.join(found, table.is_categorical, max_bin)
    n_present, largest = np.array(counts, np.int64), np.array(maxima, np.float32)
    n_absent = (features.n_rows - n_present) * isinstance(features, DenseFeatures)
    communicator.allreduce(n_absent, "max")
    communicator.allreduce(largest, "max")
    return Plan(cuts, make_coding(cuts, n_absent > 0, largest), int(n_present.sum()))


def code_table(table: Table, plan: Plan) -> Binned | PagedBins:
    features = table.features
    if table.paging is None:
        return Binned(plan.cuts, _code(features, plan.coding, table.n_threads), plan.n_present)
    pages = PageStore(table.paging, plan.coding, isinstance(features, SparseFeatures))
    for start, stop in pairwise(table.starts):
        pages.append(_code(_run_of(features, start, stop), plan.coding, table.n_threads))
    return PagedBins(plan.cuts, pages, plan.n_present)


def _code(features: Features, coding: Coding, n_threads: int) -> Page:
    if isinstance(features, DenseFeatures):
        return code_dense(features, coding, n_threads)
    return code_sparse(SparseColumns(features, n_threads), coding, n_threads)


def _run_of(features: Features, start: int, stop: int) -> Features:
    if isinstance(features, DenseFeatures):
        return _DenseRun(features, start, stop)
    return read_run(features, start, stop)


class _DenseRun(DenseFeatures):
    """Some rows of a table, which are read no sooner than they are asked for."""

    def __init__(self, whole: DenseFeatures, start: int, stop: int) -> None:
        self.n_rows, self.n_columns = stop - start, whole.n_columns
        self._whole, self._start = whole, start

    def rows(self, start: int, stop: int) -> Floats:
        return self._whole.rows(self._start + start, self._start + min(stop, self.n_rows))

    def columns(self, start: int, stop: int) -> Floats:
        return np.ascontiguousarray(self.rows(0, self.n_rows).T[start:stop])


class _Finder(CutFinder):
    def __init__(
        self,
        n_rows: int,
        max_bin: int,
        weights: Floats | None,
        n_threads: int,
        communicator: Communicator,
    ) -> None:
        super().__init__(n_rows, max_bin, weights, n_threads)
        self._communicator = communicator
        self._all_counted = sum(communicator.allgather(self._n_counted))
        if communicator.size > 1 and any(communicator.allgather(weights is not None)):
            own = np.ones(n_rows, np.float32) if weights is None else weights  # it may have no rows
            self._weights = whole_weights(own, max_bin, communicator)

    def of_block(self, block: list[_Column]) -> list[tuple[Floats, float]]:
        weights = self._weights
        columns = [
            (values, weights if weights is None or rows is None else weights[rows])
            for values, rows in block
        ]
        if self._communicator.size == 1:
            return self._map(columns, sum(len(values) for values, _ in block) // len(block))
        with ThreadPool(self._n_threads) as pool:
            spread = list(pool.map(SpreadColumn, *zip(*columns, strict=True)))
        return agree_on_edges(spread, self._max_bin, self._all_counted, self._communicator)


def _column_blocks(table: Table, communicator: Communicator) -> Iterator[list[_Column]]:
    features = table.features
    for start, stop in pairwise(_block_starts(table, communicator)):
        if isinstance(features, DenseFeatures):
            yield [(values, None) for values in features.columns(start, stop)]
        else:
            yield _sparse_columns(table, start, stop)


def _block_starts(table: Table, communicator: Communicator) -> list[int]:
    """On disk, take about a column for each thread; in memory, an eighth of the table."""
    lengths = _column_lengths(table)
    from_disk = min(table.n_threads, _MOST_COLUMNS_FROM_DISK) * table.features.n_rows
    room = from_disk if table.paging else int(lengths.sum()) // 8
    sizes = np.append(lengths, max(room, _FEWEST_BLOCK_VALUES))
    communicator.allreduce(sizes, "max")  # all workers must cut the same blocks
    lengths = np.maximum(sizes[:-1], sizes[-1] // _MOST_BLOCK_COLUMNS * (communicator.size > 1))
    blocks = starts_from_counts(lengths)[:-1] // sizes[-1]
    return [*np.flatnonzero(np.diff(blocks, prepend=-1)).tolist(), len(lengths)]


def _column_lengths(table: Table) -> Longs:
    features, n_columns = table.features, table.features.n_columns
    if not isinstance(features, SparseFeatures):
        return np.full(n_columns, features.n_rows, np.int64)
    lengths = np.zeros(n_columns, np.int64)
    for start, stop in pairwise(table.starts):
        lengths += np.bincount(features.rows(start, stop).columns, minlength=n_columns)
    return lengths


def _sparse_columns(table: Table, first: int, last: int) -> list[_Column]:
    from scipy.sparse import csr_array, vstack

    features, runs = cast(SparseFeatures, table.features), []
    for start, stop in pairwise(table.starts):
        starts, columns, values = features.rows(start, stop)
        run = csr_array((values, columns, starts), (stop - start, features.n_columns))
        runs.append(run[:, first:last])
    block = vstack(runs, format="csr").tocsc()
    return [(block.data[a:b], block.indices[a:b]) for a, b in pairwise(block.indptr.tolist())]
